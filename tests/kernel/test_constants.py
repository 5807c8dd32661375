"""Tokenizer constants that graphs have stored, and which version a new one gets."""

import json
import zipfile

import pytest

import tfpp
from tests import support
from tests.kernel import specs
from tests.zoo import made
from tfpp.tokenizers.engines import stored_format

# Constants of version 2, each with texts and the ids that `tokenizers` gave for them.
FIXTURE = support.ROOT / "tests" / "fixtures" / "constants" / "version2.zip"


def version_of(stored):
    return int.from_bytes(stored[4:8], "little")


def test_stored_constants_give_their_ids():
    with zipfile.ZipFile(FIXTURE) as archive:
        cases = json.loads(archive.read("cases.json"))
        assert len(cases) == 7
        for name, case in cases.items():
            stored = archive.read(name)
            assert version_of(stored) == 2
            assert specs.run_constant(stored, case["texts"]) == case["ids"], name


@pytest.mark.parametrize(
    "make, version",
    [
        (made.small_json_with_flags, 1),
        (made.small_unigram, 1),
        (lambda: specs.around({"type": "Whitespace"}), 1),
        (lambda: specs.around(specs.split("a+")), 2),
        (lambda: specs.write(specs.trained("WordPiece", "Whitespace").to_str()), 2),
    ],
)
def test_a_constant_has_the_oldest_version_that_can_hold_it(make, version):
    assert version_of(stored_format.serialize(tfpp.get_tokenizer(make()).description)) == version
