"""The flags and the start-up that `tfpp dispatcher` and `tfpp worker` share."""

from __future__ import annotations

import os
import signal
import socket
from typing import Any, Callable

from absl import flags as absl_flags

from tfpp.signals import STOP_SIGNALS
from tfpp_registry import ConfigError


def define_flags(flags: absl_flags.FlagValues, default_port: int) -> None:
    absl_flags.DEFINE_bool(
        "trust_network",
        False,
        "Required. Confirms that only machines that you trust can reach this machine's ports.",
        flag_values=flags,
    )
    absl_flags.DEFINE_integer(
        "port",
        default_port,
        "The port to listen on; 0 picks a free one.",
        lower_bound=0,
        upper_bound=65535,
        flag_values=flags,
    )


def check_trust(role: str, flags: absl_flags.FlagValues) -> None:
    """Requires --trust_network, since TensorFlow's servers cannot be made private."""
    if not flags.trust_network:
        raise ConfigError(
            f"the {role} would listen on every network interface, with no authentication, and "
            "whoever reaches it can run code on the workers and read their files. Put its port "
            "behind a firewall, then pass --trust_network."
        )


def serve(
    role: str, start: Callable[[], Any], port: int, get_address: Callable[[Any], str]
) -> None:
    """Starts a server, prints its address on standard output, and runs until a signal ends it."""
    _check_port_is_free(port)
    # Python cannot handle a signal while TensorFlow waits, and there is nothing to clean up.
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    try:
        server = start()
    except RuntimeError as error:
        raise ConfigError(f"the {role} did not start ({error}).") from None
    print(get_address(server), flush=True)
    server.join()


def _check_port_is_free(port: int) -> None:
    # gRPC would share the port with another server, and each would get some of the clients.
    try:
        socket.create_server(("", port)).close()
    except OSError as error:
        raise ConfigError(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}. "
            "Choose another with --port."
        ) from None
