"""Softmax: y = exp(x) / sum(exp(x)) along an axis."""

from __future__ import annotations

from pycaffe_lite.errors import require
from pycaffe_lite.ir import coordinates, forms
from pycaffe_lite.ir.formula import exp, identity, product
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.builtin import canonical_axis
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto.caffe_pb2 import SoftmaxParameter


def describe_softmax(layer: ComputeLayer, program: Program, x: Tensor, y: Tensor) -> None:
    """Along the middle one of three axes, shifted by the maximum so that nothing overflows."""
    stat = layer.scratch("softmax", (x.shape[0], 1, x.shape[2]))
    program.max(stat, identity, x)
    program.map(y, lambda x, peak: exp(x - peak), x, stat)
    program.sum(stat, identity, y)
    program.map(y, lambda y, total: y / total, y, stat)


def softmax_axis(param: SoftmaxParameter) -> int:
    require(param.normalize_type == "Softmax", 'normalize_type can only be "Softmax"')
    return param.axis


@register_layer("Softmax")
class Softmax(ComputeLayer):
    blocks = ("softmax_param",)
    works_in_place = True
    fixed_map = coordinates.KEPT

    def resolve(self, bottom: Shapes) -> Shapes:
        self.axis = canonical_axis(softmax_axis(self.layer_param.softmax_param), bottom[0])
        return bottom

    def form(self) -> forms.Form:
        return forms.Softmax(self.axis)

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        x, y = (tensor.grouped(self.axis, self.axis + 1) for tensor in (bottom[0], top[0]))
        describe_softmax(self, program, x, y)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x, y = (pair.grouped(self.axis, self.axis + 1) for pair in (bottom[0], top[0]))
        dot = self.scratch("softmax", (x.data.shape[0], 1, x.data.shape[2]))
        program.sum(dot, product, y.data, y.diff)
        program.map(x.diff, lambda y, dy, dot: y * (dy - dot), y.data, y.diff, dot)
