"""The code that connects tfpp to other frameworks.

Users import it through the short modules at the top of the package, so start with those:

- `tfpp.big_vision`: big_vision.py shares ops between the two registries.
- `tfpp.jax`: jax.py puts the loader's batches on JAX's devices.
- `tfpp.keras`: keras/ has the layer, and makes the tuples that `fit` takes.
- `tfpp.beam`: beam_transform.py runs ops in a user's own pipeline. beam_shards.py serves
  `tfpp prepare --beam`. Both send their ops to workers with beam_workers.py and user_code.py.
"""
