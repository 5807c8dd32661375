"""The pickled and saved tokenizers of every release still load. released.py makes them."""

import json
import pickle
import shutil

import pytest

import tfpp
from tests.loading import released

pytestmark = pytest.mark.parametrize("name", released.MODELS)


@pytest.fixture(
    scope="module", params=sorted(released.ARCHIVES.glob("*.zip")), ids=lambda p: p.stem
)
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    shutil.unpack_archive(request.param, folder)
    return folder


def test_it_loads_and_saves_again(release, name, tmp_path):
    expected = json.loads((release / f"{name}.json").read_text())
    unpickled = pickle.loads((release / f"{name}.pickle").read_bytes())
    unpickled.save(tmp_path)
    tokenizers = [unpickled, tfpp.get_tokenizer(release / name), tfpp.get_tokenizer(tmp_path)]
    assert [released.behaviour(tokenizer) for tokenizer in tokenizers] == [expected] * 3
    assert len({tokenizer.digest for tokenizer in tokenizers}) == 1
