"""Batch normalisation with its own scale and shift: two layers called BN, and NVIDIA's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir import forms, ops
from pycaffe_lite.ir.formula import Symbol, identity, product, trace, where
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import Stored, between
from pycaffe_lite.layer.bases.compute import Pair, Pairs, Shapes, Tensors, WeightSpec
from pycaffe_lite.layer.bases.counting import CountingLayer
from pycaffe_lite.layer.forks.namesakes import has_five_blobs
from pycaffe_lite.layer.forks.normalization import product_of_three
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.normalization import Standardizer, gain_of, settings_for_five_blobs
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.proto.arrays import StoredBlob
from pycaffe_lite.proto.caffe_pb2 import LayerParameter

TWO_BLOB_FIELDS = {"scale_filler", "shift_filler", "bn_mode"}
TWO_BLOB_EPS = 1e-9
LEAST_NVIDIA_EPS = 1e-5
PASSES_THAT_COPY = 2
NEW_ORDER = "mean", "variance", "unused", "scale", "shift"
OLD_ORDER = "scale", "shift", "mean", "variance", "unused"


def moving_average(old: Symbol, new: Symbol, keep: Symbol) -> Symbol:
    return keep * old + (1 - keep) * new


def _from_running_moments(mean: Symbol, variance: Symbol, eps: Symbol) -> tuple[Symbol, Symbol]:
    return mean, gain_of(variance, eps)


def _scaled_and_shifted(
    x: Symbol, mean: Symbol, gain: Symbol, scale: Symbol, shift: Symbol
) -> Symbol:
    return (x - mean) * (gain * scale) + shift


class ScalingStandardizer(Standardizer):
    """`resolve` gives each blob its role, out of NEW_ORDER's."""

    roles: Sequence[str]
    eps: float
    uses_batch: bool

    def describe_updates(self, program: Program) -> None:
        """Add the batch's moments to the running ones."""

    def role(self, name: str) -> Pair:
        return self.weights[self.roles.index(name)].reshape(*self.stat_shape)

    def standardization(self) -> forms.BatchNorm:
        mean, variance, gain = map(self.stat, ("mean", "variance", "gain"))
        stored = None
        updates = Program()
        if self.uses_batch:
            self.describe_updates(updates)
        elif "mean" in self.roles:
            running = self.role("mean").data, self.role("variance").data
            stored = ops.Map((mean, gain), trace(_from_running_moments, 3), (*running, self.eps))
        else:
            stored = ops.Map((mean, gain), trace(lambda mean, gain: (mean, gain), 2), (0.0, 1.0))
        affine = [self.role(name).data for name in ("scale", "shift") if name in self.roles]
        return forms.BatchNorm(mean, variance, gain, self.eps, stored, updates.ops, *affine)

    def form(self) -> forms.Form | None:
        return self.standardization() if self.top_count == 1 else None

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        form = self.standardization()
        x, y = bottom[0].grouped(1, 2), top[0].grouped(1, 2)
        if form.stored:
            program.add(form.stored)
        elif x.size:
            self.describe_moments(program, x)
            program.map(form.gain, gain_of, form.variance, self.eps)
            program.ops += form.updates
        program.map(y, _scaled_and_shifted, x, form.mean, form.gain, form.scale, form.shift)
        for shown, moment in zip(top[1:], (form.mean, form.variance), strict=False):
            program.copy(shown.reshape(*self.stat_shape), moment if self.uses_batch else 0.0)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x, dy = bottom[0].grouped(1, 2), top[0].diff.grouped(1, 2)
        standard = self.scratch("standard", dy.shape)
        self.describe_standardizing(program, x.data, standard)
        factor: Tensor | float = 1.0
        if "scale" in self.roles:
            scale, shift = self.role("scale"), self.role("shift")
            factor = scale.data
            if scale.wanted:
                program.sum(scale.diff, product, dy, standard, accumulate=True)
            if shift.wanted:
                program.sum(shift.diff, identity, dy, accumulate=True)
        if x.wanted and self.uses_batch:
            program.map(x.diff, product, dy, factor)
            self.describe_batch_gradient(program, x.diff, standard, x.diff)
        elif x.wanted:
            program.map(x.diff, product_of_three, dy, factor, self.stat("gain"))


def _channels(shape: Shape) -> int:
    require(len(shape) >= 2, f"the bottom needs a channel axis, and has the shape {shape}")
    return shape[1]


