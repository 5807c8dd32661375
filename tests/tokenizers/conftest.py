import functools

import pytest

from tfpp.tokenizers import tokenizer


@pytest.fixture(scope="package", autouse=True)
def keep_more_tokenizers():
    """tfpp remembers its last four tokenizers, and these tests return to many more than that."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tokenizer, "describe", functools.lru_cache(maxsize=200)(tokenizer.describe))
        yield
