"""From files to batches, and from batches to files. Each folder imports only those above it:

    files/      names, opening and decompression, the same for local and remote paths
    schema/     the types of fields, and the checked conversion of values to tables and tensors
    formats/    one reader for each format
    sources/    some files with one schema, which give Arrow tables in blocks or by index
    loading/    order, mixture, position, the engine, and the entry points
    writing/    writers, and the job that makes a prepared folder
    upgrades/   all that reads the positions and checkpoints of 0.2.0

Start at loading/__init__.py.
"""
