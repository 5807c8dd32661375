"""Writes tfpp/tokenizers/formats/transformers_classes.json, a list of transformers' classes.

Usage: python tools/list_transformers_classes.py PYTHON_WITH_TRANSFORMERS_4

Run it with transformers 5. It runs itself under the other Python too, which needs sentencepiece,
and must not have mistral-common.
"""

from __future__ import annotations

import json
import pathlib
import re
import subprocess
import sys
from typing import Any

TARGET = pathlib.Path(__file__).parent.parent / "tfpp/tokenizers/formats/transformers_classes.json"


def shorten_name(name: str) -> str:
    name = "PreTrained" if name == "TokenizersBackend" else name
    return re.sub("(Tokenizer(Fast)?|Backend)$", "", name)


def survey() -> dict[str, Any]:
    """Returns what the installed version of transformers says of its tokenizer classes."""
    import transformers
    from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES

    names = [name for name in dir(transformers) if re.search(r"Tokenizer(Fast)?$", name)]
    classes, fast, left = set(), set(), set()
    for name in names:
        try:
            kind = getattr(transformers, name)
            if not issubclass(kind, transformers.PreTrainedTokenizerBase):
                continue
        except ImportError:
            continue
        classes.add(shorten_name(name))
        if issubclass(kind, transformers.PreTrainedTokenizerFast):
            fast.add(shorten_name(name))
        if kind.padding_side == "left":
            left.add(shorten_name(name))
    types = {}
    for model_type, entry in TOKENIZER_MAPPING_NAMES.items():
        if best := (entry[0] or entry[1] if isinstance(entry, tuple) else entry):
            types[model_type] = shorten_name(best)
    return {"classes": [*classes], "fast": [*fast], "left": [*left], "types": types}


def main(older_python: str) -> None:
    older, newer = json.loads(subprocess.check_output([older_python, __file__])), survey()
    # Version 5 maps many types to no class in particular.
    types = {**newer["types"], **older["types"]}
    rows = {
        name: {
            "saves_json": name in older["fast"] + newer["fast"],
            "pads_left": all(name in v["left"] for v in (older, newer) if name in v["classes"])
            and name in older["left"] + newer["left"],
            "model_types": sorted(key for key, value in types.items() if value == name),
        }
        for name in sorted({*older["classes"], *newer["classes"], *types.values()})
    }
    lines = (f"{json.dumps(name)}: {json.dumps(row)}" for name, row in rows.items())
    TARGET.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if sys.argv[1:]:
        main(sys.argv[1])
    else:
        print(json.dumps(survey()))
