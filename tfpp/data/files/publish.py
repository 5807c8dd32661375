"""Makes a file appear under its name only once it is complete."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator

from tfpp.data.files import systems
from tfpp.data.files.names import STANDARD_STREAM
from tfpp_registry import ConfigError


@contextlib.contextmanager
def publishing(path: str, label: str | None = None, staging: str | None = None) -> Iterator[str]:
    """Yields a local path to write to. Leaving the block without an error publishes that file.

    Args:
        path: The local or remote name that the file gets.
        label: What messages call the file. By default, `path`.
        staging: The folder of the unfinished file, if `path` is local. By default it is a hidden
            file in the folder of `path`.
    """
    system, name = systems.resolve(path)
    folder = tempfile.gettempdir() if systems.is_remote(path) else staging or os.path.dirname(name)
    partial = os.path.join(folder, f".tfpp-{uuid.uuid4().hex}.partial")
    try:
        with reporting_failure(label or path):
            os.makedirs(folder, exist_ok=True)
            yield partial
            with open(partial, "rb") as file:
                if not systems.is_remote(path):
                    os.fsync(file.fileno())
                    os.makedirs(os.path.dirname(name), exist_ok=True)
                    os.replace(partial, name)
                    return
                system.create_dir(os.path.dirname(name))
                # Closing a stream publishes it, even after an error, so it gets another name first.
                uploaded = f"{os.path.dirname(name)}/{os.path.basename(partial)}"
                with system.open_output_stream(uploaded, compression=None) as stream:
                    shutil.copyfileobj(file, stream, 2**23)
            system.move(uploaded, name)
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)


@contextlib.contextmanager
def reporting_failure(path: str) -> Iterator[None]:
    """Turns an OSError, such as that of a full disk, into a ConfigError that names `path`."""
    try:
        yield
    except (BrokenPipeError, ConfigError):
        raise
    except OSError as error:
        name = "standard output" if path == STANDARD_STREAM else path
        raise ConfigError(f"cannot write {name}: {error.strerror or error}.") from error
