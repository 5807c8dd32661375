"""What transformers gives for a folder. Also a script, so that another version can be asked.

As a script, it reads {"folders": [...], "texts": [...], "use_fast": ...} and prints the results.
"""

import json
import sys

ROLES = ("pad", "unk", "cls", "sep", "bos", "eos", "mask")
PAIR = "green tea", "a cat"


def transformers_results(folder, texts, **options):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **options)
    pair = tokenizer(*PAIR, return_token_type_ids=True)
    roles = {role: getattr(tokenizer, f"{role}_token_id") for role in ROLES}
    return {
        "ids": [tokenizer(text)["input_ids"] for text in texts],
        "pair": pair["input_ids"],
        "types": pair["token_type_ids"],
        "roles": {role: id_ for role, id_ in roles.items() if id_ is not None},
        "side": tokenizer.padding_side,
    }


if __name__ == "__main__":
    job, results = json.load(sys.stdin), []
    for folder in job["folders"]:
        try:
            results.append(transformers_results(folder, job["texts"], use_fast=job["use_fast"]))
        except Exception as error:
            print(f"{folder}: {error!r:.200}", file=sys.stderr)
            results.append(None)
    print(json.dumps(results))
