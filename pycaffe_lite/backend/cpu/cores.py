"""How many cores this process can keep busy."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from pycaffe_lite import system

# By the file system's type, the files that hold a quota and its period.
QUOTA_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def usable_cores(process: Path = Path("/proc/self")) -> int:
    """The cores that affinity allows, and the CPU quotas of our cgroup and of all above it."""
    quotas = [_quota(folder, kind) for folder, kind in _cgroup_folders(process)]
    return min([len(system.allowed_cores()), *filter(None, quotas)])


def _quota(folder: Path, kind: str) -> int | None:
    try:
        text = " ".join((folder / name).read_text() for name in QUOTA_FILES[kind])
        quota, period = map(int, text.split())
    except (OSError, ValueError):  # no such file, or a quota of "max"
        return None
    return math.ceil(quota / period) if min(quota, period) > 0 else None


def _cgroup_folders(process: Path) -> Iterator[tuple[Path, str]]:
    """Our cgroup's folder and its parents', in each mount that shows them."""
    ours = _memberships(process)
    for line in _lines(process / "mountinfo"):
        mount, _, file_system = line.partition(" - ")
        kind = file_system.split(" ")[0]
        has_cpu = kind == "cgroup2" or "cpu" in file_system.split(" ")[-1].split(",")
        if kind not in ours or not has_cpu:
            continue
        shown, mount_point = map(_unescaped, mount.split(" ")[3:5])
        if not ours[kind].is_relative_to(shown):
            continue
        below = ours[kind].relative_to(shown)
        if ".." not in below.parts:  # else we are outside the namespace that it shows
            yield from ((Path(mount_point, step), kind) for step in (below, *below.parents))


def _memberships(process: Path) -> dict[str, PurePosixPath]:
    """The cgroups that can limit our CPU time, by the file system's type."""
    found = {}
    for line in _lines(process / "cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers:
            found["cgroup2"] = PurePosixPath(path)
        elif "cpu" in controllers.split(","):
            found["cgroup"] = PurePosixPath(path)
    return found


def _lines(path: Path) -> list[str]:
    try:
        return [os.fsdecode(line) for line in path.read_bytes().splitlines()]
    except OSError:
        return []


def _unescaped(path: str) -> str:
    """The table of mounts writes spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)
