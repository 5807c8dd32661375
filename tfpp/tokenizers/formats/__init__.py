"""One reader for each file format, which turns a `TokenizerSource` into a `Description`.

Start at describe.py, which recognises the format, calls its reader and applies the user's options.

The readers:

    tokenizer_json.py        Hugging Face's tokenizer.json, with the json_*.py files
    sentencepiece_model.py   SentencePiece's .model
    tiktoken_ranks.py        tiktoken's rank files, with published_ranks.py
    tekken.py                Mistral's tekken.json
    merges_txt.py            a vocab.json with its merges.txt
    vocab_txt.py             BERT's vocab.txt

What they share:

    transformers_classes.py  the rules that a folder's tokenizer class adds to a plain vocabulary
    special_tokens.py        added tokens, their roles, and the layout of a model's input
    vocabulary.py            the tables of tokens and merges
    overrides.py             the options that work alike on every format

A *plain vocabulary* is a vocab.txt, a vocab.json or a .model. Unlike a tokenizer.json, it does not
state all of its model's rules.
"""
