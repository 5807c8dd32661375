"""From a config's files to batches. docs/architecture.md explains it with a diagram.

    config     reads the `input` section
    order      the order of a source's examples, a window at a time
    halves     the ops, traced as the half that every host runs and the half for its own rows
    pipeline   one source with its order and its ops
    stream     a source's rows, from any cursor on
    token_rows the same for rows that are cut straight from token files
    mixture    which source gives each row of the global batch
    position   the step and the cursors, as `_position` holds them
    loader     all the sources of a config, and where a run starts
    engine     the threads that make one host's batches

The entry points are in entry_points.py, read.py and read_records.py. inputs.py serves the command.
"""
