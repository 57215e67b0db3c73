"""SSD's Normalize, and the two layers that are called BN."""

from __future__ import annotations

from math import prod

from pycaffe_lite.backend import forms, ops
from pycaffe_lite.backend.formula import Symbol, identity, product, sqrt, square, trace
from pycaffe_lite.backend.program import Program
from pycaffe_lite.blob import Blob
from pycaffe_lite.errors import require
from pycaffe_lite.layer.compute import ComputeLayer, Pair, Pairs, Shapes, Tensors, constant
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.normalization import Standardizer, gain_of
from pycaffe_lite.proto import caffe_pb2

TWO_BLOB_FIELDS = {"scale_filler", "shift_filler", "bn_mode"}
TWO_BLOB_EPS = 1e-9


@register_layer("Normalize")
class Normalize(ComputeLayer):
    """scale * x / sqrt(sum(x * x) + eps), over a sample or over its channels."""

    blocks = ("norm_param",)
    works_in_place = True

    def resolve(self, bottom: Shapes) -> Shapes:
        param, shape = self.layer_param.norm_param, bottom[0]
        require(len(shape) >= 2, f"the bottom needs a channel axis, and has the shape {shape}")
        filler = param.scale_filler if param.HasField("scale_filler") else constant(1)
        self.expect_weights((() if param.channel_shared else shape[1:2], filler))
        self.stat_shape = shape[0], 1, 1 if param.across_spatial else prod(shape[2:])
        return bottom

    @property
    def scale(self) -> Pair:
        return self.weights[0].reshape(self.weights[0].data.size, 1)

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        x, gain = bottom[0].grouped(1, 2), self.scratch("gain", self.stat_shape)
        program.sum(gain, square, x)
        program.map(
            gain, lambda total, eps: 1 / sqrt(total + eps), gain, self.layer_param.norm_param.eps
        )
        program.map(top[0].grouped(1, 2), _product_of_three, x, gain, self.scale.data)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x, dy, scale = bottom[0].grouped(1, 2), top[0].diff.grouped(1, 2), self.scale
        gain, along_x = (
            self.scratch("gain", self.stat_shape),
            self.scratch("along x", self.stat_shape),
        )
        if scale.wanted:
            program.sum(scale.diff, _product_of_three, x.data, dy, gain, accumulate=True)
        if x.wanted:
            program.sum(along_x, _product_of_three, x.data, dy, scale.data)
            program.map(
                x.diff,
                lambda x, dy, scale, gain, along_x: (
                    gain * (dy * scale - x * gain * (gain * along_x))
                ),
                *(x.data, dy, scale.data, gain, along_x),
            )


def _product_of_three(a: Symbol, b: Symbol, c: Symbol) -> Symbol:
    return a * b * c


def _moving_average(old: Symbol, new: Symbol, keep: Symbol) -> Symbol:
    return keep * old + (1 - keep) * new


def _from_running_moments(mean: Symbol, variance: Symbol, eps: Symbol) -> tuple[Symbol, Symbol]:
    return mean, gain_of(variance, eps)


def _scaled_and_shifted(
    x: Symbol, mean: Symbol, gain: Symbol, scale: Symbol, shift: Symbol
) -> Symbol:
    return (x - mean) * (gain * scale) + shift


@register_layer("BN")
class BN(Standardizer):
    """Batch normalisation with its own scale and shift.

    SegNet's has those two blobs. PSPNet's adds the running mean and variance.
    """

    blocks = ("bn_param",)
    statistics = (2, 3)

    @property
    def _given_fields(self) -> set[str]:
        return {field.name for field, _ in self.layer_param.bn_param.ListFields()} - {"engine"}

    def optional_blobs(self, stored: int) -> list[Blob]:
        is_open = stored == 4 and len(self.blobs) == 2 and not self._given_fields
        return [Blob(blob.shape, dtype=blob.dtype) for blob in self.blobs] * is_open

    def resolve(self, bottom: Shapes) -> Shapes:
        param, shape, given = self.layer_param.bn_param, bottom[0], self._given_fields
        require(len(shape) >= 2, f"the bottom needs a channel axis, and has the shape {shape}")
        four = given - TWO_BLOB_FIELDS
        require(not four or four == given, f"{sorted(given)} mixes the settings of two kinds of BN")
        self.keeps_statistics = bool(four) or max(len(self.blobs), len(self.layer_param.param)) > 2
        self.stat_shape, self.eps = (
            (shape[1], 1),
            param.eps if self.keeps_statistics else TWO_BLOB_EPS,
        )
        if self.keeps_statistics:
            self.uses_batch = self.has_memory = self.phase == caffe_pb2.TRAIN and not param.frozen
            scale = param.slope_filler if "slope_filler" in given else constant(1)
            fillers = [scale, param.bias_filler, constant(0), constant(1)]
        else:
            self.uses_batch = param.bn_mode == param.LEARN
            fillers = [
                param.scale_filler if "scale_filler" in given else constant(1),
                param.shift_filler,
            ]
        self.expect_weights(*(((1, shape[1], 1, 1), filler) for filler in fillers))
        return bottom

    def form(self) -> forms.Standardization:
        scale, shift, *running = (pair.data.reshape(*self.stat_shape) for pair in self.weights)
        mean, variance, gain = map(self.stat, ("mean", "variance", "gain"))
        stored = None
        updates = Program()
        if self.uses_batch:
            keep = self.layer_param.bn_param.momentum
            for total, moment in zip(running, (mean, variance), strict=False):
                updates.map(total, _moving_average, total, moment, keep)
        elif running:
            stored = ops.Map((mean, gain), trace(_from_running_moments, 3), (*running, self.eps))
        else:
            stored = ops.Map((mean, gain), trace(lambda mean, gain: (mean, gain), 2), (0.0, 1.0))
        return forms.Standardization(
            mean, variance, gain, self.eps, stored, updates.ops, scale, shift
        )

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        form = self.form()
        x, y = bottom[0].grouped(1, 2), top[0].grouped(1, 2)
        if form.stored:
            program.add(form.stored)
        elif x.size:
            self.describe_moments(program, x)
            program.map(form.gain, gain_of, form.variance, self.eps)
            program.ops += form.updates
        program.map(y, _scaled_and_shifted, x, form.mean, form.gain, form.scale, form.shift)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x, dy = bottom[0].grouped(1, 2), top[0].diff.grouped(1, 2)
        scale, shift = (pair.reshape(*self.stat_shape) for pair in self.weights[:2])
        standard = self.scratch("standard", dy.shape)
        self.describe_standardizing(program, x.data, standard)
        if scale.wanted:
            program.sum(scale.diff, product, dy, standard, accumulate=True)
        if shift.wanted:
            program.sum(shift.diff, identity, dy, accumulate=True)
        if x.wanted and self.uses_batch:
            program.map(x.diff, product, dy, scale.data)
            self.describe_batch_gradient(program, x.diff, standard, x.diff)
        elif x.wanted:
            program.map(x.diff, _product_of_three, dy, scale.data, self.stat("gain"))
