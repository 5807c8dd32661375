"""The entry point: picks the command, parses its flags, and turns mistakes into one message."""

from __future__ import annotations

import importlib
import os
import re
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
_USAGE_ERROR = 2
_BROKEN_PIPE = 141  # 128 + SIGPIPE, which is written out because Windows lacks that signal.


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, and returns the exit status.

    Args:
        argv: The arguments after the program's name. By default they come from `sys.argv`, and the
            process is then taken to exist only for this command: it handles signals, and may exit.
    """
    if argv is not None:
        return _dispatch(list(argv))
    process.set_up()
    return process.finish(_dispatch(sys.argv[1:]))


def _dispatch(arguments: list[str]) -> int:
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:2], "--help"]
    name = arguments[0] if arguments else "--help"
    if name in ("--help", "-h"):
        print(_format_overview())
        return 0
    if name == "--version":
        print(f"tfpp {tfpp.__version__}")
        return 0
    if name not in COMMANDS:
        hint = did_you_mean(name, COMMANDS)
        terminal.error(f"there is no command {name!r}.{hint} The commands: {', '.join(COMMANDS)}.")
        return _USAGE_ERROR

    command = importlib.import_module(f"tfpp.cli.commands.{name}")
    flags = absl_flags.FlagValues()
    command.define_flags(flags)
    if {"--help", "-h"} & set(arguments):
        print(_format_help(name, command, flags))
        return 0
    try:
        _parse_flags(flags, arguments, command)
    except absl_flags.Error as error:
        terminal.error(f"{str(error).rstrip('.? ')}. See `tfpp {name} --help`.")
        return _USAGE_ERROR
    return _run_command(command, flags)


def _parse_flags(flags: absl_flags.FlagValues, arguments: list[str], command: ModuleType) -> None:
    # Many people write --batch-size for --batch_size, which absl would refuse.
    aliases = {f"--{name.replace('_', '-')}": f"--{name}" for name in flags}
    parts = (argument.partition("=") for argument in arguments)
    words = flags([aliases.get(name, name) + equals + value for name, equals, value in parts])[1:]
    if words and not hasattr(command, "POSITIONAL"):
        raise absl_flags.Error(f"unexpected argument {words[0]!r}")
    if words:
        # A shell expands a glob into many words, of which a flag would take only the first.
        flag = flags[command.POSITIONAL]
        flag.value = [*(flag.value or []), *words]


def _run_command(command: ModuleType, flags: absl_flags.FlagValues) -> int:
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
        terminal.error(terminal.describe_failure(error))
        return _FAILED
    return 0


def _format_overview() -> str:
    width = max(map(len, COMMANDS))
    rows = "\n".join(f"  {name:{width}}  {summary}" for name, summary in COMMANDS.items())
    return (
        f"{tfpp.__doc__}\n\nUsage: tfpp COMMAND [flags]\n\nCommands:\n{rows}\n\n"
        "`tfpp COMMAND --help` describes a command's flags."
    )


def _format_help(name: str, command: ModuleType, flags: absl_flags.FlagValues) -> str:
    words = f" [{command.POSITIONAL.upper()} ...]" if hasattr(command, "POSITIONAL") else ""
    lines = [
        f"Usage: tfpp {name} [flags]{words}",
        "",
        (command.__doc__ or "").strip(),
        "",
        "Flags:",
    ]
    # A flag with a short name is listed under both of its names.
    for flag in dict.fromkeys(flags[flag_name] for flag_name in flags):
        # absl puts an enum's values before its help, and a remark after that of a repeatable flag.
        text = re.sub(r"^<.*?>: ", "", flag.help or "").split(";\n")[0]
        if flag.default is not None and flag.default is not False and flag.default != []:
            text += f" Default: {flag.default}."
        lines.append(f"  --{flag.name}" + (f", -{flag.short_name}" if flag.short_name else ""))
        lines += [" " * 6 + line for line in textwrap.wrap(text, 74, break_on_hyphens=False)]
    return "\n".join(lines)
