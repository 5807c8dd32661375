"""The code behind `tfpp.keras`. Start at layer.py for `Preprocess`, or tuples.py for `as_tuples`.

Both use selection.py to pick features from a batch. inference.py removes the layer's randomness
outside training. Saved models name the module layer.py, so it must not move.
"""
