"""Declares the kernels of cuda_src/, loads them, and packs their arguments."""

from __future__ import annotations

import ctypes
import functools
import itertools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cuda import compiler, driver
from pycaffe_lite.backend.cuda.device import Buffer, Gpu
from pycaffe_lite.ir.memory import DType

MAX_THREADS = 256  # as in teams.cuh
WARP = 32
INT_BYTES = 4
BLOCKS_PER_MULTIPROCESSOR = 16

# A signature has one format of the struct module for each parameter.
DIVISOR = "3q"
TEAMS = "4q P"
AXES = "11q 11q"
_COLUMNS = "windows.cuh", "columns.cu"
_DEPTHWISE = "teams.cuh", "windows.cuh", "depthwise.cu"
_POOLING = "teams.cuh", "windows.cuh", "pooling.cu"
_ROWS = "teams.cuh", "rows.cu"
_BOXES = "teams.cuh", "scatter.cuh", "boxes.cu"
_SCATTER = "scatter.cuh", "scatter.cu"
DECLARED = {
    "im2col": (_COLUMNS, f"q P P {AXES} {{outer}}"),
    "col2im": (_COLUMNS, f"q P P {AXES} {{outer}}"),
    "depthwise_forward": (_DEPTHWISE, f"q P P P 9q {AXES} 4P 3d"),
    "depthwise_backward_data": (_DEPTHWISE, f"q P P P 9q {AXES}"),
    "depthwise_backward_weights": (_DEPTHWISE, f"{TEAMS} P P P 9q {AXES}"),
    "pool": (_POOLING, f"q P P P {AXES} {DIVISOR}"),
    "pool_in_teams": (_POOLING, f"{TEAMS} P P P {AXES} {DIVISOR}"),
    "unpool": (_POOLING, f"q P P P {AXES} {DIVISOR}"),
    "take_rows": (_ROWS, "q P P P 10q q"),
    "claim_rows": (_ROWS, "q P P 10q"),
    "put_rows": (_ROWS, "q P P P P 10q"),
    "sort_tiles": (_ROWS, f"q P P 10q {DIVISOR}"),
    "merge_runs": (_ROWS, "q P P 10q q"),
    "find_starts": (_ROWS, "q P P 10q"),
    "add_rows": (_ROWS, f"{TEAMS} P P P P 10q"),
    "pool_boxes": (_BOXES, f"{TEAMS} P P P 3P 14q"),
    "scatter_over_boxes": (_BOXES, "q 4q P 3P 14q"),
    "scatter_to_winners": (_SCATTER, f"q 4q P P P q {DIVISOR} {DIVISOR} q"),
    "round_sums": (_SCATTER, "q 4q P"),
    "convert": (("integers.cu",), "q P P"),
    "report": (("integers.cu",), "P P d"),
    "moments": (("teams.cuh", "channels.cuh", "moments.cu"), f"{TEAMS} {DIVISOR} P P P P d"),
    "noise": (("noise.cu",), "q P P"),
}


Argument = float | Sequence[float]


class Kernel(NamedTuple):
    name: str
    source: str
    signature: str


def assemble(dtype: DType, files: Sequence[str], generated: str = "") -> str:
    real = f"typedef {'float' if dtype == np.float32 else 'double'} T;"
    texts = map(compiler.source_text, files)
    return "\n".join([real, compiler.source_text("common.cuh"), generated, *texts])


@functools.cache
def declared(name: str, dtype: DType, generated: str = "") -> Kernel:
    files, signature = DECLARED[name]
    return Kernel(name, assemble(dtype, files, generated), signature)


def enum(**constants: int) -> str:
    """A generated line, which gives a kernel numbers to be compiled for."""
    return f"enum {{ {', '.join(f'{name} = {value:d}' for name, value in constants.items())} }};"


def divisor(value: int) -> tuple[int, int, int]:
    """The fields of Divisor in common.cuh."""
    shift = (value - 1).bit_length()
    return value, (1 << 32) * ((1 << shift) - value) // value + 1, shift


def power_of_two_above(count: int) -> int:
    return 1 << (max(count, 1) - 1).bit_length()


def threads_for(count: int) -> int:
    """A block's size, for this many that could work at once."""
    return min(max(power_of_two_above(count), WARP), MAX_THREADS)


@functools.cache
def _module(gpu: Gpu, source: str) -> Any:
    image = compiler.cubin(source, compiler.architecture(gpu.capability))
    with gpu:
        return driver.call("cuModuleLoadData", image)


@functools.cache
def load(gpu: Gpu, kernel: Kernel) -> Any:
    module = _module(gpu, kernel.source)
    with gpu:
        return driver.call("cuModuleGetFunction", module, kernel.name.encode())


class Launch:
    """A call. The driver checks no arguments, so they are packed here, where overflow raises."""

    def __init__(
        self,
        gpu: Gpu,
        kernel: Kernel,
        arguments: Sequence[Argument],
        blocks: int,
        threads: int,
        rows: int = 1,
        holding: object = None,
    ) -> None:
        formats, self._holding = kernel.signature.split(), holding
        *offsets, end = 0, *itertools.accumulate(map(struct.calcsize, formats))
        self._packed = (ctypes.c_int64 * (end // 8))()
        for form, offset, argument in zip(formats, offsets, arguments, strict=True):
            values = argument if isinstance(argument, Sequence) else [argument]
            struct.pack_into(form, self._packed, offset, *values)
        start = ctypes.addressof(self._packed)
        self._table = (ctypes.c_void_p * len(arguments))(*(start + at for at in offsets))
        blocks = min(blocks, BLOCKS_PER_MULTIPROCESSOR * gpu.multiprocessors)  # the kernels loop
        shape = blocks, rows, 1, threads, 1, 1
        self._arguments = load(gpu, kernel), *shape, 0, gpu.stream, ctypes.addressof(self._table), 0
        self._launch = driver.api().cuLaunchKernel

    def __call__(self) -> None:
        (status,) = self._launch(*self._arguments)
        if status:
            raise driver.failure("cuLaunchKernel", status)


def clearing(gpu: Gpu, buffer: Buffer, nbytes: int) -> Call:
    """This call also keeps the buffer alive, for the launches that follow it."""
    return lambda: driver.call("cuMemsetD8Async", buffer.address, 0, nbytes, gpu.stream)


def over(
    gpu: Gpu,
    kernel: Kernel,
    count: int,
    *arguments: Argument,
    rows: int = 1,
    holding: object = None,
) -> Launch:
    """A thread for each of `count` items, which is the kernel's first parameter and is not 0."""
    threads = threads_for(count)
    return Launch(gpu, kernel, [count, *arguments], -(-count // threads), threads, rows, holding)
