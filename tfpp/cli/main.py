"""The entry point: picks the command, parses its flags, and turns mistakes into one message."""

from __future__ import annotations

import importlib
import os
import sys
import textwrap
import warnings
from collections.abc import Sequence
from types import ModuleType

from absl import flags as absl_flags

import tfpp
from tfpp.cli import process, terminal
from tfpp.cli.commands import COMMANDS
from tfpp_registry.errors import ConfigError, did_you_mean

_FAILED = 1
_MISUSED = 2
_BROKEN_PIPE = 141  # as after a death by SIGPIPE, which Windows lacks


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, given without the program's name, and returns the exit status."""
    if argv is not None:
        return _main(list(argv))
    process.take_over()
    return process.finish(_main(sys.argv[1:]))


def _main(arguments: list[str]) -> int:
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:2], "--help"]
    name = arguments[0] if arguments else "--help"
    if name in ("--help", "-h"):
        print(_overview())
        return 0
    if name == "--version":
        print(f"tfpp {tfpp.__version__}")
        return 0
    if name not in COMMANDS:
        hint = did_you_mean(name, COMMANDS)
        terminal.error(f"there is no command {name!r}.{hint} The commands: {', '.join(COMMANDS)}.")
        return _MISUSED

    command = importlib.import_module(f"tfpp.cli.commands.{name}")
    flags = absl_flags.FlagValues()
    command.define_flags(flags)
    if {"--help", "-h"} & set(arguments):
        print(_help(name, command, flags))
        return 0
    try:
        _parse(flags, arguments, command)
    except absl_flags.Error as error:
        terminal.error(f"{str(error).rstrip('.? ')}. See `tfpp {name} --help`.")
        return _MISUSED
    return _run(command, flags)


def _parse(flags: absl_flags.FlagValues, arguments: list[str], command: ModuleType) -> None:
    """Bare words join the list flag that the command names as POSITIONAL: a shell expands globs."""
    # absl reports an unknown flag with a dash in it, which is how most people spell them.
    spelt = {f"--{name.replace('_', '-')}": f"--{name}" for name in flags}
    parts = (argument.partition("=") for argument in arguments)
    words = flags([spelt.get(name, name) + equals + value for name, equals, value in parts])[1:]
    if words and not hasattr(command, "POSITIONAL"):
        raise absl_flags.Error(f"unexpected argument {words[0]!r}")
    if words:
        flag = flags[command.POSITIONAL]
        flag.value = [*(flag.value or []), *words]


def _run(command: ModuleType, flags: absl_flags.FlagValues) -> int:
    try:
        tensorflow_error = process.import_tensorflow_quietly().errors.OpError
    except process.Stopped as stop:
        return 128 + stop.signal
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: terminal.warn(str(message))
            command.main(flags)
        sys.stdout.flush()
    except process.Stopped as stop:
        terminal.error(f"stopped by {stop.signal.name}.")
        return 128 + stop.signal
    except BrokenPipeError:
        # The reader, such as `head`, has all that it wants.
        return _BROKEN_PIPE
    except (ConfigError, OSError, tensorflow_error) as error:
        if os.environ.get("TFPP_TRACEBACK"):
            raise
        terminal.error(terminal.explain(error))
        return _FAILED
    return 0


def _overview() -> str:
    width = max(map(len, COMMANDS))
    rows = "\n".join(f"  {name:{width}}  {summary}" for name, summary in COMMANDS.items())
    return (
        f"{tfpp.__doc__}\n\nUsage: tfpp COMMAND [flags]\n\nCommands:\n{rows}\n\n"
        "`tfpp COMMAND --help` describes a command's flags."
    )


def _help(name: str, command: ModuleType, flags: absl_flags.FlagValues) -> str:
    words = f" [{command.POSITIONAL.upper()} ...]" if hasattr(command, "POSITIONAL") else ""
    lines = [
        f"Usage: tfpp {name} [flags]{words}",
        "",
        (command.__doc__ or "").strip(),
        "",
        "Flags:",
    ]
    for flag in dict.fromkeys(map(flags.__getitem__, flags)):
        # absl appends a remark to the help of a flag that can be repeated.
        text = (flag.help or "").split(";\n")[0]
        if flag.default is not None and flag.default is not False and flag.default != []:
            text += f" Default: {flag.default}."
        lines.append(f"  --{flag.name}" + (f", -{flag.short_name}" if flag.short_name else ""))
        lines.append(textwrap.fill(text, 80, initial_indent=" " * 6, subsequent_indent=" " * 6))
    return "\n".join(lines)
