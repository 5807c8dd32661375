"""Pickles the ops and formats that a user has registered, for Beam's workers.

A worker has the installed packages, but not the user's own modules. So all code that comes from
such modules is pickled by value, together with its source.
"""

from __future__ import annotations

import io
import linecache
import marshal
import pathlib
import pickle
import sys
import sysconfig
import types
from typing import Any

from tfpp.data.extras import import_extra
from tfpp_registry import ConfigError

_STANDARD_LIBRARY = pathlib.Path(sysconfig.get_path("stdlib"))
_TFPP = [pathlib.Path(str(sys.modules[name].__file__)).parent for name in ("tfpp", "tfpp_registry")]


def dumps(name: str, item: Any) -> bytes:
    """Pickles a registered item with all the code that it uses, except for installed packages."""
    cloudpickle = import_extra("cloudpickle", "beam", "sending your own ops to Beam")
    sources: dict[str, list[str]] = {}

    class Pickler(cloudpickle.Pickler):  # type: ignore[name-defined]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, types.CodeType) and _is_user_file(value.co_filename):
                sources[value.co_filename] = linecache.getlines(value.co_filename)
                # cloudpickle would drop the file's name, by which its source is found.
                return marshal.loads, (marshal.dumps(value),)
            return super().reducer_override(value)

    # cloudpickle has only a global list of the modules to pickle by value, so it is restored below.
    already = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for key, module in list(sys.modules.items())
        if type(module) is types.ModuleType
        and key == module.__name__
        and key not in already
        and _is_user_file(vars(module).get("__file__"))
    ]
    stream = io.BytesIO()
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        Pickler(stream).dump(item)
    except (TypeError, pickle.PicklingError) as error:
        raise ConfigError(
            f"{name} cannot be sent to Beam's workers: {error}. Make that object inside the "
            "factory, or put the code in a package that is installed here and on the workers."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    return pickle.dumps((stream.getvalue(), sources))


def loads(data: bytes) -> Any:
    """Unpickles an item that `dumps` pickled."""
    item, sources = pickle.loads(data)
    # AutoGraph needs a function's source to convert a branch on a tensor.
    for path, lines in sources.items():
        linecache.cache[path] = (sum(map(len, lines)), None, lines, path)
    return pickle.loads(item)


def _is_user_file(file: str | None) -> bool:
    """Whether a file holds Python code that is neither installed nor tfpp's."""
    path = pathlib.Path(file or "")
    is_installed = bool({"site-packages", "dist-packages"} & set(path.parts))
    is_known = any(path.is_relative_to(folder) for folder in (_STANDARD_LIBRARY, *_TFPP))
    return path.suffix == ".py" and not is_installed and not is_known
