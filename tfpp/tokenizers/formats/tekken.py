"""Reads Mistral's tekken.json: ranks with their pattern, numbered after the special tokens."""

from __future__ import annotations

import base64

from tfpp.tokenizers.description.description import Description
from tfpp.tokenizers.formats import tiktoken_ranks
from tfpp.tokenizers.formats.published_ranks import PublishedEncoding
from tfpp.tokenizers.sources.tokenizer_source import TokenizerSource

# The special tokens of files up to version 7, which need not list them.
_EARLY_SPECIAL = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] "
    "[/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] "
    "[SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]"
).split()


def read(source: TokenizerSource) -> Description:
    file = source.vocabulary
    content = file.json()
    config, listed = content["config"], content.get("special_tokens")
    size, first_id = config["default_vocab_size"], config["default_num_special_tokens"]
    file.check_size(max(size, first_id))
    if listed is not None:
        special = {entry["token_str"]: entry["rank"] for entry in listed}
    elif int(config["version"].removeprefix("v")) <= 7:
        special = {name: id_ for id_, name in enumerate(_EARLY_SPECIAL)}
    else:
        raise file.error("lacks its list of special tokens. Download the model's latest file.")
    special.update({f"<SPECIAL_{id_}>": id_ for id_ in range(len(special), first_id)})
    # The file holds more ranks than the model was trained with.
    used = content["vocab"][: size - first_id]
    ranks = {base64.b64decode(entry["token_bytes"]): first_id + entry["rank"] for entry in used}
    if first_id + len(ranks) != size:
        raise file.error(f"has {len(ranks):,} ranks, too few for its {size:,} ids.")
    encoding = PublishedEncoding(
        "Tekken", config["pattern"], special, single="bos A", pair="bos A bos:1 B:1"
    )
    return tiktoken_ranks.describe(source, ranks, encoding)
