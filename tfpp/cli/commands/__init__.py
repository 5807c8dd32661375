"""One module for each command, named in the table below.

A module's docstring is its help. It has `define_flags(flags)` and `main(flags)`, and reports a
user's mistake by raising ConfigError. So that --help answers at once, it imports TensorFlow, and
whatever needs it, only inside `main`.
"""

COMMANDS = {
    "run": "Preprocess files, and write the examples as TFRecord or JSON Lines.",
    "prepare": "Preprocess a corpus into a folder of shards, restartably or on Beam.",
    "index": "Write an index, with which load reads files in any order.",
    "show": "Print the features after each op, with tokens above their ids.",
    "stats": "Report token lengths, truncation, unknown tokens and padding.",
    "locate": "Name the file and the line of each example in a step of a run.",
    "check": "Print a pipeline's output signature, and warn of the usual traps.",
    "ops": "List the ops, with their arguments and descriptions.",
    "export": "Write a pipeline as a SavedModel.",
    "dispatcher": "Start a tf.data service dispatcher.",
    "worker": "Start a tf.data service worker.",
}
