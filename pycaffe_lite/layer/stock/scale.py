"""Scale and Bias: multiply by, or add, an array that is learned or is a second bottom."""

from __future__ import annotations

from pycaffe_lite.errors import require
from pycaffe_lite.ir import coordinates, forms
from pycaffe_lite.ir.formula import Function, identity, product, trace
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import between, canonical_axis
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pair, Pairs, Shapes, Tensors
from pycaffe_lite.layer.registry import register_layer


class Broadcasting(ComputeLayer):
    bottoms = between(1, 2)
    works_in_place = True
    fixed_map = coordinates.FIRST_KEPT

    def resolve_operand(self, bottom: Shapes, axis: int, num_axes: int) -> Shape:
        """The operand's shape, which lines up with the first bottom's from `axis` on."""
        shape = bottom[0]
        is_scalar = not bottom[1] if len(bottom) == 2 else num_axes == 0
        self.axis = 0 if is_scalar else canonical_axis(axis, shape)
        if len(bottom) == 2:
            operand = bottom[1]
        else:
            fits = -1 <= num_axes <= len(shape) - self.axis
            require(fits, f"num_axes {num_axes} from axis {axis} does not fit the shape {shape}")
            operand = shape[self.axis :] if num_axes == -1 else shape[self.axis :][:num_axes]
        require(
            shape[self.axis : self.axis + len(operand)] == operand,
            f"the shape {operand} does not match {shape} from axis {self.axis} on",
        )
        self.cuts = self.axis, self.axis + len(operand)
        self.is_along_channels = len(bottom) == 1 and self.cuts in ((1, 2), (0, 0))
        self.is_gated = len(bottom) == 2 and self.cuts == (0, 2)
        return operand

    def describe_operand_gradient(
        self, program: Program, operand: Pair, function: Function, *inputs: Tensor
    ) -> None:
        if operand.wanted:
            is_learned = any(operand is pair for pair in self.weights)
            program.sum(column(operand.diff), function, *inputs, accumulate=is_learned)


def column(operand: Tensor) -> Tensor:
    return operand.reshape(operand.size, 1)


@register_layer("Scale")
class Scale(Broadcasting):
    blocks = ("scale_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.scale_param
        shape = self.resolve_operand(bottom, param.axis, param.num_axes)
        filler = param.filler if param.HasField("filler") else 1
        scale, bias = [(shape, filler)], [(shape, param.bias_filler)]
        self.expect_weights(*scale * (len(bottom) == 1), *bias * param.bias_term)
        return bottom[:1]

    def form(self) -> forms.Form | None:
        if self.is_gated and not self.weights:  # as in squeeze and excitation
            return forms.Elementwise(trace(product, 2), per_channel=(1,))
        if not self.is_along_channels:
            return None
        return forms.ChannelAffine(*(pair.data for pair in self.weights))

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        operands = [column(t) for t in (*bottom[1:], *(pair.data for pair in self.weights))]
        function: Function = product if len(operands) == 1 else lambda x, a, b: x * a + b
        program.map(top[0].grouped(*self.cuts), function, bottom[0].grouped(*self.cuts), *operands)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x, dy = bottom[0].grouped(*self.cuts), top[0].diff.grouped(*self.cuts)
        scale, *biases = *bottom[1:], *self.weights
        for bias in biases:
            self.describe_operand_gradient(program, bias, identity, dy)
        self.describe_operand_gradient(program, scale, product, dy, x.data)
        if x.wanted:
            program.map(x.diff, product, dy, column(scale.data))


@register_layer("Bias")
class Bias(Broadcasting):
    blocks = ("bias_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.bias_param
        shape = self.resolve_operand(bottom, param.axis, param.num_axes)
        self.expect_weights(*[(shape, param.filler)] * (len(bottom) == 1))
        return bottom[:1]

    def form(self) -> forms.Form | None:
        return forms.ChannelAffine(shift=self.weights[0].data) if self.is_along_channels else None

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        x, bias = bottom[0].grouped(*self.cuts), bottom[1] if bottom[1:] else self.weights[0].data
        program.map(top[0].grouped(*self.cuts), lambda x, b: x + b, x, column(bias))

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        (bias,) = *bottom[1:], *self.weights
        self.describe_operand_gradient(program, bias, identity, top[0].diff.grouped(*self.cuts))
        if bottom[0].wanted:
            program.copy(bottom[0].diff, top[0].diff)
