"""Compares tfpp with transformers 4, slow and fast, and 5, on a folder of each class.

Usage: python -m tests.tokenizers.sweep PYTHON_WITH_TRANSFORMERS_4 [folder name ...]

The three disagree among themselves, so a text counts against tfpp if its ids are none of theirs.
"""

import json
import subprocess
import sys

from tests import support
from tests.tokenizers import folders, reference
from tests.zoo import texts

SPECIAL = ["</s>", "<s>", "[SEP]", "[MASK]", "<mask>", "<|endoftext|>", "<extra_id_0>", "<eos>"]


def ask(python, paths, sample, use_fast):
    job = json.dumps({"folders": paths, "texts": sample, "use_fast": use_fast})
    output = subprocess.check_output([python, "-P", reference.__file__], input=job, text=True)
    return json.loads(output.splitlines()[-1])


def main(older_python, *names):
    names = names or [*folders.REAL, *folders.ASSEMBLED]
    paths = [folders.folder(name) for name in names]
    sample = [text[:400] for name in support.CORPORA for text in support.corpus(name)[:100]]
    sample += texts.random_texts(500, 3, SPECIAL, longest=8)
    asked = [(older_python, False), (older_python, True), (sys.executable, True)]
    answers = [ask(python, paths, sample, use_fast) for python, use_fast in asked]
    total = 0
    print(f"Of {len(sample)} texts, those unlike 4 slow, 4 fast, 5, and all three:")
    for name, path, *theirs in zip(names, paths, *answers):
        ours, known = folders.tfpp_results(path, sample), list(filter(None, theirs))
        unlike = [r and sum(a != b for a, b in zip(ours["ids"], r["ids"])) for r in theirs]
        alone = [i for i, ids in enumerate(ours["ids"]) if all(ids != r["ids"][i] for r in known)]
        if (
            name == "Siglip"
        ):  # Around a "</s>" in the text, tfpp follows the model's tokenizer.json.
            alone = [index for index in alone if "</s>" not in sample[index]]
        print(name, *unlike, len(alone))
        for index in sorted(alone, key=lambda i: len(sample[i]))[:2]:
            print("   ", ascii(sample[index]), *(r["ids"][index] for r in (ours, *known)))
        others = [key for key in ours if key != "ids" and all(ours[key] != r[key] for r in known)]
        for key in others:
            print("   ", key, *(r[key] for r in (ours, *known)))
        total += len(alone) + len(others)
    return int(total > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
