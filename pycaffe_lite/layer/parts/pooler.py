"""The sizes and operations of one pooling, for the layers that pool."""

from __future__ import annotations

from math import inf

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir import forms, ops
from pycaffe_lite.ir.formula import Symbol, identity, log, maximum, square, where
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.ir.windows import Windows, pooling_grid
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pair
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.proto.caffe_pb2 import PoolingParameter

FLOAT32_TINY = float(np.finfo(np.float32).tiny)


class Pooler:
    """One pooling over (planes, height, width), with its scratch kept under `name` in a layer."""

    is_global = False

    def __init__(
        self,
        layer: ComputeLayer,
        name: str,
        method: int,
        image: Shape,
        kernel: Shape,
        stride: Shape,
        pad: Shape,
        rounds_up: bool = True,
    ) -> None:
        require(all(image), f"the bottom's height and width {image} are empty")
        require(
            all(kernel) and all(stride), f"kernel {kernel} and stride {stride} must be positive"
        )
        require(max(*kernel, *stride) < 2**31, "kernel and stride must be under 2**31")
        require(all(map(int.__lt__, pad, kernel)), f"pad {pad} must be under the kernel {kernel}")
        is_stochastic = method == PoolingParameter.STOCHASTIC
        require(not (is_stochastic and any(pad)), "STOCHASTIC pooling takes no pad")
        self._memory = layer._scratch  # and not the layer, which would then outlive its net
        self._dtype = layer.blobs.dtype
        self.name, self.method = name, method
        self.image, self.kernel, self.stride, self.pad = image, kernel, stride, pad
        self.rounds_up = rounds_up
        self.samples = is_stochastic and layer.phase == caffe_pb2.TRAIN
        self.grid = pooling_grid(Windows(image, kernel, pad, stride, (1, 1)), rounds_up)

    def form(self) -> forms.Pool | None:
        if self.method == PoolingParameter.STOCHASTIC:
            return None
        kernel = None if self.is_global else self.kernel
        if self.method == PoolingParameter.MAX:
            return forms.Pool("max", kernel, self.stride, self.pad, self.rounds_up)
        return forms.Pool("average", kernel, self.stride, self.pad, self.rounds_up)

    def _scratch(self, what: str, shape: Shape) -> Tensor:
        return self._memory.tensor(f"{self.name} {what}", shape, self._dtype)

    def winners(self, y: Tensor) -> Tensor:
        return self._memory.tensor(f"{self.name} winners", y.shape, np.dtype(np.int32))

    def _pool(
        self, x: Tensor, y: Tensor, winners: Tensor | None = None, to_image: bool = False
    ) -> ops.Pool:
        window = self.kernel, self.stride, self.pad
        if self.method == PoolingParameter.MAX:
            return ops.Pool("max", x, y, *window, winners, to_image)
        return ops.Pool("average", x, y, *window, None, to_image)

    def describe_forward(self, program: Program, x: Tensor, y: Tensor, keep_winners: bool) -> None:
        if self.samples:
            self._describe_sampling(program, x, y)
        elif self.method == PoolingParameter.STOCHASTIC:  # the sample's expected value
            squares, means = self._scratch("squares", x.shape), self._scratch("means", y.shape)
            program.map(squares, square, x)
            program.add(self._pool(squares, y))
            program.add(self._pool(x, means))
            program.map(y, lambda y, mean, tiny: y / (mean + tiny), y, means, FLOAT32_TINY)
        else:
            program.add(self._pool(x, y, self.winners(y) if keep_winners else None))

    def describe_mask(self, program: Program, mask: Tensor) -> None:
        program.add(ops.Convert(mask, self.winners(mask)))

    def describe_backward(self, program: Program, x: Pair, dy: Tensor) -> None:
        if self.samples:
            self._describe_sampling_backward(program, x.diff, dy)
        elif self.method == PoolingParameter.STOCHASTIC:
            self._describe_expectation_backward(program, x, dy)
        else:
            program.add(self._pool(x.diff, dy, self.winners(dy), to_image=True))

    def _columns(self, planes: int, to_image: bool) -> ops.Columns:
        """im2col of the image, extended with zeros so that every window is whole."""
        sizes = zip(self.image, self.grid, self.stride, self.kernel, strict=True)
        extended = tuple(max(size, (n - 1) * stride + k) for size, n, stride, k in sizes)
        windows = Windows(extended, self.kernel, (0, 0), self.stride, (1, 1))
        columns = self._scratch("columns", (planes, windows.taps, *self.grid))
        return ops.Columns(
            self._scratch("extended", (planes, *extended)), columns, windows, to_image
        )

    def _describe_sampling(self, program: Program, x: Tensor, y: Tensor) -> None:
        """The largest of x / (an exponential draw) picks each x in proportion to its size."""
        op, y = self._columns(x.shape[0], to_image=False), y[:, None]
        keys, chosen = self._scratch("keys", op.columns.shape), self._scratch("chosen", y.shape)
        tap = Tensor.counting(op.windows.taps, self._dtype)[:, None, None]
        program.copy(op.image, 0.0)
        program.copy(op.image[:, : self.image[0], : self.image[1]], x)
        program.add(op)
        program.add(ops.Noise(keys))
        program.map(keys, lambda x, draw: x / -log(maximum(draw, 2.0**-25)), op.columns, keys)
        program.max(y, identity, keys)
        program.max(chosen, lambda key, best, tap: where(key == best, -tap, -inf), keys, y, tap)
        program.sum(y, lambda x, tap, chosen: where(-tap == chosen, x, 0), op.columns, tap, chosen)

    def _describe_sampling_backward(self, program: Program, dx: Tensor, dy: Tensor) -> None:
        op, dy = self._columns(dx.shape[0], to_image=True), dy[:, None]
        tap, chosen = (
            Tensor.counting(op.windows.taps, self._dtype)[:, None, None],
            self._scratch("chosen", dy.shape),
        )
        program.map(
            op.columns, lambda dy, tap, chosen: where(-tap == chosen, dy, 0), dy, tap, chosen
        )
        program.add(op)
        program.copy(dx, op.image[:, : self.image[0], : self.image[1]])

    def _describe_expectation_backward(self, program: Program, x: Pair, dy: Tensor) -> None:
        """y = mean(x * x) / mean(x), so dx = 2 x spread(dy / mean) - spread(y dy / mean)."""
        spread, means = self._scratch("squares", x.data.shape), self._scratch("means", dy.shape)
        share, weighted = self._scratch("share", dy.shape), self._scratch("weighted", dy.shape)

        def shares(
            dy: Symbol, mean_square: Symbol, mean: Symbol, tiny: Symbol
        ) -> tuple[Symbol, Symbol]:
            share = where(mean == 0, 0, dy / (mean + tiny))
            return share, share * (mean_square / (mean + tiny))

        program.map(spread, square, x.data)
        program.add(self._pool(spread, weighted))
        program.map((share, weighted), shares, dy, weighted, means, FLOAT32_TINY)
        program.add(self._pool(spread, share, to_image=True))
        program.add(self._pool(x.diff, weighted, to_image=True))
        program.map(x.diff, lambda x, a, b: 2 * x * a - b, x.data, spread, x.diff)


def image_size(shape: Shape) -> Shape:
    require(len(shape) == 4, f"the bottom needs the axes (N, C, H, W), and has the shape {shape}")
    return shape[2:]
