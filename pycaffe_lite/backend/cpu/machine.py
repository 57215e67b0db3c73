"""What the planners know about this machine: its kernels, caches, costs and threads."""

from __future__ import annotations

import functools
import operator
import os
from typing import NamedTuple

from pycaffe_lite import system
from pycaffe_lite.backend.cpu import _plan
from pycaffe_lite.backend.cpu._kernels import Isa
from pycaffe_lite.backend.cpu.cores import usable_cores
from pycaffe_lite.backend.cpu.costs import COSTED_THREADS, Work, fitted_for
from pycaffe_lite.errors import require, require_known
from pycaffe_lite.ir.options import Options, process, set_options

FLOAT_BYTES = 4
SLOWEST_CORE = 3  # a small ARM core takes about this many times as long as a big one


class Caches(NamedTuple):
    """In floats. The defaults, for a system that does not say, are small among today's."""

    l1: int = 32 * 1024 // FLOAT_BYTES
    l2: int = 512 * 1024 // FLOAT_BYTES
    l3: int = 16 * 1024 * 1024 // FLOAT_BYTES


# Many boards do not say. This is one core's share on a Raspberry Pi 4, whose L2 is its last cache.
ARM_CACHES = Caches(l2=256 * 1024 // FLOAT_BYTES, l3=1024 * 1024 // FLOAT_BYTES)


@functools.cache
def read_caches() -> Caches:
    usual = ARM_CACHES if system.IS_ARM_LINUX else Caches()
    sizes = {f"l{level}": size // FLOAT_BYTES for level, size in system.cache_bytes().items()}
    return usual._replace(
        **{name: sizes[name] for name in Caches._fields if sizes.get(name, 0) > 0}
    )


class MicroKernel(NamedTuple):
    name: str
    address: int
    product: float = 1
    """The time of a product, where float32's is 1."""
    result: float = 0
    """The extra work for a vector of results, in vectors stored."""


class Machine:
    """All that the planners know.

    The options may pin "nchw ALGORITHM", "nhwc ALGORITHM", a micro-kernel's name, "bands",
    "no bands" or "reference".
    """

    def __init__(self, isa: Isa, options: Options) -> None:
        self.isa = isa
        self.options = options
        self.caches = read_caches()
        self.planned_threads = options.threads
        """That work is cut for. With one task each, all cores would wait for the slowest."""
        if options.threads > 1 and system.has_unequal_cores():
            self.planned_threads *= SLOWEST_CORE
        self.lanes = isa.lanes
        """Floats in a vector."""
        self.tile_rows = isa.tile_rows
        self.tile_vectors = isa.tile_vectors
        """A register tile holds tile_rows x tile_vectors sums."""
        self.panel = isa.lanes * isa.tile_vectors
        """The filters across a register tile."""
        self.is_tuned = "reference" not in options.pinned
        self.costs = {name: Work(**each) for name, each in fitted_for("float32", isa.name).items()}
        """For each algorithm, the nanoseconds of a unit of each kind of work."""
        addresses = isa.micro_kernels() if options.precision == "fast" else isa.micro_kernels(1)
        self.micro_kernels = [MicroKernel("float32", addresses.pop("float32"))]
        for name, address in addresses.items():
            self.micro_kernels.append(MicroKernel(name, address, **fitted_for(name, isa.name)))
        for pin in options.pinned:
            require_known("pin", pin, self._known_pins())

    def _known_pins(self) -> list[str]:
        nchw = [f"nchw {name.split()[1]}" for name in self.costs if name.startswith("forward ")]
        nhwc = [f"nhwc {name}" for name in self.isa.algorithms()]
        return [*nchw, *nhwc, *self.isa.micro_kernels(), "bands", "no bands", "reference"]

    def for_costing(self) -> Machine:
        return machine_for(self.isa, self.options._replace(threads=COSTED_THREADS))


machine_for = functools.lru_cache(maxsize=64)(Machine)


def beyond_l2(floats: float, machine: Machine) -> float:
    """Of an array this large, the part that a pass over it does not find in L2."""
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
    count = min(operator.index(count), _plan.MAX_THREADS)
    _plan.set_threads(count)
    set_options(threads=count)


def get_num_threads() -> int:
    """How many threads the CPU kernels use."""
    return process.options.threads


_requested = os.environ.get("OMP_NUM_THREADS", "")
set_num_threads((_requested.isdecimal() and int(_requested)) or usable_cores())
