"""Batches as global JAX arrays, already on their devices."""

from tfpp.integrations.jax import iterate

__all__ = ["iterate"]
