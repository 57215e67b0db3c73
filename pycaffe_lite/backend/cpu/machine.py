"""What the planners know about this machine: its kernels, caches, costs and threads."""

from __future__ import annotations

import functools
import operator
import os
from dataclasses import dataclass, replace
from typing import NamedTuple, overload

from pycaffe_lite import system
from pycaffe_lite.backend.cpu import _threads
from pycaffe_lite.backend.cpu._tuned import Scheme, Variant, supported_variants
from pycaffe_lite.backend.cpu.cores import usable_cores
from pycaffe_lite.backend.cpu.costs import Work, costs_for
from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Tensor

FLOAT_BYTES = 4


class Caches(NamedTuple):
    """In floats. The defaults, for a system that does not say, are small among today's."""

    l1: int = 32 * 1024 // FLOAT_BYTES
    l2: int = 512 * 1024 // FLOAT_BYTES
    l3: int = 16 * 1024 * 1024 // FLOAT_BYTES


@functools.cache
def read_caches() -> Caches:
    sizes = {f"l{level}": size // FLOAT_BYTES for level, size in system.cache_bytes().items()}
    return Caches(**{name: sizes[name] for name in Caches._fields if sizes.get(name, 0) > 0})


@dataclass(frozen=True, eq=False)
class Machine:
    """All that the planners know of the processor."""

    variant: Variant
    lanes: int
    """Floats in a vector."""
    tile_rows: int
    tile_vectors: int
    """A register tile holds tile_rows x tile_vectors sums."""
    caches: Caches
    costs: dict[str, Work]
    """For each algorithm, the nanoseconds of a unit of each kind of work."""
    pinned: str | None = None
    """An algorithm to take wherever it applies. Only tests and benchmarks set this."""
    schemes: tuple[Scheme, ...] = ()
    """The ways to multiply in 16-bit integers that a frozen net may use."""

    @property
    def panel(self) -> int:
        """The filters across a register tile."""
        return self.lanes * self.tile_vectors

    @property
    def is_tuned(self) -> bool:
        return self.pinned != "general"


def machine_for(variant: Variant | None = None, pinned: str | None = None) -> Machine:
    """By default, with the fastest kernels that this processor runs."""
    variant = variant or supported_variants()[0]
    tile = variant.tile_rows, variant.tile_vectors
    return Machine(variant, variant.lanes, *tile, read_caches(), costs_for(variant.lanes), pinned)


def with_schemes(machine: Machine) -> Machine:
    """The same, with all the narrow products that this processor has."""
    schemes = machine.variant.schemes()
    if any(each.name == "vnni" for each in schemes) and machine.pinned != "madd":
        schemes = [each for each in schemes if each.name != "madd"]
    costs = machine.costs
    narrow = {f"{each.name} {name}": costs[name] for each in schemes for name in costs}
    return replace(machine, schemes=tuple(schemes), costs=costs | narrow)


@overload
def address_of(tensor: Tensor) -> Array: ...
@overload
def address_of(tensor: Tensor | None) -> Array | None: ...
def address_of(tensor: Tensor | None) -> Array | None:
    """A flat array that starts at the tensor's first element, which is what a call takes."""
    return None if tensor is None else tensor.memory.host[tensor.offset :]


def beyond_l2(floats: float, machine: Machine) -> float:
    """Of an array this large, the part that a pass over it does not find in the second cache."""
    return max(floats - machine.caches.l2 / 2, 0)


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


_requested = os.environ.get("OMP_NUM_THREADS", "")
set_num_threads((_requested.isdecimal() and int(_requested)) or usable_cores())
