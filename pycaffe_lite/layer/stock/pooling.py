"""Pooling: the maximum, the mean or a random pick of each window."""

from __future__ import annotations

from math import prod
from typing import ClassVar

from pycaffe_lite.errors import require
from pycaffe_lite.ir import coordinates, forms
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.ir.windows import Windows
from pycaffe_lite.layer.bases.builtin import between
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.parts.pooler import Pooler
from pycaffe_lite.layer.parts.volume_pooler import VolumePooler
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto.caffe_pb2 import PoolingParameter
from pycaffe_lite.proto.fields import all_values


def _per_axis(param: PoolingParameter, name: str, axes: int) -> Shape:
    prefix = name.removesuffix("_size")
    fields = f"{prefix}_h", f"{prefix}_w"
    if any(map(param.HasField, fields)):  # type: ignore[arg-type]
        require(not param.HasField(name), f"give {name} or {' and '.join(fields)}, not both")  # type: ignore[arg-type]
        require(axes == 2, f"{' and '.join(fields)} need two spatial axes, and there are {axes}")
        return tuple(getattr(param, field) for field in fields)
    values = tuple(all_values(param, name))
    require(
        len(values) in (1, axes), f"{name} is given {len(values)} times for {axes} spatial axes"
    )
    return values * (axes // len(values))


@register_layer("Pooling")
class Pooling(ComputeLayer):
    """Over all axes after the channels. MAX may have a second top: where each maximum lies."""

    blocks: ClassVar[tuple[str, ...]] = ("pooling_param",)
    tops = between(1, 2)
    pooler: Pooler | VolumePooler

    def coordinate_map(self) -> coordinates.CoordinateMap | None:
        param = self.settings()
        if param.global_pooling:
            return None
        names = "kernel_size", "pad", "stride"
        has_sides = any(field.name.endswith(("_h", "_w")) for field, _ in param.ListFields())
        axes = 2 if has_sides else max(len(all_values(param, name)) for name in names)
        kernel, pad, stride = (_per_axis(param, name, axes) for name in names)
        require(all(kernel + stride), "kernel_size or stride is missing or 0")
        return coordinates.of_windows(1, Windows((), kernel, pad, stride, (1,) * axes))

    def settings(self) -> PoolingParameter:
        return self.layer_param.pooling_param

    def resolve(self, bottom: Shapes) -> Shapes:
        param, shape = self.settings(), bottom[0]
        image = shape[2:]
        require(image, f"the bottom needs the axes (N, C, H, W), and has the shape {shape}")
        names = "kernel_size", "stride", "pad"
        kernel, stride, pad = (_per_axis(param, name, len(image)) for name in names)
        require(self.top_count == 1 or param.pool == param.MAX, "only MAX has a second top")
        if param.global_pooling:
            plain = not any(kernel + pad) and set(stride) == {1}
            require(plain, "global_pooling takes no kernel size, stride or pad")
            kernel = image
        require(any(kernel) or param.global_pooling, "kernel_size is missing or 0")
        rounds_up = param.ceil_mode and param.round_mode == param.CEIL
        if param.HasField("ceil_mode") and param.HasField("round_mode"):
            require(
                param.ceil_mode == (param.round_mode == param.CEIL),
                "ceil_mode and round_mode disagree",
            )
        self.window: forms.Pool | None
        if len(image) == 2:
            self.pooler = Pooler(self, "pool", param.pool, image, kernel, stride, pad, rounds_up)
            self.pooler.is_global = param.global_pooling
            self.window = self.pooler.form()
        else:
            require(param.pool != param.STOCHASTIC, "STOCHASTIC pooling needs two spatial axes")
            extent = None if param.global_pooling else kernel
            is_max = param.pool == param.MAX
            self.window = forms.Pool("max" if is_max else "average", extent, stride, pad, rounds_up)
            self.pooler = VolumePooler(self, prod(shape[:2]), self.window, image)
        return [shape[:2] + self.pooler.grid] * self.top_count

    def form(self) -> forms.Form | None:
        return self.window if self.top_count == 1 and isinstance(self.pooler, Pooler) else None

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        x, y, *masks = (tensor.grouped(2, 3) for tensor in (bottom[0], *top))
        self.pooler.describe_forward(program, x, y, bool(masks) or self.expects_backward)
        for mask in masks:
            self.pooler.describe_mask(program, mask)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        self.pooler.describe_backward(program, bottom[0].grouped(2, 3), top[0].diff.grouped(2, 3))
