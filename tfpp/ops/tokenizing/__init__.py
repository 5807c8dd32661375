"""Ops that turn text into token ids, and ids back into text.

    tokenize.py          bert_tokenize, bpe_tokenize, sp_tokenize; start here
    fixed_length.py      big_vision's tokenize and tok, which also add BOS and EOS, and pad
    regex_tokenize.py    regex_tokenize, which needs no vocabulary
    detokenize.py        detokenize
    tokenizer_specs.py   The names that may stand for a model, as in "gemma(tokensets=['loc'])"
    options.py           The options that all tokenizer ops share
    pick_text.py         Picking one of an example's several texts

The tokenizers themselves are in `tfpp.tokenizers`.
"""
