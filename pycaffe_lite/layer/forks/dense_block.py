"""DenseBlock: a whole block of DenseNet as one layer, as caffe_ocr's GPU code has it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from pycaffe_lite.errors import require
from pycaffe_lite.ir import coordinates, ops
from pycaffe_lite.ir.formula import Symbol, identity, maximum, plus, product, square
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.ir.windows import Windows
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pair, Pairs, Shapes, Tensors, WeightSpec
from pycaffe_lite.layer.forks.batch_norm import moving_average
from pycaffe_lite.layer.parts.pooler import image_size
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.normalization import gain_of
from pycaffe_lite.proto import caffe_pb2

EPS = 1e-5
BLOBS_PER_UNIT = 5  # kernel, scale, shift, mean, variance
BOTTLENECK = 4
MAX_STEPS = 1000


class _Unit(NamedTuple):
    """Batch normalisation, a ReLU and a convolution."""

    name: str
    kernel: Pair
    scale: Pair
    shift: Pair
    mean: Tensor
    variance: Tensor


def _activated(x: Symbol, mean: Symbol, gain: Symbol, scale: Symbol, shift: Symbol) -> Symbol:
    return maximum((x - mean) * gain * scale + shift, 0)


def _kept(x: Symbol, draw: Symbol, ratio: Symbol) -> Symbol:
    return x * (draw >= ratio) / (1 - ratio)


@register_layer("DenseBlock")
class DenseBlock(ComputeLayer):
    """Each step reads all channels so far, and appends its own. Kernels are turned by 180 degrees.

    The blobs come in runs, with one for each step; then a counter, which has no effect.
    """

    blocks = ("denseblock_param",)
    fixed_map = coordinates.KEPT

    def resolve(self, bottom: Shapes) -> Shapes:
        param, shape = self.layer_param.denseblock_param, bottom[0]
        steps, growth = param.numTransition, param.growthRate
        require(all(image_size(shape)) and shape[1], f"the bottom, of shape {shape}, is empty")
        require(
            0 < steps <= MAX_STEPS and growth > 0, "numTransition or growthRate is out of range"
        )
        require(0 <= param.dropout_amount < 1, "dropout_amount must be at least 0 and under 1")
        self.has_memory = self.phase == caffe_pb2.TRAIN
        self.drops = self.has_memory and param.use_dropout
        self.widths = [shape[1] + step * growth for step in range(steps + 1)]
        widths, inner = self.widths[:-1], [BOTTLENECK * growth] * steps
        specs = self._runs([(growth, n, 3, 3) for n in (inner if param.use_BC else widths)], widths)
        if param.use_BC:
            specs += self._runs([(inner[0], n, 1, 1) for n in widths], inner)
        runs = [index // steps % BLOBS_PER_UNIT for index in range(len(specs))]
        self.statistics = (*(index for index, run in enumerate(runs) if run > 2), len(specs))
        self.expect_weights(*specs, ((1,), 0))
        return [(shape[0], self.widths[-1], *shape[2:])]

    def _runs(self, kernels: Shapes, widths: Sequence[int]) -> list[WeightSpec]:
        param = self.layer_param.denseblock_param
        specs: list[WeightSpec] = [(shape, param.Filter_Filler) for shape in kernels]
        for filler in param.BN_Scaler_Filler, param.BN_Bias_Filler, 0, 1:
            specs += [((1, width, 1, 1), filler) for width in widths]
        return specs

    def _units(self, step: int) -> list[_Unit]:
        """The first run has the 3 by 3 kernels, which come last in a step."""
        own = self.weights[step : -1 : len(self.widths) - 1]
        kernels = own[::BLOBS_PER_UNIT][::-1]
        units = []
        for index, kernel in enumerate(kernels):
            scale, shift, mean, variance = own[index * BLOBS_PER_UNIT + 1 :][:4]
            units.append(_Unit(f"{step}.{index}", kernel, scale, shift, mean.data, variance.data))
        return units

    def _own(self, unit: _Unit, name: str, shape: Shape) -> Tensor:
        """Inference reuses one array for each purpose, where backward needs those of all steps."""
        owner = unit.name if self.expects_backward else unit.name[-1]
        return self.scratch(f"{name} {owner}", shape)

    def _convolve(self, direction: ops.Direction, x: Tensor, kernel: Tensor, y: Tensor) -> ops.Op:
        side = kernel.shape[2]
        windows = Windows(x.shape[2:], (side, side), (side // 2,) * 2, (1, 1), (1, 1))
        return ops.Convolve(direction, x, kernel, y, windows, 1)

    def _describe_statistics(self, program: Program, unit: _Unit, x: Tensor) -> Tensors:
        mean, gain = (self._own(unit, name, unit.mean.shape) for name in ("mean", "gain"))
        if not self.has_memory:
            program.copy(mean, unit.mean)
            program.map(gain, gain_of, unit.variance, EPS)
            return mean, gain
        count = max(x.size // mean.size, 1)
        keep = 1 - self.layer_param.denseblock_param.moving_average_fraction
        program.sum(mean, product, x, 1 / count)
        program.sum(gain, lambda x, mean, share: square(x - mean) * share, x, mean, 1 / count)
        program.map(unit.mean, moving_average, unit.mean, mean, keep)
        terms = unit.variance, gain, count / max(count - 1, 1), keep
        program.map(unit.variance, lambda old, v, k, keep: moving_average(old, v * k, keep), *terms)
        program.map(gain, gain_of, gain, EPS)
        return mean, gain

    def _describe_unit(self, program: Program, unit: _Unit, x: Tensor) -> Tensor:
        statistics = self._describe_statistics(program, unit, x)
        active = self._own(unit, "active", x.shape)
        kernel = self._own(unit, "kernel", unit.kernel.data.shape)
        y = self._own(unit, "result", (x.shape[0], kernel.shape[0], *x.shape[2:]))
        program.map(active, _activated, x, *statistics, unit.scale.data, unit.shift.data)
        program.copy(kernel, unit.kernel.data[:, :, ::-1, ::-1])
        program.add(self._convolve(ops.Direction.FORWARD, active, kernel, y))
        return y

    def _describe_dropout(self, program: Program, step: int, y: Tensor, x: Tensor) -> None:
        if self.drops:
            ratio = self.layer_param.denseblock_param.dropout_amount
            program.map(y, _kept, x, self.scratch(f"draws {step}", x.shape), ratio)
        else:
            program.copy(y, x)

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        program.copy(top[0][:, : self.widths[0]], bottom[0])
        for step, (width, wider) in enumerate(itertools.pairwise(self.widths)):
            x = top[0][:, :width]
            for unit in self._units(step):
                x = self._describe_unit(program, unit, x)
            if self.drops:
                program.add(ops.Noise(self.scratch(f"draws {step}", x.shape)))
            self._describe_dropout(program, step, top[0][:, width:wider], x)

    def _describe_unit_backward(
        self, program: Program, unit: _Unit, x: Tensor, dy: Tensor
    ) -> Tensor:
        mean, gain = (self._own(unit, name, unit.mean.shape) for name in ("mean", "gain"))
        active = self._own(unit, "active", x.shape)
        kernel = self._own(unit, "kernel", unit.kernel.data.shape)
        if unit.kernel.wanted:
            turned = self.scratch("kernel diff", kernel.shape)
            program.copy(turned, 0.0)
            program.add(self._convolve(ops.Direction.BACKWARD_WEIGHTS, active, turned, dy))
            program.map(unit.kernel.diff, plus, unit.kernel.diff, turned[:, :, ::-1, ::-1])
        dx = self.scratch(f"active diff {unit.name[-1]}", x.shape)
        total, along = (self.scratch(name, mean.shape) for name in ("total", "along"))
        program.add(self._convolve(ops.Direction.BACKWARD_DATA, dx, kernel, dy))
        program.map(dx, lambda dx, active: dx * (active > 0), dx, active)
        program.sum(total, identity, dx)
        program.sum(along, lambda dx, x, mean, gain: dx * (x - mean) * gain, dx, x, mean, gain)
        for weight, gradient in (unit.shift, total), (unit.scale, along):
            if weight.wanted:
                program.map(weight.diff, plus, weight.diff, gradient)
        share = mean.size / max(x.size, 1) * self.has_memory
        program.map(
            dx,
            lambda dx, x, mean, gain, scale, total, along, share: (
                (dx - (total + along * (x - mean) * gain) * share) * gain * scale
            ),
            *(dx, x, mean, gain, unit.scale.data, total, along, share),
        )
        return dx

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        y = top[0].data
        total = self.scratch("diff", y.shape)
        program.copy(total, top[0].diff)
        for step, (width, wider) in reversed(list(enumerate(itertools.pairwise(self.widths)))):
            dy = self.scratch("new diff", total[:, width:wider].shape)
            self._describe_dropout(program, step, dy, total[:, width:wider])
            units = self._units(step)
            for inner in units[1:]:
                shape = y.shape[0], inner.mean.size, *y.shape[2:]
                narrowed = self._own(units[0], "result", shape)
                dy = self._describe_unit_backward(program, inner, narrowed, dy)
            dx = self._describe_unit_backward(program, units[0], y[:, :width], dy)
            program.map(total[:, :width], plus, total[:, :width], dx)
        if bottom[0].wanted:
            program.copy(bottom[0].diff, total[:, : self.widths[0]])
