"""Compares every model with its oracle at length, and prints the table of docs/tokenizers.md.

Usage: python -m tests.tokenizers.exactness [--every N] [model name ...]

The test suite runs small samples of the same comparisons. This needs ../shared and about an hour;
`--every N` takes every Nth text.
"""

import argparse
import collections
import sys

from tests import support, zoo
from tests.zoo import archive, compare, texts

RANDOM_TEXTS = 20_000
CHUNK = 2_000
# Not a model's own file as it is published.
ASSEMBLED = ("clip.json", "mistral.json", "t5-extended.model", "biogpt-whitespace")


def sample(model, every):
    corpora = [text for name in support.CORPORA for text in support.corpus(name)]
    random = texts.random_texts(RANDOM_TEXTS, 2026, compare.added_tokens(model))
    hard = [case["text"] for case in texts.hard_cases()]
    return hard + (corpora + texts.sweep() + random)[::every]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    models = {model.name: model for model in (*archive.MODELS, *zoo.MODELS)}
    rows = collections.defaultdict(dict)
    for name in arguments.names or models:
        model, differing = models[name], 0
        items = sample(model, arguments.every)
        for start in range(0, len(items), CHUNK):
            found = compare.differences(model, items[start : start + CHUNK])
            if found:
                print(f"{name}: {ascii(found[0])[:1000]}", file=sys.stderr)
            differing += len(found)
        print(f"{name}: {differing} differences on {len(items):,} texts", file=sys.stderr)
        kind = "Toy" if name.startswith("small-") else "Assembled" if name in ASSEMBLED else "Real"
        rows[kind, model.oracle.title if kind == "Real" else "As above"][name] = differing
        del vars(model)["oracle"]  # Together they would take gigabytes.
    print("| Files | Oracle | Count | Differences |\n| --- | --- | --: | --: |")
    for (kind, oracle), counts in rows.items():
        files = ", ".join(counts) if kind == "Real" else kind
        print(f"| {files} | {oracle} | {len(counts)} | {sum(counts.values())} |")
    return int(any(any(counts.values()) for counts in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
