"""Names the source, the file and the line or row of each example in one training step.

Use it to find the data behind a spike in the loss. Steps count from 0, so step N is the first batch
that tfpp.load gives with start=N. A packed row gets a line for each of its examples. If the run was
resumed with allow_changes=True, also pass --start with a position from before the step.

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
        "A .npy file that holds the _position of an earlier batch, from which the run continued.",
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
        print("\t".join(map(terminal.escape, cells)))
