"""Helpers for writing TensorFlow graph code. They know nothing of text, ops or config strings.

Start at `tensors.py`, which the others build on.

    tensors.py      treats dense and ragged tensors alike
    rows.py         truncates, extends and pads sequences
    ragged_rows.py  scans, filters and joins along the rows of a ragged matrix
    ranges.py       lays ranges of integers end to end
    batches.py      measures, indexes and loops over a batch of features
    checks.py       checks data while the graph runs
    random.py       stateless random numbers for each example
    lookup.py       a table from strings to integers, made of constants
    kernel.py       chooses between graph ops and the kernel's faster ops
"""
