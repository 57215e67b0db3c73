"""PReLU: a ReLU whose negative slope is learned."""

from __future__ import annotations

from pycaffe_lite.errors import require
from pycaffe_lite.ir import coordinates, forms
from pycaffe_lite.ir.formula import leaky, minimum, where
from pycaffe_lite.ir.program import Program
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pair, Pairs, Shapes, Tensors
from pycaffe_lite.layer.registry import register_layer


@register_layer("PReLU")
class PReLU(ComputeLayer):
    blocks = ("prelu_param",)
    works_in_place = True
    fixed_map = coordinates.KEPT

    def resolve(self, bottom: Shapes) -> Shapes:
        param, shape = self.layer_param.prelu_param, bottom[0]
        require(len(shape) >= 2, f"the bottom needs a channel axis, and has the shape {shape}")
        filler = param.filler if param.HasField("filler") else 0.25
        self.expect_weights((() if param.channel_shared else shape[1:2], filler))
        return bottom

    @property
    def slope(self) -> Pair:
        return self.weights[0].reshape(self.weights[0].data.size, 1)

    def form(self) -> forms.Form:
        return forms.Activation(self.weights[0].data)

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        program.map(top[0].grouped(1, 2), leaky, bottom[0].grouped(1, 2), self.slope.data)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x, dy, slope = bottom[0].grouped(1, 2), top[0].diff.grouped(1, 2), self.slope
        if slope.wanted:
            program.sum(slope.diff, lambda x, dy: dy * minimum(x, 0), x.data, dy, accumulate=True)
        if x.wanted:
            program.map(x.diff, lambda x, dy, a: where(x > 0, dy, dy * a), x.data, dy, slope.data)
