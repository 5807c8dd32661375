"""Reads the positions and checkpoints that tfpp 0.2.0 stored.

That release shuffled a source's blocks in each epoch, and divided them among a few *lanes*, each of
which filled its own rows of every batch. A lane read a few blocks at a time, as one *pool*. To
resume from there, this package works out which blocks the lanes had not finished. The loader reads
those as the rest of that epoch, and later epochs in its own order.

    positions.py          converts a `_position` of version 1; start here
    lanes.py              repeats how 0.2.0 sized its pools and divided the blocks
    checkpoints.py        finds such a position in a checkpoint of `load`
    read_checkpoints.py   lets `tfpp.read` resume from its own checkpoints of that release
"""
