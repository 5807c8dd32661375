"""Reads files into batches, and writes batches to files.

The public functions are in the modules at the top:

    entry_points.py       `iterate`, `load` and `load_eval`, which make batches of a config
    count_and_locate.py   `count`, and what `tfpp locate` and `tfpp stats` ask of the loader
    read.py               `read`, which gives the examples of some files in order
    read_records.py       `read_records`, which reads what `tfpp run` wrote with no Python

They are built from these folders, each of which imports only those above it:

    files/      names, opening and decompression, the same for local and remote paths
    schema/     the types of fields, and the checked conversion of values to tables and tensors
    formats/    one reader for each format
    sources/    some files with one schema, which give Arrow tables in blocks or by index
    loading/    the order of examples, mixtures, positions, and the threads that make batches
    upgrades/   all that reads the positions and checkpoints of 0.2.0
    writing/    writers, and the job that makes a prepared folder

Any of them may use workers.py (threads), failures.py (the search for bad examples) and extras.py
(optional packages). Start at entry_points.py, and go on to loading/__init__.py.
"""
