"""Compares tfpp with a model's oracle."""

import functools

import tfpp


@functools.lru_cache(maxsize=2)
def _tokenizing(model, parse_special):
    return tfpp.get_preprocess_fn(
        model.pp(parse_special=parse_special), batched=True, engine="native"
    )


def ids_of(model, texts, parse_special=False):
    return _tokenizing(model, parse_special)({"text": texts})["labels"].to_list()


def expected_ids(model, texts):
    """The oracle's ids with parse_special off and on. It is asked twice only where that matters."""
    plain = model.oracle.encode(texts, False)
    parsed = list(plain)
    # A normalizer can make a special token out of other text, but every one has a bracket.
    rows = [row for row, text in enumerate(texts) if any(mark in text for mark in "<[＜［﹤")]
    for row, ids in zip(rows, model.oracle.encode([texts[row] for row in rows], True)):
        parsed[row] = ids
    return plain, parsed


def differences(model, texts):
    """Returns (parse_special, text, ids, expected ids) for each difference, shortest text first."""
    found = [
        (parse_special, text, ids, wanted)
        for parse_special, expected in zip((False, True), expected_ids(model, texts))
        for text, ids, wanted in zip(texts, ids_of(model, texts, parse_special), expected)
        if ids != wanted
    ]
    return sorted(found, key=lambda difference: len(difference[1]))


def added_tokens(model):
    return [*model.oracle.special_tokens, *model.oracle.other_added_tokens]
