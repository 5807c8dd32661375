"""The portable engine: a tokenizer made of TensorFlow's own stateless ops.

A graph that looped over texts or words would be very slow. So a whole batch is held as one int32
vector, the *stream*, and each step works on all of it at once. Read stream.py first, and then
engine.py, which chains the steps:

    added_tokens.py          finds the added tokens
    normalizers.py           with unicode_normalizers.py, precompiled_map.py and moses.py
    splitters.py             with split_patterns.py
    wordpiece.py             the WordPiece model
    bpe.py, merging.py       the BPE model
    unigram.py, lattice.py   the unigram model
    unknowns.py              what BPE and unigram models do with unknown characters

The steps share utf8.py, words.py, the lookup tables in char_table.py, pair_table.py and trie.py,
and the error in unsupported.py.
"""
