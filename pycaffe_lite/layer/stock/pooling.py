"""Pooling: the maximum, the mean or a random pick of each window."""

from __future__ import annotations

from pycaffe_lite.backend import forms, ops
from pycaffe_lite.backend.program import Program
from pycaffe_lite.backend.tensor import Shape
from pycaffe_lite.errors import require
from pycaffe_lite.layer.builtin import between
from pycaffe_lite.layer.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.pooler import Pooler, image_size
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto.caffe_pb2 import PoolingParameter


def _pair(param: PoolingParameter, name: str) -> Shape:
    prefix = name.removesuffix("_size")
    fields = f"{prefix}_h", f"{prefix}_w"
    if not any(map(param.HasField, fields)):  # type: ignore[arg-type]
        return (getattr(param, name),) * 2
    require(not param.HasField(name), f"give {name} or {' and '.join(fields)}, not both")  # type: ignore[arg-type]
    return tuple(getattr(param, field) for field in fields)


@register_layer("Pooling")
class Pooling(ComputeLayer):
    """MAX may have a second top: where in its plane each maximum lies."""

    blocks = ("pooling_param",)
    tops = between(1, 2)

    def resolve(self, bottom: Shapes) -> Shapes:
        param, image = self.layer_param.pooling_param, image_size(bottom[0])
        kernel, stride, pad = (_pair(param, name) for name in ("kernel_size", "stride", "pad"))
        require(self.top_count == 1 or param.pool == param.MAX, "only MAX has a second top")
        if param.global_pooling:
            plain = (kernel, stride, pad) == ((0, 0), (1, 1), (0, 0))
            require(plain, "global_pooling takes no kernel size, stride or pad")
            kernel = image
        require(any(kernel) or param.global_pooling, "kernel_size is missing or 0")
        rounds_up = param.ceil_mode and param.round_mode == param.CEIL
        if param.HasField("ceil_mode") and param.HasField("round_mode"):
            require(
                param.ceil_mode == (param.round_mode == param.CEIL),
                "ceil_mode and round_mode disagree",
            )
        self.pooler = Pooler(self, "pool", param.pool, image, kernel, stride, pad, rounds_up)
        self.pooler.is_global = param.global_pooling
        return [bottom[0][:2] + self.pooler.grid] * self.top_count

    def form(self) -> forms.Form | None:
        return self.pooler.form() if self.top_count == 1 else None

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        y, has_mask = top[0].grouped(2, 3), len(top) == 2
        keep_winners = has_mask or self.expects_backward
        self.pooler.describe_forward(program, bottom[0].grouped(2, 3), y, keep_winners)
        if has_mask:
            program.add(ops.Convert(top[1].grouped(2, 3), self.pooler.winners(y)))

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        self.pooler.describe_backward(program, bottom[0].grouped(2, 3), top[0].diff.grouped(2, 3))
