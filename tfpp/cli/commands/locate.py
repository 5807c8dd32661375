"""Names the source, the file and the line or row of each example in one training step.

Use it to find the data behind a spike in the loss. Steps count from 0, so step N is the first batch
that tfpp.load gives with start=N. A packed row gets a line for each of its examples.

Without --start, the command assumes that this config ran from step 0. So if the run was changed on
the way, pass the position at which it changed, and --allow_changes.

Examples:
  tfpp locate --config configs/pretrain_mixture.py --step 1200
  tfpp locate --config configs/pretrain_anneal.py --step 91200 --start at.npy --allow_changes
"""

from __future__ import annotations

from absl import flags as absl_flags

from tfpp.cli import pipeline_flags, terminal
from tfpp_registry import ConfigError


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string(
        "config",
        None,
        "The run's config: a Python file with get_config(). Write FILE:ARGUMENT to pass get_config "
        "a string. The file is run, so you must trust it.",
        flag_values=flags,
    )
    absl_flags.DEFINE_integer(
        "step", None, "The training step, counted from 0.", lower_bound=0, flag_values=flags
    )
    absl_flags.DEFINE_integer(
        "seed", None, "The run's seed. Default: the config's, or 0.", flag_values=flags
    )
    absl_flags.DEFINE_string(
        "start",
        None,
        "A .npy file that holds the _position of an earlier batch.",
        flag_values=flags,
    )
    absl_flags.DEFINE_bool(
        "allow_changes",
        False,
        "The run changed to this config at --start, as with allow_changes=True.",
        flag_values=flags,
    )


def main(flags: absl_flags.FlagValues) -> None:
    import numpy as np

    from tfpp.data.count_and_locate import locate
    from tfpp.data.loading.config import read_input

    if flags.config is None or flags.step is None:
        raise ConfigError("give --config with a Python file, and --step.")
    if flags.allow_changes and flags.start is None:
        raise ConfigError("--allow_changes needs --start, the position at which the run changed.")
    settings = pipeline_flags.read_config(flags.config)
    seed = settings.get("seed", 0) if flags.seed is None else flags.seed
    try:
        start = None if flags.start is None else np.load(flags.start)
    except ValueError:
        raise ConfigError(f"{flags.start} is not a file that numpy.save wrote.") from None
    config = read_input(settings["section"])
    for found in locate(config, seed, flags.step, start, allow_changes=flags.allow_changes):
        cells = (f"row {found.row}", found.source, found.file, f"{found.unit} {found.number}")
        print("\t".join(map(terminal.escape, cells)))
