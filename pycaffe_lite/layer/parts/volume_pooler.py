"""Pooling over one axis, or over three and more, as a series of poolings over two."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from pycaffe_lite.errors import require
from pycaffe_lite.ir import forms, ops
from pycaffe_lite.ir.formula import floor
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.ir.windows import pooling_grid
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pair
from pycaffe_lite.layer.parts.pooler import Pooler
from pycaffe_lite.proto.caffe_pb2 import PoolingParameter


class _Stage(NamedTuple):
    pooler: Pooler
    planes: int

    def views(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return x.reshape(self.planes, *self.pooler.image), y.reshape(self.planes, *self.pooler.grid)


class VolumePooler:
    """The last two axes go first, and then each earlier one. Caffe's maxima and divisors are
    products of one for each axis, so nothing changes by that."""

    def __init__(
        self, layer: ComputeLayer, planes: int, form: forms.Pool, image: Shape, grid: Shape = ()
    ) -> None:
        """`grid` is the count of windows, where it is not Caffe's."""
        self._memory = layer._scratch
        self._dtype = layer.blobs.dtype
        windows = form.windows(image)
        require(all(windows.kernel) and all(windows.stride), "kernel and stride must be positive")
        self.grid = grid or pooling_grid(windows, form.rounds_up)
        method = PoolingParameter.MAX if form.method == "max" else PoolingParameter.AVE
        settings = windows.kernel, windows.stride, windows.pad
        self._stages: list[_Stage] = []

        def add(earlier: int, size: Shape, grid: Shape, *window: Shape) -> None:
            kernel, stride, pad = window
            name = f"stage {len(self._stages)}"
            pooler = Pooler(layer, name, method, size, kernel, stride, pad, form.rounds_up)
            pooler.grid = grid
            self._stages.append(_Stage(pooler, planes * prod(image[:earlier])))

        last = len(image) - 1
        if last:
            add(last - 1, image[-2:], self.grid[-2:], *(each[-2:] for each in settings))
        for axis in reversed(range(last - 1 if last else 1)):
            rest = prod(self.grid[axis + 1 :])
            window = ((each[axis], other) for each, other in zip(settings, (1, 1, 0), strict=True))
            add(axis, (image[axis], rest), (self.grid[axis], rest), *window)

    def _scratch(self, what: str, stage: _Stage) -> Tensor:
        shape = stage.planes, *stage.pooler.grid
        return self._memory.tensor(f"{stage.pooler.name} {what}", shape, self._dtype)

    def _chain(self, x: Tensor, y: Tensor) -> Iterator[tuple[Pooler, Tensor, Tensor]]:
        between = [self._scratch("result", stage) for stage in self._stages[:-1]]
        for stage, ends in zip(self._stages, itertools.pairwise([x, *between, y]), strict=True):
            yield stage.pooler, *stage.views(*ends)

    def describe_forward(self, program: Program, x: Tensor, y: Tensor, keep_winners: bool) -> None:
        for pooler, source, result in self._chain(x, y):
            pooler.describe_forward(program, source, result, keep_winners)

    def describe_backward(self, program: Program, x: Pair, dy: Tensor) -> None:
        for pooler, dx, dresult in reversed(list(self._chain(x.diff, dy))):
            pooler.describe_backward(program, Pair(dx, dx), dresult)

    def describe_mask(self, program: Program, mask: Tensor) -> None:
        """Each stage's winners pick among the places that the stage before has found."""
        places = None
        span = 1
        for stage in self._stages:
            found = self._scratch("places", stage)
            program.add(ops.Convert(found, stage.pooler.winners(found)))
            length, rest = stage.pooler.image
            if places is not None:
                inner = self._scratch("inner places", stage)
                table = places.reshape(stage.planes, length * rest, 1)
                program.add(ops.Gather(table, found.grouped(1), inner.grouped(1, 3)))
                program.map(
                    found, lambda at, i, n, s: floor(at / n) * s + i, found, inner, rest, span
                )
            span *= length if places is not None else length * rest
            places = found
        assert places is not None
        program.copy(mask, places.reshape(*mask.shape))
