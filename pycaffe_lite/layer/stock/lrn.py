"""LRN: y = x / (k + alpha * the mean of x * x over a window) ** beta."""

from __future__ import annotations

from pycaffe_lite.errors import require
from pycaffe_lite.ir import coordinates, forms, ops
from pycaffe_lite.ir.formula import Symbol, sqrt, square
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.registry import register_layer


def _decay(mean: Symbol, k: Symbol, alpha: Symbol, beta: Symbol) -> Symbol:
    return (k + alpha * mean) ** -beta


def _decay_by_roots(mean: Symbol, k: Symbol, alpha: Symbol, beta: Symbol) -> Symbol:
    """For the usual beta of 0.75."""
    root = sqrt(k + alpha * mean)
    return 1 / (root * sqrt(root))


@register_layer("LRN")
class LRN(ComputeLayer):
    blocks = ("lrn_param",)
    works_in_place = True
    fixed_map = coordinates.KEPT

    def resolve(self, bottom: Shapes) -> Shapes:
        param, shape = self.layer_param.lrn_param, bottom[0]
        self.size = size = param.local_size
        self.across_channels = param.norm_region == param.ACROSS_CHANNELS
        require(size % 2 == 1 and size < 2**31, f"local_size must be odd, not {size}")
        if self.across_channels:
            require(len(shape) >= 2, f"the bottom needs a channel axis, and has the shape {shape}")
        else:
            require(len(shape) == 4, f"the bottom needs four axes, and has the shape {shape}")
        self.cuts = (1, 2) if self.across_channels else (2, 3)
        self.settings = param.k if self.across_channels else 1.0, param.alpha, param.beta
        self.decay = _decay_by_roots if param.beta == 0.75 else _decay
        return bottom

    def form(self) -> forms.Form | None:
        return forms.LocalResponse(self.size, *self.settings) if self.across_channels else None

    def _window_mean(self, source: Tensor, name: str) -> ops.Pool:
        kernel = (self.size, 1) if self.across_channels else (self.size, self.size)
        pad = tuple(size // 2 for size in kernel)
        return ops.Pool("average", source, self.scratch(name, source.shape), kernel, (1, 1), pad)

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        x, y, decay = bottom[0].grouped(*self.cuts), top[0].grouped(*self.cuts), self.decay
        mean = self._window_mean(self.scratch("work", x.shape) if x == y else y, "mean")
        program.map(mean.image, square, x)
        program.add(mean)
        program.map(y, lambda x, *terms: x * decay(*terms), x, mean.pooled, *self.settings)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x, dy, decay = bottom[0].grouped(*self.cuts), top[0].diff.grouped(*self.cuts), self.decay
        terms = self.scratch("mean", dy.shape), *self.settings
        pull = self._window_mean(self.scratch("work", dy.shape), "pull")

        def ratio(
            x: Symbol, dy: Symbol, mean: Symbol, k: Symbol, alpha: Symbol, beta: Symbol
        ) -> Symbol:
            return dy * x * decay(mean, k, alpha, beta) / (k + alpha * mean)

        def gradient(
            x: Symbol,
            dy: Symbol,
            pull: Symbol,
            mean: Symbol,
            k: Symbol,
            alpha: Symbol,
            beta: Symbol,
        ) -> Symbol:
            return dy * decay(mean, k, alpha, beta) - (2 * alpha * beta) * x * pull

        program.map(pull.image, ratio, x.data, dy, *terms)
        program.add(pull)
        program.map(x.diff, gradient, x.data, dy, pull.pooled, *terms)
