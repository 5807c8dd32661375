"""Turns a config's files into batches that are the same on any number of hosts.

docs/architecture.md explains the design with a diagram. Start at loader.py, which joins the parts.

Before the first batch:

    config.py             reads the `input` section; big_vision_input.py translates big_vision's
    opening.py            opens each source, and builds its ops
    traced_ops.py         traces the ops as a first half and a second half
    batch_checks.py       refuses ops and mixtures whose rows cannot share a batch
    position.py           the stored form of `_position`
    digests.py            what a position records of the config
    resuming.py           compares a stored position with the config

The rows of one source:

    permutations.py       seeds and permutations in NumPy
    tracks.py             the order in which an epoch reads the blocks
    order.py              the order of the examples, a window at a time
    pipeline.py           runs the ops on a table; bad_examples.py handles those that fail
    shuffle_groups.py     runs the first half, and shuffles its rows
    token_buffer.py       cuts the rows of `pack(split=True)`
    stream.py             gives the rows from any cursor on, as the ranges of row_range.py
    token_rows.py         the same for rows that are cut straight from token files

The batches:

    mixture.py            decides which source gives each row
    assembly.py           runs the second half on one host's rows, and cuts them into batches
    batch_iterator.py     the iterator, with the threads that work ahead of it
    datasets.py           the iterator as a dataset, using python_calls.py and host_share.py

sequential.py is apart from these. It reads a source once and in order, for the command.
"""
