"""The errors that a user's mistake raises."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class ConfigError(ValueError):
    """A mistake in a config string, in a file that it names, or in the features that it is given.

    It is a ValueError. Its message names the op, the cause and, where there is one, the fix.
    """


class UnknownNameError(ConfigError, KeyError):
    """An op or feature that does not exist. It is also a KeyError, as big_vision's code expects."""

    # The feature that is missing, if that is the mistake.
    feature: object = None

    # KeyError would quote the message.
    __str__ = ValueError.__str__


class ConfigWarning(UserWarning):
    """A config string that runs, but is unlikely to do what its author wants.

    To fail on such strings, call `warnings.simplefilter("error", tfpp.ConfigWarning)`.
    """


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Returns " Did you mean 'x'?" for the known name nearest to `name`, or "" if none is near."""
    nearest = difflib.get_close_matches(name[:100].lower(), list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def missing_key(key: object, present: Iterable[object]) -> UnknownNameError:
    """Returns the error for a feature dict that lacks `key`."""
    names = sorted(str(name) for name in present)
    error = UnknownNameError(
        f"there is no feature {key!r}; the keys present are {names}.{did_you_mean(str(key), names)}"
    )
    error.feature = key
    return error


def with_op_name(op: str, error: BaseException) -> ConfigError:
    """Returns the error that an op raised as a ConfigError, with the op's name in front."""
    if not isinstance(error, KeyError):
        return ConfigError(f"{op}: {error}")
    result = UnknownNameError(f"{op}: {error}")
    result.feature = getattr(error, "feature", None)
    return result
