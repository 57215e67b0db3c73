"""Declares the kernels of cuda_src/, loads them, and packs their arguments."""

from __future__ import annotations

import ctypes
import functools
import itertools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pycaffe_lite.backend.cuda import compiler, driver
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.ir.memory import DType

MAX_THREADS, MAX_AXES = 256, 32  # as in common.cuh
WARP = 32
BLOCKS_PER_MULTIPROCESSOR = 16

# A signature has one format of the struct module for each parameter.
DIVISOR, AXIS, WINDOWS = "3q", "10q", f"{4 + 10 * MAX_AXES}q"
_COLUMNS, _DEPTHWISE = (
    ("windows.cuh", "columns.cu"),
    ("windows.cuh", "depthwise.cuh", "depthwise.cu"),
)
_POOLING, _INDEXING = ("windows.cuh", "pooling.cu"), ("indexing.cu",)
DECLARED = {
    "im2col": (_COLUMNS, f"q P P {AXIS} {AXIS}"),
    "col2im": (_COLUMNS, f"q P P {AXIS} {AXIS}"),
    "im2col_nd": (_COLUMNS, f"q P P {WINDOWS}"),
    "col2im_nd": (_COLUMNS, f"q P P {WINDOWS}"),
    "depthwise_forward": (_DEPTHWISE, f"q P P P 2q {AXIS} {AXIS}"),
    "depthwise_backward_data": (_DEPTHWISE, f"q P P P 2q {AXIS} {AXIS}"),
    "depthwise_backward_weights": (_DEPTHWISE, f"q P P P 2q {AXIS} {AXIS} q"),
    "pool": (_POOLING, f"q P P P q {AXIS} {AXIS}"),
    "unpool": (_POOLING, f"q P P P q {AXIS} {AXIS}"),
    "take_rows": (_INDEXING, "q P P P 8q"),
    "return_rows": (_INDEXING, f"q P P P 8q {DIVISOR} q"),
    "pool_boxes": (_INDEXING, "q P P P P P P 8q"),
    "unpool_boxes": (_INDEXING, "q P P P P P P 8q"),
    "convert": (_INDEXING, "q P P"),
    "report": (_INDEXING, "P P d"),
    "moments": (("normalize.cu",), "5q P P P P P P d"),
    "gradient_sums": (("normalize.cu",), "5q P P P P P P P P P"),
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
def declared(name: str, dtype: DType) -> Kernel:
    files, signature = DECLARED[name]
    return Kernel(name, assemble(dtype, files), signature)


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


def over(gpu: Gpu, kernel: Kernel, count: int, *arguments: Argument) -> Launch:
    """A thread for each of `count` items, which is the kernel's first parameter and is not 0."""
    threads = threads_for(count)
    return Launch(gpu, kernel, [count, *arguments], -(-count // threads), threads)
