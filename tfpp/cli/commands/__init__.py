"""One module for each command, named in the table below. run.py is a good one to read first.

A module's docstring is the text of its --help. The module has `define_flags(flags)` and
`main(flags)`, and reports a user's mistake by raising ConfigError. If it sets `POSITIONAL` to the
name of a repeatable flag, arguments without a flag are added to that one.

Importing TensorFlow takes seconds, and --help should answer at once. So these modules import
TensorFlow, and whatever needs it, only inside their functions.
"""

COMMANDS = {
    "run": "Preprocess files, and write the examples as TFRecord or JSON Lines.",
    "prepare": "Preprocess a large corpus into a folder of shards to train from.",
    "index": "Write an index, with which tfpp.load reads files in any order.",
    "show": "Print the features after each op, with tokens above their ids.",
    "stats": "Report token lengths, truncation, unknown tokens and padding.",
    "locate": "Name the file and the line of each example in a training step.",
    "check": "Print a pipeline's output signature, and warn of common mistakes.",
    "ops": "List the ops, with their arguments and descriptions.",
    "export": "Write a pipeline as a SavedModel.",
    "dispatcher": "Start a tf.data service dispatcher.",
    "worker": "Start a tf.data service worker.",
}
