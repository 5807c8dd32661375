"""Names the source, the file and the line or row of each example in one step of a run.

Steps count from 0, so step N is the first batch that start=N gives. A packed row has a line for
each of its examples. For a run that went on with changes, pass a position from before the step.

Examples:
  tfpp locate --config configs/pretrain_mixture.py --step 1200
  tfpp locate --config configs/pretrain_anneal.py --step 91200 --start position.npy
"""

from __future__ import annotations

from absl import flags as absl_flags

from tfpp.cli import pipeline_flags, terminal
from tfpp_registry import ConfigError


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string(
        "config",
        None,
        "A Python file with get_config(), as FILE or FILE:ARGUMENT. It is run.",
        flag_values=flags,
    )
    absl_flags.DEFINE_integer("step", None, "The step, from 0.", lower_bound=0, flag_values=flags)
    absl_flags.DEFINE_integer(
        "seed", None, "The run's seed. Default: the config's, or 0.", flag_values=flags
    )
    absl_flags.DEFINE_string(
        "start",
        None,
        "A .npy file with the _position of an earlier step, to go on from.",
        flag_values=flags,
    )


def main(flags: absl_flags.FlagValues) -> None:
    import numpy as np

    from tfpp.data.count_and_locate import locate
    from tfpp.data.loading.config import read_input

    if flags.config is None or flags.step is None:
        raise ConfigError("give --config with a Python file, and --step.")
    settings = pipeline_flags.read_config(flags.config)
    seed = settings.get("seed", 0) if flags.seed is None else flags.seed
    try:
        start = None if flags.start is None else np.load(flags.start)
    except ValueError:
        raise ConfigError(f"{flags.start} is not a file that numpy.save wrote.") from None
    for found in locate(read_input(settings["section"]), seed, flags.step, start):
        cells = (f"row {found.row}", found.source, found.file, f"{found.unit} {found.number}")
        print("\t".join(map(terminal.printable, cells)))
