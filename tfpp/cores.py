"""Counts the cores that this process may use, which in a container is not the machine's count."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Returns how many threads of this process can run at once, which is at least 1.

    That is the smaller of its CPU affinity, as `taskset` sets it, and its cgroup's CPU quota,
    rounded up. For example, it is 2 under `docker run --cpus=1.5` on a machine with 96 cores.
    """
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([cores, *map(math.ceil, _read_quotas())])


def _read_quotas() -> Iterator[float]:
    """Yields the quota, in cores, of each cgroup that holds this process and has one."""
    for line in _read(_MEMBERSHIPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # cgroup v2
            root, names = _CGROUPS, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, names = _CGROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # The quotas of parents bind too, and a container may see its own group as the root.
        path = PurePosixPath(group.lstrip("/"))
        for folder in (path, *path.parents):
            words = " ".join(_read(root / folder / name) for name in names).split()
            # "max" or "-1" stands for no quota.
            if len(words) == 2 and words[0].isdigit():
                yield int(words[0]) / int(words[1])


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:  # Only Linux has these files, and a group has only some of them.
        return ""
