"""Compares every model with its oracle in full, and prints the table of docs/tokenizers.md.

Usage: python -m tests.exactness [model name ...]

The test suite runs samples of the same comparisons. This needs ../shared and about half an hour.
"""

import sys

from tests import support, zoo
from tests.zoo import compare, texts

RANDOM_TEXTS = 20_000
CHUNK = 2_000


def text_sets(model):
    return {
        "Corpora": [text for name in support.CORPORA for text in support.corpus(name)],
        "Hard cases": [case["text"] for case in texts.hard_cases()],
        "Code point sweep": texts.sweep(),
        "Random": texts.random_texts(RANDOM_TEXTS, 2026, compare.added_tokens(model)),
    }


def main(names):
    total = 0
    print("| Model | Oracle | Texts compared | Differences |\n| --- | --- | --: | --: |")
    for model in [zoo.BY_NAME[name] for name in names] or zoo.MODELS:
        compared = differing = 0
        for title, items in text_sets(model).items():
            for start in range(0, len(items), CHUNK):
                found = compare.differences(model, items[start : start + CHUNK])
                if found:
                    print(f"{model.name}, {title}: {ascii(found[0])[:1000]}", file=sys.stderr)
                differing += len(found)
            compared += len(items)
        print(f"| {model.name} | {model.oracle.title} | {compared:,} | {differing} |", flush=True)
        total += differing
    return int(total > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
