"""The flags that choose a pipeline: a config string, or a Python config file that holds one."""

from __future__ import annotations

import dataclasses
import inspect
import os
import runpy
import sys
import traceback
from collections.abc import Mapping
from typing import Any

from absl import flags as absl_flags

from tfpp_registry import ConfigError

_DEFAULT_BATCH_SIZE = 256
_MAX_BATCH_SIZE = 2**20


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """The ops and their settings, as the flags and the config file give them.

    Attributes:
        pp: The config string. In a mixture, these are the ops that all sources share.
        engine: "auto", "native" or "portable".
        batch_size: The number of examples that the ops take at once.
        seed: The seed of random ops.
        data, on_error, epochs: Those entries of the config's `input`.
        section: The config's whole `input`, or None if the ops came from --pp.
    """

    pp: str
    engine: str
    batch_size: int = _DEFAULT_BATCH_SIZE
    seed: int = 0
    data: Any = None
    on_error: str = "fail"
    epochs: int | None = None
    section: Any = None


def define(flags: absl_flags.FlagValues, *, batches: bool = True) -> None:
    """Defines --pp, --config and --engine, and with `batches` also --batch_size and --seed."""
    absl_flags.DEFINE_string(
        "pp",
        None,
        "The ops, as a config string such as \"bert_tokenize('vocab.txt')|pad(128)\".",
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "config",
        None,
        "A Python file whose get_config() returns a config with input.pp, in place of --pp. Write "
        "FILE:ARGUMENT to pass get_config a string. The file is run, so you must trust it.",
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "engine",
        "auto",
        "What runs the ops: native (tfpp's C++ kernel), portable (only TensorFlow's own ops, "
        "which is slower), or auto (native if the kernel is installed).",
        flag_values=flags,
    )
    if batches:
        absl_flags.DEFINE_integer(
            "batch_size",
            None,
            "The number of examples that the ops take at once. "
            f"Default: the config's, or {_DEFAULT_BATCH_SIZE}.",
            lower_bound=1,
            upper_bound=_MAX_BATCH_SIZE,
            flag_values=flags,
        )
        absl_flags.DEFINE_integer(
            "seed", None, "The seed of random ops. Default: the config's, or 0.", flag_values=flags
        )


def read(flags: absl_flags.FlagValues) -> Pipeline:
    """Returns the pipeline that the flags choose. A flag overrides the config file."""
    if (flags.pp is None) == (flags.config is None):
        raise ConfigError("give either --pp with a config string, or --config with a Python file.")
    settings = {"pp": flags.pp} if flags.config is None else read_config(flags.config)
    for name in ("batch_size", "seed"):
        if name in flags and flags[name].value is not None:
            settings[name] = flags[name].value
    return Pipeline(engine=flags.engine, **settings)


def read_config(flag: str) -> dict[str, Any]:
    """Runs the file that --config names, and returns its settings as arguments of `Pipeline`."""
    path, _, argument = (flag, "", "") if os.path.isfile(flag) else flag.partition(":")
    if not os.path.isfile(path):
        raise ConfigError(f"there is no config file {path}.")
    config = _run_config(path, argument)
    section = get_entry(config, "input")
    settings = {
        "pp": get_entry(section, "pp"),
        "batch_size": get_entry(section, "batch_size"),
        "seed": get_entry(config, "seed"),
        "data": get_entry(section, "data"),
        "on_error": get_entry(section, "on_error") or "fail",
        "epochs": get_entry(section, "epochs"),
        "section": section,
    }
    if settings["pp"] is None and hasattr(settings["data"], "keys"):
        settings["pp"] = ""  # The sources of a mixture need not share any ops.
    if not isinstance(settings["pp"], str):
        raise ConfigError(f"{path}: get_config must return a config whose input.pp is a string.")
    for name in ("batch_size", "seed"):
        if settings[name] is None:
            del settings[name]
        elif type(settings[name]) is not int:
            raise ConfigError(f"{path}: {name} must be a whole number, not {settings[name]!r}.")
    if settings["on_error"] not in ("fail", "skip"):
        raise ConfigError(
            f"{path}: input.on_error must be 'fail' or 'skip', not {settings['on_error']!r}."
        )
    if not 1 <= settings.get("batch_size", 1) <= _MAX_BATCH_SIZE:
        raise ConfigError(f"{path}: batch_size must be from 1 to {_MAX_BATCH_SIZE:,}.")
    return settings


def get_entry(config: Any, name: str) -> Any:
    """Returns an entry of a dict, a ConfigDict or a namespace, or None if it is absent."""
    return config.get(name) if isinstance(config, Mapping) else getattr(config, name, None)


def _run_config(path: str, argument: str) -> Any:
    # A config may import modules from its own folder, as a script can, or the working directory.
    search_path = list(sys.path)
    sys.path[:0] = [os.path.dirname(os.path.abspath(path)), os.getcwd()]
    try:
        get_config = runpy.run_path(path).get("get_config")
        if not callable(get_config):
            raise ConfigError("it defines no function get_config.")
        parameters = list(inspect.signature(get_config).parameters.values())
        if argument or (parameters and parameters[0].default is inspect.Parameter.empty):
            return get_config(argument or None)
        return get_config()
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == path]
        kind = "" if isinstance(error, ConfigError) else f"{type(error).__name__}: "
        raise ConfigError(f"{path}{''.join(lines[-1:])}: {kind}{error}") from error
    finally:
        sys.path[:] = search_path
