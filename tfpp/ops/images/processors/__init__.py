"""transformers' image processors, rebuilt from the few steps that they all share.

- `processor.py` defines those steps, and runs them on an image. Start here.
- `layouts.py` has the last step: the whole image, patches or tiles.
- `classes.py` has a table of the supported classes, and turns their settings into steps.
- `model_files.py` finds the class and the settings among a model's files.
"""
