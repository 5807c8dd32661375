"""Uses tfpp's ops in big_vision (`register`), and big_vision's ops in tfpp (`borrow`)."""

from tfpp.integrations.big_vision import borrow, register

__all__ = ["borrow", "register"]
