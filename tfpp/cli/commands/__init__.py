"""One module for each command, named in the table below.

A module's docstring is its help. It has `define_flags(flags)` and `main(flags)`, and reports a
user's mistake by raising ConfigError. So that --help answers at once, it imports TensorFlow, and
whatever needs it, only inside `main`.
"""

COMMANDS = {
    "run": "Preprocess files, and write the examples as TFRecord or JSON Lines.",
    "ops": "List the ops, with their arguments and descriptions.",
}
