"""Correlation: compares each patch of one image with the patches around it in another."""

from __future__ import annotations

import itertools

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir.forms import require_same
from pycaffe_lite.ir.formula import Symbol, product, sign
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.builtin import exactly
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.parts.pooler import image_size
from pycaffe_lite.layer.registry import register_layer


def _gained(total: Symbol, own: Symbol, other: Symbol, dy: Symbol, share: Symbol) -> Symbol:
    return total + other * dy * share


def _gained_apart(total: Symbol, own: Symbol, other: Symbol, dy: Symbol, share: Symbol) -> Symbol:
    return total + sign(own - other) * dy * share


@register_layer("Correlation")
class Correlation(ComputeLayer):
    """A channel for each displacement: the patches' mean product, or their mean distance."""

    blocks = ("correlation_param",)
    bottoms = exactly(2)

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.correlation_param
        require_same(bottom)
        require(param.kernel_size % 2, "kernel_size is missing or even")
        require(param.HasField("max_displacement"), "max_displacement is missing")
        require(param.stride_1 and param.stride_2, "the strides must be positive")
        padded = [side + 2 * param.pad for side in image_size(bottom[0])]
        room = [side - 2 * param.max_displacement - param.kernel_size + 1 for side in padded]
        require(min(*room, bottom[0][1]) > 0, f"the shape {bottom[0]} is too small for this")
        self.padded_shape = (*bottom[0][:2], *padded)
        self.grid = tuple(-(-side // param.stride_1) for side in room)
        reach = param.max_displacement // param.stride_2 * param.stride_2
        self.shifts = range(-reach, reach + 1, param.stride_2)
        self.subtracts = param.correlation_type == param.SUBTRACT
        self.share = 1 / (bottom[0][1] * param.kernel_size**2)
        return [(bottom[0][0], len(self.shifts) ** 2, *self.grid)]

    def _inside(self, padded: Tensor) -> Tensor:
        pad = self.layer_param.correlation_param.pad
        return padded[:, :, pad : padded.shape[2] - pad, pad : padded.shape[3] - pad]

    def _patches(self, padded: Tensor, down: int, right: int, count: int = 1) -> Tensor:
        """(N, displacements across, C, k, k, h, w)"""
        param = self.layer_param.correlation_param
        image, channel, row, _ = padded.strides
        side, step = param.kernel_size, param.stride_1
        shape = padded.shape[0], count, padded.shape[1], side, side, *self.grid
        strides = image, param.stride_2, channel, row, 1, row * step, step
        start = (param.max_displacement + down) * row + param.max_displacement + right
        return Tensor(padded.memory, shape, strides, padded.offset + start)

    def _by_shift(self, y: Tensor) -> Tensor:
        return y.reshape(y.shape[0], *[len(self.shifts)] * 2, *self.grid)

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        a, b = (self.scratch(name, self.padded_shape) for name in "ab")
        for padded, x in zip((a, b), bottom, strict=True):
            program.copy(padded, 0.0)
            program.copy(self._inside(padded), x)
        y = self._by_shift(top[0])
        sums = self.scratch("sums", y[:, 0].shape)
        term = (lambda a, b: abs(a - b)) if self.subtracts else product
        for index, down in enumerate(self.shifts):
            others = self._patches(b, down, self.shifts[0], len(self.shifts))
            program.sum(sums[:, :, None, None, None], term, self._patches(a, 0, 0), others)
            program.map(y[:, index], product, sums, self.share)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        """Patches overlap, so each displacement and tap is a pass of its own."""
        images = [self.scratch(name, self.padded_shape) for name in "ab"]
        total, dy = self.scratch("diff", self.padded_shape), self._by_shift(top[0].diff)
        taps = list(np.ndindex(*[self.layer_param.correlation_param.kernel_size] * 2))
        gained = _gained_apart if self.subtracts else _gained
        for which in (index for index, x in enumerate(bottom) if x.wanted):
            program.copy(total, 0.0)
            for (i, down), (j, right) in itertools.product(enumerate(self.shifts), repeat=2):
                shifts = (0, 0), (down, right)
                parts = (
                    self._patches(total, *shifts[which]),
                    self._patches(images[which], *shifts[which]),
                    self._patches(images[1 - which], *shifts[1 - which]),
                )
                for row, column in taps:
                    terms = [part[:, 0, :, row, column] for part in parts]
                    program.map(terms[0], gained, *terms, dy[:, i, j, None], self.share)
            program.copy(bottom[which].diff, self._inside(total))
