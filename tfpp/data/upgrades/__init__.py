"""Reads the positions and checkpoints that `load` gave in 0.2.0.

That release shuffled a source's blocks in each epoch, and dealt them to lanes. Each lane took a few
at a time as a pool. To go on from there, `positions` works out which blocks the lanes had not
finished. The loader reads those as the rest of that epoch, and later epochs in its own order.
"""
