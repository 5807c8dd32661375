"""From a config's files to batches.

A source's files are cut into blocks. In each epoch the blocks are shuffled and dealt to lanes, and
a lane takes a few at a time as a pool, on which the ops run at once. The rows of a pool depend only
on the files, the ops, the seed and the pool's number, so a position is a pool and a row in it.
"""
