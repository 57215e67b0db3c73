"""Turns steps into operations for given shapes, choosing each value's layout on the way.

Where the backend has such kernels, convolutions write channels-last, and other steps keep to the
layout that they are given if they can. A value is converted once, when a step needs the other.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

from pycaffe_lite.backend import ops
from pycaffe_lite.backend.base import Backend
from pycaffe_lite.backend.memory import DType
from pycaffe_lite.backend.program import Program
from pycaffe_lite.backend.tensor import NotAView, Shape, Tensor
from pycaffe_lite.blob import checked_shape
from pycaffe_lite.errors import InvalidInputError, located
from pycaffe_lite.freeze import affine
from pycaffe_lite.freeze.steps import Affine, Described, Reshaped, Step, Value
from pycaffe_lite.layer.builtin import require_same
from pycaffe_lite.layer.compute import ComputeLayer
from pycaffe_lite.layer.stock.convolution import Convolution
from pycaffe_lite.layer.stock.inner_product import InnerProduct
from pycaffe_lite.layer.stock.lrn import LRN
from pycaffe_lite.layer.stock.pooling import Pooling
from pycaffe_lite.layer.stock.routing import Concat
from pycaffe_lite.proto.caffe_pb2 import PoolingParameter

METHODS: dict[int, Literal["max", "average"]] = {
    PoolingParameter.MAX: "max",
    PoolingParameter.AVE: "average",
}


class Lowering:
    """Afterwards `program` computes the planar tensors `outputs` from the planar `inputs`."""

    def __init__(
        self,
        steps: Sequence[Step],
        shapes: Mapping[Value, Shape],
        wanted: Sequence[Value],
        dtype: DType,
        backend: Backend,
    ) -> None:
        self.program, self.names = Program(), list[str]()  # the layer behind each operation
        self._dtype, self._backend, self._shapes = dtype, backend, dict(shapes)
        self._layers: dict[Step, ComputeLayer] = {}
        self._planar = {value: Tensor.empty(shape, dtype) for value, shape in shapes.items()}
        self._last: dict[Value, Tensor] = {}
        self._slots: dict[Value, Tensor] = {}  # set aside, and perhaps not yet written
        self.inputs = list(self._planar.values())
        for step in steps:
            with located(layer=step.name):
                self._resolve(step)
        self._homes = self._concatenation_homes(steps)
        self._feeds_packed: set[Value] = set()
        for step in reversed(steps):
            if self._is_packed(step) or not self._feeds_packed.isdisjoint(step.outputs):
                self._feeds_packed.update(step.inputs)
        for step in steps:
            with located(layer=step.name):
                self._lower(step)
            self._name_new_operations(step.name)
        self.outputs = list(map(self._as_planar, wanted))
        self._name_new_operations(steps[-1].name)

    def _name_new_operations(self, name: str) -> None:
        self.names += [name] * (len(self.program.ops) - len(self.names))

    def _resolve(self, step: Step) -> None:
        given = [self._shapes[value] for value in step.inputs]
        layer = (
            step.layer
            if isinstance(step, Described)
            else step.linear
            if isinstance(step, Affine)
            else None
        )
        results: Sequence[Shape] = given[-1:] if isinstance(step, Reshaped) else given[:1]
        if layer:
            self._layers[step] = layer = layer.with_own_scratch()
            layer.expects_backward = False
            results = [
                checked_shape((s,))
                for s in layer.resolve(given[:1] if isinstance(step, Affine) else given)
            ]
        if isinstance(step, Affine):
            require_same([results[0], *given[1:]])
            slopes = step.activation and step.activation.slopes
            channels = max(len(step.scale), len(step.shift), 1 if slopes is None else len(slopes))
            if channels > 1 and results[0][1:2] != (channels,):
                raise InvalidInputError(
                    f"the shape {results[0]} no longer fits weights for {channels} channels"
                )
        self._shapes.update(zip(step.outputs, results, strict=False))

    def _is_packed(self, step: Step) -> bool:
        layer = self._layers.get(step)
        if not (isinstance(layer, Convolution) and isinstance(step, Affine)):
            return False
        x, y = self._shapes[step.inputs[0]], self._shapes[step.outputs[0]]
        return (
            self._backend.takes_channels_last(self._dtype)
            and x[0] > 0
            and affine.has_packed_form(layer, x[1], y[1])
        )

    def _joins_channels(self, step: Step) -> bool:
        return isinstance(layer := self._layers.get(step), Concat) and layer.axis == 1

    def _concatenation_homes(self, steps: Sequence[Step]) -> dict[Value, tuple[Value, int]]:
        """For each part that can be written straight into a concatenation, its first channel."""
        homes: dict[Value, tuple[Value, int]] = {}
        for step in filter(self._joins_channels, steps):
            first = 0
            for value in step.inputs:
                homes.setdefault(value, (step.outputs[0], first))
                first += self._shapes[value][1]
        return homes

    def _new_last(self, value: Value) -> Tensor:
        """A channels-last tensor for the value, inside the concatenations that it joins."""
        nested = [value]
        while nested[-1] not in self._slots and nested[-1] in self._homes:
            nested.append(self._homes[nested[-1]][0])
        if nested[-1] not in self._slots:
            self._slots[nested[-1]] = Tensor.channels_last(self._shapes[nested[-1]], self._dtype)
        for part in reversed(nested[:-1]):
            whole, first = self._homes[part]
            self._slots[part] = self._slots[whole][:, first : first + self._shapes[part][1]]
        self._last[value] = self._slots[value]
        return self._last[value]

    def _new_planar(self, value: Value) -> Tensor:
        tensor = self._planar[value] = Tensor.empty(self._shapes[value], self._dtype)
        return tensor

    def _as_last(self, value: Value) -> Tensor:
        if value not in self._last:
            self.program.copy(self._new_last(value), self._planar[value])
        return self._last[value]

    def _as_planar(self, value: Value) -> Tensor:
        if value not in self._planar:
            if self._last[value].is_dense:
                self._planar[value] = self._last[value]
            else:
                self.program.copy(self._new_planar(value), self._last[value])
        return self._planar[value]

    def _lower(self, step: Step) -> None:
        layer, result = self._layers.get(step), step.outputs[0]
        is_last = bool(step.inputs) and step.inputs[0] in self._last
        if isinstance(step, Affine):
            self._lower_affine(step, is_last)
        elif layer is None or layer.shares_data:
            self._planar[result] = self._as_planar(step.inputs[0]).reshape(*self._shapes[result])
        elif self._joins_channels(step) and any(v in self._last for v in step.inputs):
            whole, first = self._new_last(result), 0
            for value in step.inputs:
                part = self._last.get(value) or self._planar[value]
                self.program.copy(whole[:, first : first + part.shape[1]], part)
                first += part.shape[1]
        elif not (is_last and self._lower_last(step, layer)):
            inputs = list(map(self._as_planar, step.inputs))
            layer.describe_forward(self.program, inputs, list(map(self._new_planar, step.outputs)))

    def _lower_affine(self, step: Affine, is_last: bool) -> None:
        layer, packs = self._layers.get(step), self._is_packed(step)
        is_last = packs or (is_last and layer is None)
        x, *others = map(self._as_last if is_last else self._as_planar, step.inputs)
        y, residual = (
            (self._new_last if is_last else self._new_planar)(step.outputs[0]),
            next(iter(others), None),
        )
        if layer is None:
            affine.describe_finish(self.program, step, x, y, residual)
            return
        assert isinstance(layer, (Convolution, InnerProduct))
        if packs and isinstance(layer, Convolution):
            affine.describe_packed(self.program, step, layer, x, y, residual)
        else:
            affine.describe_planar(
                self.program, step, layer, x, y, residual, self._backend.device is None
            )

    def _lower_last(self, step: Step, layer: ComputeLayer) -> bool:
        """False if the layer needs planar tensors."""
        x, result = self._last[step.inputs[0]], step.outputs[0]
        if isinstance(layer, Pooling):
            pooler = layer.pooler
            if step.outputs[1:] or pooler.method not in METHODS:
                return False
            windows = ops.Windows(pooler.image, pooler.kernel, pooler.pad, pooler.stride, (1, 1))
            self.program.add(
                ops.PackedPool(x, self._new_last(result), windows, METHODS[pooler.method])
            )
            return True
        if isinstance(layer, LRN) and layer.across_channels and layer.size <= 2 * x.shape[1]:
            self.program.add(ops.PackedLrn(x, self._new_last(result), layer.size, layer.settings))
            return True
        return self._try_strided(step, layer)

    def _try_strided(self, step: Step, layer: ComputeLayer) -> bool:
        """Maps and reductions take any strides, so a layer of only those needs no conversion."""
        trial = Program()
        inputs = [self._last.get(value) or self._planar[value] for value in step.inputs]
        stays = [
            value in self._feeds_packed and len(self._shapes[value]) > 2 for value in step.outputs
        ]
        outputs = [
            (Tensor.channels_last if stay else Tensor.empty)(self._shapes[value], self._dtype)
            for value, stay in zip(step.outputs, stays, strict=True)
        ]
        try:
            layer.describe_forward(trial, inputs, outputs)
        except NotAView:
            return False
        if not all(isinstance(op, (ops.Map, ops.Reduce)) for op in trial.ops):
            return False
        self.program.ops += trial.ops
        for value, tensor, stay in zip(step.outputs, outputs, stays, strict=True):
            (self._last if stay else self._planar)[value] = tensor
        return True
