"""Convolution without cuDNN: im2col and cuBLAS."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cuda import windows
from pycaffe_lite.backend.cuda.cublas import Cublas, Matrices
from pycaffe_lite.backend.cuda.device import Buffer, Gpu
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.ops import Direction

COLUMN_BYTES = 2**28  # several images share a column buffer of up to this size


class Im2colGemm:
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
        move = windows.columns(self.gpu, op.image.dtype, op.windows, planes, addresses, to_image)
        products = self._products(workspace.address, output, images)
        return [*products, move] if to_image else [move, *products]

    def _products(self, columns: int, output: int, images: int) -> Iterator[Call]:
        """One product for each image and group. A batch runs along one, and a loop the other."""
        op, (m, n, k) = self.op, (self.filters, self.positions, self.depth)
        over_images = images > op.groups and op.direction is not Direction.BACKWARD_WEIGHTS
        batch, calls = (images, op.groups) if over_images else (op.groups, images)

        def matrices(address: int, rows: int, width: int, call: int, per_image: bool) -> Matrices:
            by_group = rows * width
            by_image = op.groups * by_group if per_image else 0
            inner, outer = (by_image, by_group) if over_images else (by_group, by_image)
            return Matrices(address + call * outer * op.image.dtype.itemsize, width, inner)

        for call in range(calls):
            w = matrices(self.gpu.address_of(op.weights), m, k, call, per_image=False)
            x, y = matrices(columns, k, n, call, True), matrices(output, m, n, call, True)
            operands = {
                Direction.FORWARD: ((m, n, k), w, x, y, False),
                Direction.BACKWARD_DATA: ((k, n, m), w._replace(transposed=True), y, x, False),
                Direction.BACKWARD_WEIGHTS: ((m, k, n), y, x._replace(transposed=True), w, True),
            }
            yield self.blas.gemm(op.image.dtype, *operands[op.direction], batch)
