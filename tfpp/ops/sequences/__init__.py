"""Ops that add, cut, pad and shift tokens.

    adding.py     add_token, add_bos, add_eos, add_cls, add_sep
    lengths.py    truncate, pad, tolen
    shifting.py   shift_right
    aligning.py   align, which makes other features move with the tokens

They work along the last axis of a feature, on ids or string tokens, dense or ragged. Start with
`truncate`: like most of them it defines one move, which `tfpp.op` applies to the tokens and to
their aligned features.
"""
