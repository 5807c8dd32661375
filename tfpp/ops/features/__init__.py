"""Ops on features of any kind. Most of them have the names and arguments of big_vision's.

    select.py          keep, drop, copy, rename
    structure.py       flatten, tuplify, coco_captions, setdefault
    list_entries.py    choice, choice_no_replacement, getidx, majority
    concatenation.py   concat, masked_concat
    shapes.py          reshape, squeeze_last_dim, rag_tensor, pad_to_shape
    conversions.py     cast, to_tensor, str_to_int, onehot
    lookups.py         vocab_lookup, label_to_index, lookup

Start with `select.py`. The others are longer because each op takes one example or a whole batch,
which may be ragged, and must give the same result for both.
"""
