"""RNN and LSTM, unrolled over the first axis, and one LSTM step as a layer."""

from __future__ import annotations

from math import prod
from typing import Any, ClassVar

from pycaffe_lite.errors import require
from pycaffe_lite.ir.formula import Symbol, identity, product, sigmoid, tanh
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.builtin import between, exactly
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pair, Pairs, Shapes, Tensors, WeightSpec
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.inner_product import describe_bias_backward, describe_linear_backward
from pycaffe_lite.proto.caffe_pb2 import RecurrentParameter


def _lstm_step(
    i: Symbol, f: Symbol, o: Symbol, g: Symbol, c: Symbol, cont: Symbol
) -> tuple[Symbol, Symbol]:
    cell = cont * sigmoid(f) * c + sigmoid(i) * tanh(g)
    return cell, sigmoid(o) * tanh(cell)


def _lstm_step_gradient(
    i: Symbol, f: Symbol, o: Symbol, g: Symbol, c: Symbol, cont: Symbol, dc: Symbol, dh: Symbol
) -> tuple[Symbol, ...]:
    """The gradients of the four gates' inputs and of the earlier cell."""
    squashed = tanh(_lstm_step(i, f, o, g, c, cont)[0])
    i, f, o, g = sigmoid(i), sigmoid(f), sigmoid(o), tanh(g)
    dc = dc + dh * o * (1 - squashed * squashed)
    return (
        dc * g * i * (1 - i),
        dc * c * cont * f * (1 - f),
        dh * squashed * o * (1 - o),
        dc * i * (1 - g * g),
        dc * cont * f,
    )


