"""What the planners know about this machine: its kernels and its threads."""

from __future__ import annotations

import math
import operator
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, overload

from pycaffe_lite.backend.cpu import _threads
from pycaffe_lite.backend.cpu._tuned import Variant, supported_variants
from pycaffe_lite.backend.memory import Array
from pycaffe_lite.backend.tensor import Tensor
from pycaffe_lite.errors import require


class Choices(NamedTuple):
    """Tests pin these; users always get the defaults."""

    variant: Variant = supported_variants()[0]
    algorithm: Literal["best", "general", "direct", "winograd4", "winograd6"] = "best"


@overload
def address_of(tensor: Tensor) -> Array: ...
@overload
def address_of(tensor: Tensor | None) -> Array | None: ...
def address_of(tensor: Tensor | None) -> Array | None:
    """A flat array that starts at the tensor's first element, which is what a step takes."""
    return None if tensor is None else tensor.memory.host[tensor.offset :]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(size: int, unit: int) -> int:
    return ceil_div(size, unit) * unit


def even_block(size: int, limit: int, unit: int = 1) -> int:
    """The block that cuts `size` into the fewest, most equal pieces of about `limit` at most."""
    return min(size, round_up(ceil_div(size, ceil_div(size, max(limit, 1))), unit))


def set_num_threads(count: int) -> None:
    """Set how many threads the CPU kernels use, for the whole process."""
    require(operator.index(count) >= 1, f"the number of threads must be at least 1, not {count}")
    _threads.set_threads(min(count, _threads.MAX_THREADS))


def get_num_threads() -> int:
    """How many threads the CPU kernels use."""
    return _threads.threads()


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that affinity and a container's quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for files in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        with suppress(OSError, ValueError):  # no such file, or a quota of "max"
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if quota > 0:
                return min(cores or 1, math.ceil(quota / period))
    return cores or 1


_requested = os.environ.get("OMP_NUM_THREADS", "")
set_num_threads((_requested.isdecimal() and int(_requested)) or usable_cores())
