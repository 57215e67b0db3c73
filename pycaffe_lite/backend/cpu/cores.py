"""How many cores this process can keep busy."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator

from pycaffe_lite import system

# By the file system's type, the files that hold a quota and its period.
QUOTA_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def usable_cores(process: str | os.PathLike[str] = "/proc/self") -> int:
    """The cores that affinity allows, and the CPU quotas of our cgroup and of all above it."""
    quotas = [_quota(folder, kind) for folder, kind in _cgroup_folders(os.fspath(process))]
    return min([len(system.allowed_cores()), *filter(None, quotas)])


def _quota(folder: str, kind: str) -> int | None:
    try:
        text = " ".join(line for name in QUOTA_FILES[kind] for line in _lines(f"{folder}/{name}"))
        quota, period = map(int, text.split())
    except ValueError:  # no such file, or a quota of "max"
        return None
    return math.ceil(quota / period) if min(quota, period) > 0 else None


def _cgroup_folders(process: str) -> Iterator[tuple[str, str]]:
    """Our cgroup's folder and its parents', in each mount that shows them."""
    ours = _memberships(process)
    for line in _lines(f"{process}/mountinfo"):
        mount, _, file_system = line.partition(" - ")
        kind = file_system.split(" ")[0]
        has_cpu = kind == "cgroup2" or "cpu" in file_system.split(" ")[-1].split(",")
        if kind not in ours or not has_cpu:
            continue
        shown, mount_point = map(_unescaped, mount.split(" ")[3:5])
        depth = len(_parts(shown))
        above, below = ours[kind][:depth], ours[kind][depth:]
        if above == _parts(shown) and ".." not in below:  # else we are outside what it shows
            for count in range(len(below) + 1):
                yield "/".join([mount_point, *below[:count]]), kind


def _memberships(process: str) -> dict[str, list[str]]:
    """The cgroups that can limit our CPU time, by the file system's type."""
    found = {}
    for line in _lines(f"{process}/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers:
            found["cgroup2"] = _parts(path)
        elif "cpu" in controllers.split(","):
            found["cgroup"] = _parts(path)
    return found


def _parts(path: str) -> list[str]:
    return list(filter(None, path.split("/")))


def _lines(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            return [os.fsdecode(line) for line in file.read().splitlines()]
    except OSError:
        return []


def _unescaped(path: str) -> str:
    """The table of mounts writes spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)