def _gates(inputs: Tensor) -> tuple[Tensor, ...]:
    """The input, forget and output gates and the candidate, from (batch, 4 * width)."""
    by_gate = inputs.reshape(inputs.shape[0], 4, inputs.shape[1] // 4)
    return tuple(by_gate[:, gate] for gate in range(4))


@register_layer("LSTMUnit")
class LSTMUnit(ComputeLayer):
    """From the earlier cell, the gates' inputs and `cont`, to the cell and the hidden state."""

    bottoms, tops = exactly(3), exactly(2)

    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index < 2

    def resolve(self, bottom: Shapes) -> Shapes:
        cell = bottom[0]
        require(
            len(cell) == 3
            and list(bottom) == [(1, *cell[1:]), (1, cell[1], 4 * cell[2]), (1, cell[1])],
            f"the bottoms must be (1, N, D), (1, N, 4D) and (1, N), not {list(bottom)}",
        )
        return [cell, cell]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        cell, inputs, cont = (tensor[0] for tensor in bottom)
        program.map((top[0][0], top[1][0]), _lstm_step, *_gates(inputs), cell, cont[:, None])

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        cell, inputs, cont = (pair.data[0] for pair in bottom)
        dc, dinputs = (
            x.diff[0] if x.wanted else self.scratch(f"unwanted {i}", x.diff.shape[1:])
            for i, x in enumerate(bottom[:2])
        )
        terms = *_gates(inputs), cell, cont[:, None], top[0].diff[0], top[1].diff[0]
        program.map((*_gates(dinputs), dc), _lstm_step_gradient, *terms)


class Recurrent(ComputeLayer):
    """The bottoms are x (T, N, ...), cont (T, N), an optional static input, and the exposed states.

    A cont of 0 starts a new sequence. Unless the states are exposed, they carry into the next
    pass. No gradient flows through either end of them.
    """

    blocks = ("recurrent_param",)
    bottoms, tops = between(2, 5), between(1, 3)
    has_memory = True
    states: ClassVar[tuple[str, ...]]
    inputs_per_unit: ClassVar[int]

    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index == 0 or (bottom_index == 2 and self.has_static)

    def writes_weights(self) -> bool:
        return False

    def settings(self) -> RecurrentParameter:
        return self.layer_param.recurrent_param

    def output_weights(self) -> list[WeightSpec]:
        return []

    def describe_step(self, program: Program, step: int, inputs: Tensor, cont: Tensor) -> None:
        """Write the states after `step`."""
        raise NotImplementedError

    def describe_step_backward(
        self, program: Program, step: int, inputs: Pair, cont: Tensor, dh: Tensor
    ) -> None:
        raise NotImplementedError

    def describe_output(self, program: Program, y: Tensor, hidden: Tensor) -> None:
        program.copy(y, hidden)

    def describe_output_backward(self, program: Program, y: Pair, hidden: Tensor) -> Tensor:
        """The gradient of the hidden states."""
        return y.diff

    def resolve(self, bottom: Shapes) -> Shapes:
        param, (x, cont) = self.settings(), bottom[:2]
        exposed = len(self.states) * param.expose_hidden
        require(param.num_output, "num_output is missing or 0")
        require(
            len(bottom) - exposed in (2, 3) and self.top_count == 1 + exposed,
            f"with these settings it takes {2 + exposed} or {3 + exposed} bottoms "
            f"and {1 + exposed} top(s)",
        )
        require(
            len(x) >= 2 and cont == x[:2], f"x must be (T, N, ...) and cont (T, N): {x}, {cont}"
        )
        self.has_static = len(bottom) - exposed == 3
        self.steps, self.batch, self.width = *cont, param.num_output
        state, rows = (1, self.batch, self.width), self.inputs_per_unit * self.width
        for shape in bottom[len(bottom) - exposed :]:
            require(shape == state, f"a state must have the shape {state}, not {shape}")
        specs = [((rows, prod(x[2:])), param.weight_filler), ((rows,), param.bias_filler)]
        if self.has_static:
            require(
                bottom[2][:1] == x[1:2], f"the static input {bottom[2]} must start with N = {x[1]}"
            )
            specs.append(((rows, prod(bottom[2][1:])), param.weight_filler))
        self.expect_weights(
            *specs, ((rows, self.width), param.weight_filler), *self.output_weights()
        )
        return [(*cont, self.width), *[state] * exposed]

    def history(self, state: str) -> Tensor:
        """The state before each step, and after the last."""
        return self.scratch(state, (self.steps + 1, self.batch, self.width))

    @property
    def carried(self) -> list[Tensor]:
        """The states that the last pass at this batch size ended in."""
        shape = 1, self.batch, self.width
        names = self.states * self.has_memory
        return [self.scratch(f"{name} of {self.batch}", shape) for name in names]

    def save_state(self) -> Any:
        for tensor in self.carried:
            tensor.memory.read(None)
        return [tensor.host_view().ravel().tolist() for tensor in self.carried]

    def load_state(self, state: Any) -> None:
        for tensor, values in zip(self.carried, state, strict=False):
            if len(values) == tensor.size:
                tensor.memory.overwrite(None)
                tensor.host_view().flat[:] = values

    @property
    def inputs(self) -> Pair:
        shape = self.steps, self.batch, self.inputs_per_unit * self.width
        return Pair(self.scratch("inputs", shape), self.scratch("inputs diff", shape))

    @property
    def continued(self) -> Tensor:
        return self.scratch("continued", (self.steps, self.batch, self.width))

    @property
    def bias(self) -> Pair:
        return self.weights[1]

    @property
    def recurrence(self) -> Pair:
        return self.weights[2 + self.has_static]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        inputs, hidden, cont = self.inputs.data, self.history("hidden"), bottom[1][:, :, None]
        carried = self.carried
        given = bottom[2 + self.has_static :] or carried
        for index, name in enumerate(self.states):
            program.copy(self.history(name)[:1], given[index] if given else 0.0)
        program.matmul(
            inputs.grouped(2), bottom[0].grouped(2), self.weights[0].data.T, self.bias.data
        )
        if self.has_static:
            static = self.scratch("static", inputs.shape[1:])
            program.matmul(static, bottom[2].grouped(1), self.weights[2].data.T)
            program.map(inputs, lambda a, b: a + b, inputs, static)
        for step in range(self.steps):
            program.map(self.continued[step], product, hidden[step], cont[step])
            program.matmul(
                inputs[step], self.continued[step], self.recurrence.data.T, accumulate=True
            )
            self.describe_step(program, step, inputs[step], cont[step])
        self.describe_output(program, top[0], hidden[1:])
        for name, last in zip(self.states, top[1:] or carried, strict=False):
            program.copy(last, self.history(name)[self.steps :])

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        inputs, cont = self.inputs, bottom[1].data[:, :, None]
        from_output = self.describe_output_backward(program, top[0], self.history("hidden")[1:])
        dh = self.scratch("hidden diff", (self.batch, self.width))
        for step in reversed(range(self.steps)):
            if step == self.steps - 1:
                program.copy(dh, from_output[step])
            else:
                program.matmul(dh, inputs.diff[step + 1], self.recurrence.data)
                program.map(
                    dh, lambda dh, cont, own: dh * cont + own, dh, cont[step + 1], from_output[step]
                )
            self.describe_step_backward(
                program, step, Pair(inputs.data[step], inputs.diff[step]), cont[step], dh
            )
        rows, continued = inputs.diff.grouped(2), self.continued.grouped(2)
        describe_linear_backward(program, Pair(continued, continued, False), self.recurrence, rows)
        describe_linear_backward(program, bottom[0].grouped(2), self.weights[0], rows)
        describe_bias_backward(program, self.bias, rows)
        if self.has_static:
            static = self.scratch("static", inputs.diff.shape[1:])
            program.sum(static, identity, inputs.diff)
            describe_linear_backward(program, bottom[2].grouped(1), self.weights[2], static)


@register_layer("RNN")
class RNN(Recurrent):
    """h = tanh(W_xh x + b_h + W_hh (cont h)), and the top is tanh(W_ho h + b_o)."""

    states, inputs_per_unit = ("hidden",), 1

    def output_weights(self) -> list[WeightSpec]:
        param = self.layer_param.recurrent_param
        return [((self.width, self.width), param.weight_filler), ((self.width,), param.bias_filler)]

    def describe_step(self, program: Program, step: int, inputs: Tensor, cont: Tensor) -> None:
        program.map(self.history("hidden")[step + 1], lambda x: tanh(x), inputs)

    def describe_step_backward(
        self, program: Program, step: int, inputs: Pair, cont: Tensor, dh: Tensor
    ) -> None:
        program.map(inputs.diff, _through_tanh, self.history("hidden")[step + 1], dh)

    def describe_output(self, program: Program, y: Tensor, hidden: Tensor) -> None:
        weights, bias = self.weights[-2:]
        program.matmul(y.grouped(2), hidden.grouped(2), weights.data.T, bias.data)
        program.map(y, lambda y: tanh(y), y)

    def describe_output_backward(self, program: Program, y: Pair, hidden: Tensor) -> Tensor:
        weights, bias = self.weights[-2:]
        dz, dh = (self.scratch(name, hidden.shape) for name in ("output diff", "history diff"))
        program.map(dz, _through_tanh, y.data, y.diff)
        describe_bias_backward(program, bias, dz.grouped(2))
        describe_linear_backward(program, Pair(hidden, dh).grouped(2), weights, dz.grouped(2))
        return dh


def _through_tanh(y: Symbol, dy: Symbol) -> Symbol:
    return dy * (1 - y * y)


@register_layer("LSTM")
class LSTM(Recurrent):
    states, inputs_per_unit = ("hidden", "cell"), 4

    def describe_step(self, program: Program, step: int, inputs: Tensor, cont: Tensor) -> None:
        cell, hidden = self.history("cell"), self.history("hidden")
        program.map(
            (cell[step + 1], hidden[step + 1]), _lstm_step, *_gates(inputs), cell[step], cont
        )

    def describe_step_backward(
        self, program: Program, step: int, inputs: Pair, cont: Tensor, dh: Tensor
    ) -> None:
        dc = self.scratch("cell diff", dh.shape)
        later = 0.0 if step == self.steps - 1 else dc
        terms = *_gates(inputs.data), self.history("cell")[step], cont, later, dh
        program.map((*_gates(inputs.diff), dc), _lstm_step_gradient, *terms)
