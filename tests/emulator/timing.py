"""Estimates the time of one of our launches on an H100, from its machine code. None is measured."""

import math
from typing import NamedTuple

import numpy as np

from pycaffe_lite.ir import ops
from tests.emulator import machine_code
from tests.emulator.warp import Warp

MULTIPROCESSORS = 132
CYCLES_PER_MICROSECOND = 1755
BYTES_PER_MICROSECOND = 3.35e6
# Of each multiprocessor.
INSTRUCTIONS_PER_CYCLE = 4  # each for a whole warp
MAX_WARPS = 64
MAX_BLOCKS = 32
REGISTERS = 2**16

TYPICAL = 0.43  # how far into the launch the second warp lies
ANY_VALUE = np.float32(0.75)  # for which no function of mathematics takes a short cut


class Launched(NamedTuple):
    source: str
    name: str
    parameters: bytes
    grid: tuple[int, int]
    threads: int
    contents: dict[int, np.ndarray]
    """By address, the arrays that steer its loops."""


class Estimate(NamedTuple):
    """The times are in microseconds, and a launch takes at least each."""

    instructions: float
    """Summed over all its threads."""
    issue: float
    cache: float
    """To look up the lines that its loads and stores touch, one in each cycle."""
    waits: float
    """For its longest thread, or for as many in a row as do not fit on the card at once."""

    @property
    def microseconds(self):
        return max(self.issue, self.cache, self.waits)


def follow(launched, block, number, ticket=0):
    def load(addresses):
        words = np.full(32, ANY_VALUE).view("u4")
        for start, array in launched.contents.items():
            known = array.reshape(-1).view("u4")
            index = (addresses - start) // 4
            inside = (index >= 0) & (index < known.size)
            words[inside] = known[index[inside]]
        return words

    function = machine_code.functions(launched.source)[launched.name]
    shape = launched.grid, launched.threads
    return Warp(function, launched.parameters, *shape, block, number, load, ticket)


def estimate(launched):
    """From two warps. The first has the most trips, and is taken to be the last to finish."""
    columns, rows = launched.grid
    per_block = math.ceil(launched.threads / 32)
    warps = columns * rows * per_block
    longest = follow(launched, (0, 0), 0, ticket=rows - 1)
    block = int(columns * TYPICAL), int(rows * TYPICAL)
    typical = follow(launched, block, int(per_block * TYPICAL))
    instructions = warps * typical.instructions
    lines = warps * typical.lines
    cycles = warps * typical.cycles
    registers = machine_code.functions(launched.source)[launched.name].registers
    fitting = min(REGISTERS // (32 * 8 * math.ceil(registers / 8)), MAX_WARPS)
    resident = min(fitting // per_block, MAX_BLOCKS) * per_block * MULTIPROCESSORS
    busy = min(columns * rows, MULTIPROCESSORS)
    return Estimate(
        instructions=32 * instructions,
        issue=instructions / (busy * INSTRUCTIONS_PER_CYCLE) / CYCLES_PER_MICROSECOND,
        cache=lines / busy / CYCLES_PER_MICROSECOND,
        waits=max(longest.cycles, cycles / resident) / CYCLES_PER_MICROSECOND,
    )


def likely_contents(op, name, arguments, address_of):
    """Indices spread evenly over their table, and boxes of half the image's height and width."""
    contents = {}
    if isinstance(op, ops.Gather):
        height, given = op.table.shape[1], op.rows.shape[1]
        lists = op.indices.size // given
        indices = np.tile(np.arange(given) * height // given, lists)
        contents[address_of(op.indices)] = indices.astype(op.table.dtype)
        if name == "add_rows":
            *_, keys, starts, _ = arguments
            contents[keys] = np.tile(np.arange(given, dtype="u8"), lists)
            contents[starts] = (np.arange(lists * height + 1) * given // height).astype("u4")
    if isinstance(op, ops.BoxPool):
        for edges, size in zip((op.rows, op.columns), op.image.shape[2:], strict=True):
            _, regions, bins = edges.shape
            cuts = np.linspace(0, size / 2, bins + 1) + np.linspace(0, size / 2, regions)[:, None]
            both = np.floor(cuts[:, :-1]), np.ceil(cuts[:, 1:])
            contents[address_of(edges)] = np.array(both, edges.dtype)
    return contents
