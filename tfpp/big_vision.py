"""The public name of the big_vision integration."""

from tfpp.integrations.big_vision import register

__all__ = ["register"]
