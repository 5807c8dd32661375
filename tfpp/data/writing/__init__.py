"""Writes examples to files: the output of `tfpp run`, and the folder of `tfpp prepare`.

Both use the writers in writers.py and megatron.py. output.py has the rest for `tfpp run`.

A prepared folder is made of shards that do not depend on each other, so any number of processes can
work on it, and can be killed and started again. sources/prepared_folder.py lists its files. Start
at job.py.

    job.py            plans the job, which holds all that decides the folder's bytes
    shard_layout.py   which blocks of the input go into each shard
    block_ops.py      runs the ops on a block
    preparing.py      claims the folder, finds what is left to do, and writes the manifest
    shards.py         makes the shards
    receipts.py       records that a shard is done
    shuffling.py      the two passes of --shuffle
"""
