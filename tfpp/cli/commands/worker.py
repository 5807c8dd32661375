"""Starts a tf.data service worker with tfpp's kernel loaded, and prints its address.

A worker runs the ops of the datasets that a dispatcher sends it, and needs no vocabulary files. It
waits for the dispatcher to start. It listens on every network interface, with no authentication or
encryption, so it starts only with --trust_network.

Example:
  tfpp worker --trust_network --dispatcher head-node:5050 --port 5051
"""

from __future__ import annotations

import re
import socket

from absl import flags as absl_flags

from tfpp.cli import servers, terminal
from tfpp_registry import ConfigError


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("dispatcher", None, "The dispatcher's HOST:PORT.", flag_values=flags)
    servers.define_flags(flags, 0)
    absl_flags.DEFINE_string(
        "host",
        None,
        "The name or address at which clients reach this worker. It does not limit where the "
        "worker listens. Default: this machine's name.",
        flag_values=flags,
    )


def main(flags: absl_flags.FlagValues) -> None:
    import tensorflow as tf

    from tfpp.tokenizers.engines import native

    dispatcher = (flags.dispatcher or "").removeprefix("grpc://")
    if not re.fullmatch(r"[^\s/]+:\d+", dispatcher):
        raise ConfigError("give the dispatcher's address as --dispatcher HOST:PORT.")
    servers.check_trust("worker", flags)
    if not native.is_installed():
        terminal.warn(
            f"{native.why_missing()}, so this worker can run only pipelines "
            f"built with engine='portable'. {native.HOW_TO_INSTALL}"
        )
    service = tf.data.experimental.service
    config = service.WorkerConfig(
        dispatcher,
        worker_address=f"{flags.host or socket.gethostname()}:%port%",
        port=flags.port,
        protocol="grpc",
    )
    terminal.note(f"Joining the dispatcher at {dispatcher}.")
    servers.serve(
        "worker",
        lambda: service.WorkerServer(config),
        flags.port,
        # TensorFlow has no public way to tell which port it picked.
        lambda server: config.worker_address.replace("%port%", server._address.rpartition(":")[2]),
    )
