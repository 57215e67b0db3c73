"""Lstm, which is not LSTM, and the layers that prepare an LSTM's bottoms."""

from __future__ import annotations

from math import prod

from pycaffe_lite.errors import require
from pycaffe_lite.ir import forms
from pycaffe_lite.ir.forms import copied
from pycaffe_lite.ir.formula import maximum, minimum
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import Stored, between, exactly
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pair, Pairs, Shapes, Tensors, WeightSpec
from pycaffe_lite.layer.forks.rearranging import Transposing
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.recurrent import LSTM
from pycaffe_lite.proto import caffe_pb2


def _flags(layer: ComputeLayer, program: Program, flags: Tensor) -> None:
    """(T, N): 0 at the first step, and 1 after."""
    program.map(flags, lambda step: step > 0, layer.counting(flags.shape[0])[:, None])


@register_layer("Lstm")
class Lstm(LSTM):
    """LSTM with its last two blobs swapped. Without flags as a second bottom, it starts from 0."""

    blocks = ("lstm_param",)
    bottoms, tops = between(1, 2), exactly(1)

    def adapt(self, stored: Stored) -> Stored:
        return self.reshaped(stored)

    def settings(self) -> caffe_pb2.RecurrentParameter:
        param = self.layer_param.lstm_param
        return caffe_pb2.RecurrentParameter(
            num_output=param.num_output,
            weight_filler=param.weight_filler,
            bias_filler=param.bias_filler,
        )

    def expect_weights(self, *specs: WeightSpec) -> None:
        inputs, bias, hidden = specs
        super().expect_weights(inputs, hidden, bias)

    @property
    def bias(self) -> Pair:
        return self.weights[2]

    @property
    def recurrence(self) -> Pair:
        return self.weights[1]

    def resolve(self, bottom: Shapes) -> Shapes:
        shape = bottom[0]
        require(len(shape) >= 3, f"the bottom must be (T, N, ...), not {shape}")
        fits = all(prod(flags) == prod(shape[:2]) for flags in bottom[1:])
        require(fits, f"the flags must be {shape[:2]}")
        self.has_memory = len(bottom) == 2
        return super().resolve([shape, shape[:2]])

    def _continues(self, bottom: Tensors) -> Tensor:
        shape = self.steps, self.batch
        return bottom[1].reshape(*shape) if bottom[1:] else self.scratch("flags", shape)

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        if not bottom[1:]:
            _flags(self, program, self._continues(bottom))
        super().describe_forward(program, [bottom[0], self._continues(bottom)], top)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        flags = self._continues([pair.data for pair in bottom])
        super().describe_backward(program, top, [bottom[0], Pair(flags, flags, False)])

    def describe_step_backward(
        self, program: Program, step: int, inputs: Pair, cont: Tensor, dh: Tensor
    ) -> None:
        super().describe_step_backward(program, step, inputs, cont, dh)
        if (limit := self.layer_param.lstm_param.clipping_threshold) > 0:
            program.map(inputs.diff, lambda d, n: minimum(maximum(d, -n), n), inputs.diff, limit)


@register_layer("ContinuationIndicator")
class ContinuationIndicator(ComputeLayer):
    """LSTM's flags, for sequences that all start together."""

    blocks = ("continuation_indicator_param",)
    bottoms = exactly(0)

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.continuation_indicator_param
        require(param.time_step and param.batch_size, "time_step and batch_size must be positive")
        return [(param.time_step, param.batch_size)]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        _flags(self, program, top[0])


@register_layer("Convert")
class Convert(Transposing):
    """From (N, C, 1, T) or (N, C, T) to (T, N, C), and on a second top LSTM's flags."""

    tops = between(1, 2)

    def permutation_of(self, shape: Shape) -> forms.Permute:
        complaint = "the bottom must be (N, C, 1, T) or (N, C, T), not {}"
        require(len(shape) in (3, 4), complaint.format(shape))
        last = len(shape) - 1
        return forms.Permute(copied([0, 1, last]), (2, 0, 1), copied([last, 0, 1]), complaint)

    def resolve(self, bottom: Shapes) -> Shapes:
        (shape,) = super().resolve(bottom)
        return [shape, shape[:2]]

    def form(self) -> forms.Form | None:
        return self.permutation if self.top_count == 1 else None

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        super().describe_forward(program, bottom, top)
        for flags in top[1:]:
            _flags(self, program, flags)
