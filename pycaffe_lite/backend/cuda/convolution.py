"""Convolution without cuDNN: im2col and cuBLAS, or a direct kernel when it is depthwise."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cuda import kernels, sweep, windows
from pycaffe_lite.backend.cuda.cublas import Cublas, Matrices
from pycaffe_lite.backend.cuda.device import Buffer, Gpu
from pycaffe_lite.backend.cuda.own_ops import Finished
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.ops import Direction

COLUMN_BYTES = 2**28  # several images share a column buffer of up to this size


def is_depthwise(op: ops.Convolve) -> bool:
    return op.groups == op.image.shape[1] > 1 and len(op.windows.image) == 2


def bind(gpu: Gpu, blas: Cublas, op: ops.Convolve) -> list[Call]:
    """The convolution without its bias."""
    if is_depthwise(op):
        return [_depthwise(gpu, op)]
    return [_ThroughColumns(gpu, blas, op)]


def _depthwise(gpu: Gpu, op: ops.Convolve) -> Call:
    kernel = kernels.declared(f"depthwise_{op.direction.name.lower()}", op.image.dtype)
    filters = op.output.shape[1]
    arrays = map(gpu.address_of, (op.image, op.weights, op.output))
    arguments: list[kernels.Argument] = [*arrays, (filters, filters // op.groups)]
    arguments += windows.packed_axes(op.windows)
    if op.direction is not Direction.BACKWARD_WEIGHTS:
        return kernels.over(gpu, kernel, op.result.size, *arguments)
    terms, count = op.output.size // filters, op.weights.size
    threads = kernels.threads_for(terms // 8)
    return kernels.Launch(gpu, kernel, [count, *arguments, terms], count, threads)


def bind_finished_depthwise(gpu: Gpu, op: Finished) -> Call:
    convolve, finish = op.convolve, sweep.Sweep(op.finish)
    filters = convolve.output.shape[1]
    return kernels.over(
        gpu,
        sweep.formula_kernel("depthwise_finished", finish.kind),
        convolve.output.size,
        *map(gpu.address_of, (convolve.image, convolve.weights)),
        (filters, filters // convolve.groups),
        *windows.packed_axes(convolve.windows),
        list(map(gpu.address_of, finish.tensors)),
        finish.scalars,
        finish.packed(finish.loops, finish.kind.rank),
    )


class _ThroughColumns:
    def __init__(self, gpu: Gpu, blas: Cublas, op: ops.Convolve) -> None:
        self.gpu, self.blas, self.op = gpu, blas, op
        images, channels = op.image.shape[:2]
        self.filters, self.positions = op.output.shape[1] // op.groups, prod(op.windows.grid)
        self.depth = channels // op.groups * op.windows.taps
        image_bytes = op.groups * self.depth * self.positions * op.image.dtype.itemsize
        chunk, self.workspace = images, None
        if not op.windows.is_pointwise:  # else the image is its own columns
            chunk = max(min(images, COLUMN_BYTES // image_bytes), 1)
            self.workspace = gpu.workspace(chunk * image_bytes)
        chunks = [(first, min(chunk, images - first)) for first in range(0, images, chunk)]
        self.calls = [call for chunk in chunks for call in self._calls(self.workspace, *chunk)]

    def __call__(self) -> None:
        for call in self.calls:
            call()

    def _calls(self, workspace: Buffer | None, first: int, images: int) -> list[Call]:
        op, to_image = self.op, self.op.direction is Direction.BACKWARD_DATA
        image, output = self.gpu.address_of(op.image[first]), self.gpu.address_of(op.output[first])
        if workspace is None:
            return list(self._products(image, output, images))
        planes, addresses = images * op.image.shape[1], (image, workspace.address)
        move = windows.columns(
            self.gpu, op.image.dtype, op.windows, planes, addresses, to_image, op.force_nd
        )
        products = self._products(workspace.address, output, images)
        return [*products, move] if to_image else [move, *products]

    def _products(self, columns: int, output: int, images: int) -> Iterator[Call]:
        """One product for each image and group. A batch runs along one, and a loop the other."""
        op, (m, n, k) = self.op, (self.filters, self.positions, self.depth)
        over_images = images > op.groups and op.direction is not Direction.BACKWARD_WEIGHTS
        batch, calls = (images, op.groups) if over_images else (op.groups, images)

        def matrices(address: int, rows: int, pitch: int, call: int, per_image: bool) -> Matrices:
            by_group, by_image = rows * pitch, op.groups * rows * pitch * per_image
            inner, outer = (by_image, by_group) if over_images else (by_group, by_image)
            return Matrices(address + call * outer * op.image.dtype.itemsize, pitch, inner)

        for call in range(calls):
            w = matrices(self.gpu.address_of(op.weights), m, k, call, per_image=False)
            x, y = matrices(columns, k, n, call, True), matrices(output, m, n, call, True)
            operands = {
                Direction.FORWARD: ((m, n, k), w, x, y, False),
                Direction.BACKWARD_DATA: ((k, n, m), w._replace(transposed=True), y, x, False),
                Direction.BACKWARD_WEIGHTS: ((m, k, n), y, x._replace(transposed=True), w, True),
            }
            yield self.blas.gemm(op.image.dtype, *operands[op.direction], batch)
