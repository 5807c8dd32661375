"""New Python processes for the deployment tests."""

import os
import subprocess
import sys

from tests import support

_PATH = os.pathsep.join([str(support.ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
ENVIRONMENT = {**os.environ, "PYTHONPATH": _PATH, "TF_CPP_MIN_LOG_LEVEL": "2"}


def run_python(*arguments, cwd):
    """Returns what the process printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def start_command(*arguments, cwd):
    """Starts the tfpp command, and returns its process."""
    return subprocess.Popen(
        [sys.executable, "-m", "tfpp", *arguments],
        cwd=cwd,
        env=ENVIRONMENT,
        stdout=subprocess.PIPE,
        text=True,
    )
