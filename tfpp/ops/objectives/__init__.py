"""Ops that make the inputs and targets of a pretraining objective.

    prefix_split.py   A prefix language model; the shortest, so start here
    next_token.py     A causal language model
    fim.py            Fill in the middle
    span_corrupt.py   T5's span corruption
    mask_tokens.py    BERT's masked language model

The other files are their parts:

    masker.py         Chooses and replaces the tokens that `mask_tokens` masks
    words.py          Finds whole words among ids
    sampling.py       Picks tokens or words at random

A row's result depends only on its own tokens and seed, never on the rest of the batch. Resumed runs
rely on the exact random numbers, and the kernel's versions must give the same ones.
"""
