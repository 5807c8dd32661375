"""The pickled and saved tokenizers of every release still load. released.py makes them."""

import json
import pickle
import shutil

import pytest

import tfpp
from tests.tokenizers import released


@pytest.mark.parametrize(("version", "count"), [("0.1.0", 6), ("0.2.0", 8), ("0.3.0", 8)])
def test_released_tokenizers_load_and_save_again(version, count, tmp_path):
    shutil.unpack_archive(released.ARCHIVES / f"{version}.zip", tmp_path)
    pickles = sorted(tmp_path.glob("*.pickle"))
    assert len(pickles) == count
    for path in pickles:
        expected = json.loads(path.with_suffix(".json").read_text())
        tokenizers = [pickle.loads(path.read_bytes()), tfpp.get_tokenizer(path.with_suffix(""))]
        tokenizers[0].save(path.with_suffix(".again"))
        tokenizers.append(tfpp.get_tokenizer(path.with_suffix(".again")))
        first, *others = map(released.behaviour, tokenizers)
        assert {key: first[key] for key in expected} == expected, path.stem
        assert others == [first, first], path.stem