@register_layer("BN")
class BN(ScalingStandardizer):
    """SegNet's has a scale and a shift, and may show the batch's mean and variance as two more
    tops. PSPNet's adds the running mean and variance as blobs."""

    blocks = ("bn_param",)
    tops = between(1, 3)

    @property
    def _given_fields(self) -> set[str]:
        return {field.name for field, _ in self.layer_param.bn_param.ListFields()} - {"engine"}

    def adapt(self, stored: Stored) -> Stored | LayerParameter:
        if len(stored) == 4 and len(self.blobs) == 2 and not self._given_fields:
            return LayerParameter(bn_param=caffe_pb2.BNParameter(frozen=False))
        return {index: blob.seen_as(self.blobs[0].shape) for index, blob in stored.items()}

    def role(self, name: str) -> Pair:
        """A frozen layer's blobs get no gradient, even under force_backward."""
        pair = super().role(name)
        return pair._replace(wanted=False) if self.layer_param.bn_param.frozen else pair

    def resolve(self, bottom: Shapes) -> Shapes:
        param, channels, given = self.layer_param.bn_param, _channels(bottom[0]), self._given_fields
        four = given - TWO_BLOB_FIELDS
        require(not four or four == given, f"{sorted(given)} mixes the settings of two kinds of BN")
        keeps_statistics = bool(four) or max(len(self.blobs), len(self.layer_param.param)) > 2
        self.stat_shape = channels, 1
        self.eps = param.eps if keeps_statistics else TWO_BLOB_EPS
        if keeps_statistics:
            self.uses_batch = self.has_memory = self.phase == caffe_pb2.TRAIN and not param.frozen
            scale = param.slope_filler if "slope_filler" in given else 1
            fillers = [scale, param.bias_filler, 0, 1 if param.frozen else 0]
            self.statistics = (0, 1, 2, 3) if param.frozen else (2, 3)
        else:
            self.uses_batch = param.bn_mode == param.LEARN
            scale = param.scale_filler if "scale_filler" in given else 1
            fillers = [scale, param.shift_filler]
        self.roles = OLD_ORDER[: len(fillers)]
        each = 1, channels, 1, 1
        self.expect_weights(*((each, filler) for filler in fillers))
        return [bottom[0], each, each]

    def describe_updates(self, program: Program) -> None:
        for name in self.roles[2:]:
            total = self.role(name).data
            keep = self.layer_param.bn_param.momentum
            program.map(total, moving_average, total, self.stat(name), keep)


class NvidiaBatchNorm(CountingLayer, ScalingStandardizer):
    """The statistics are stored as they are, and the phase alone says whether they are used."""

    def __init__(self, layer_param: LayerParameter | None = None) -> None:
        super().__init__(layer_param)
        self._assign_roles()

    def _assign_roles(self) -> None:
        message = self.layer_param
        rates = [spec.lr_mult for spec in message.param]
        is_old = not message.batch_norm_param.scale_bias
        if rates and message.fork != "nvidia-0.15":
            is_old = any(rates[:2]) or (is_old and not any(rates))
        self.roles = NEW_ORDER[:3]
        if has_five_blobs(message):
            self.roles = OLD_ORDER if is_old else NEW_ORDER
        self.statistics = tuple(map(self.roles.index, NEW_ORDER[:3]))

    def adapt(self, stored: Stored) -> Stored | LayerParameter:
        """Either order loads. Xilinx's files may lack the unused blob."""
        if len(self.roles) == 3 and (settings := settings_for_five_blobs(stored)):
            return settings
        if len(self.roles) == 3 and 2 in stored and not np.isin(stored[2].data, (0, 1)).all():
            return LayerParameter(fork="none")  # only Caffe's counts in that blob
        if len(stored) == 4:
            stored = stored | {4: StoredBlob((1,), np.ones(1))}
        if len(self.roles) == 5 and stored.keys() == set(range(5)):
            sizes = stored[2].data.size, stored[4].data.size
            order = self.roles if sizes[0] == sizes[1] else _order_of(stored)
            stored = {index: stored[order.index(name)] for index, name in enumerate(self.roles)}
        return self.reshaped(stored)

    def resolve(self, bottom: Shapes) -> Shapes:
        self._assign_roles()
        param, channels = self.layer_param.batch_norm_param, _channels(bottom[0])
        self.stat_shape = channels, 1
        self.eps = param.eps if self.roles == OLD_ORDER else max(param.eps, LEAST_NVIDIA_EPS)
        self.uses_batch = self.has_memory = self.phase == caffe_pb2.TRAIN
        specs: dict[str, WeightSpec] = {
            "mean": ((channels,), 0),
            "variance": ((channels,), 0),
            "unused": ((1,), 1),
            "scale": ((channels,), param.scale_filler),
            "shift": ((channels,), param.bias_filler),
        }
        if not param.HasField("scale_filler"):
            specs["scale"] = (channels,), 1
        self.expect_weights(*(specs[name] for name in self.roles))
        return bottom

    def describe_updates(self, program: Program) -> None:
        def updated(old: Symbol, new: Symbol, more: Symbol, keep: Symbol, passes: Symbol) -> Symbol:
            return where(
                passes < PASSES_THAT_COPY, new + more, moving_average(old, new + more, keep)
            )

        keep = self.layer_param.batch_norm_param.moving_average_fraction
        for name, more in ("mean", 0.0), ("variance", self.eps):
            total = self.role(name).data
            program.map(total, updated, total, self.stat(name), more, keep, self.passes)
        self.describe_count(program)


def _order_of(stored: Stored) -> Sequence[str]:
    return OLD_ORDER if stored[4].data.size == 1 else NEW_ORDER
