"""Starts a tf.data service dispatcher, and prints its address.

A dispatcher hands a dataset's work to the machines that run `tfpp worker`. It listens on every
network interface, with no authentication or encryption, so it starts only with --trust_network.

Example:
  tfpp dispatcher --trust_network --port 5050
"""

from __future__ import annotations

from absl import flags as absl_flags

from tfpp.cli import servers


def define_flags(flags: absl_flags.FlagValues) -> None:
    servers.define_flags(flags, 5050)
    absl_flags.DEFINE_string(
        "work_dir",
        None,
        "A folder in which the dispatcher saves its state, so that its jobs survive a restart.",
        flag_values=flags,
    )


def main(flags: absl_flags.FlagValues) -> None:
    import tensorflow as tf

    servers.check_trust("dispatcher", flags)
    service = tf.data.experimental.service
    config = service.DispatcherConfig(
        port=flags.port,
        protocol="grpc",
        work_dir=flags.work_dir,
        fault_tolerant_mode=bool(flags.work_dir),
    )
    servers.serve(
        "dispatcher",
        lambda: service.DispatchServer(config),
        flags.port,
        lambda server: server.target.removeprefix("grpc://"),
    )
