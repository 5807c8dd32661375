"""The public name of the big_vision integration."""

from tfpp.integrations.big_vision import borrow, register

__all__ = ["borrow", "register"]
