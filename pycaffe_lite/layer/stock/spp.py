"""SPP: a pyramid of poolings."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from pycaffe_lite.errors import require
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pair, Pairs, Shapes, Tensors
from pycaffe_lite.layer.parts.pooler import Pooler, image_size
from pycaffe_lite.layer.registry import register_layer


@register_layer("SPP")
class SPP(ComputeLayer):
    """Pools into 1 x 1, 2 x 2, 4 x 4, ... bins, and lays the results side by side."""

    blocks = ("spp_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        param, image = self.layer_param.spp_param, image_size(bottom[0])
        require(1 <= param.pyramid_height <= 16, "pyramid_height must be from 1 to 16")
        self.poolers = []
        for bins in (2**level for level in range(param.pyramid_height)):
            kernel = tuple(-(-size // bins) for size in image)
            pad = tuple((k * bins - size + 1) // 2 for k, size in zip(kernel, image, strict=True))
            require(
                all(map(int.__lt__, pad, kernel)), f"{image} is too small for {bins} x {bins} bins"
            )
            self.poolers.append(
                Pooler(self, f"{bins} bins", param.pool, image, kernel, kernel, pad)
            )
        batch, channels = bottom[0][:2]
        if param.pyramid_height == 1:
            return [(batch, channels, 1, 1)]
        return [(batch, channels * sum(prod(pooler.grid) for pooler in self.poolers))]

    def _levels(self, x: Tensor, y: Tensor) -> Iterator[tuple[Pooler, Tensor, Tensor]]:
        """Each pooler, dense scratch for its result, and that result's columns of the top."""
        start, (batch, channels) = 0, x.shape[:2]
        for pooler in self.poolers:
            stop = start + channels * prod(pooler.grid)
            level = self.scratch(pooler.name, (batch * channels, *pooler.grid))
            yield pooler, level, y.grouped(1)[:, start:stop]
            start = stop

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        for pooler, level, columns in self._levels(bottom[0], top[0]):
            pooler.describe_forward(program, bottom[0].grouped(2, 3), level, self.expects_backward)
            program.copy(columns, level.reshape(*columns.shape))

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x = bottom[0].grouped(2, 3)
        part = self.scratch("part", x.data.shape)
        program.copy(x.diff, 0.0)
        for pooler, level, columns in self._levels(bottom[0].data, top[0].diff):
            program.copy(level.reshape(*columns.shape), columns)
            pooler.describe_backward(program, Pair(x.data, part), level)
            program.map(x.diff, lambda total, part: total + part, x.diff, part)
