"""The CPU's float32 lowering, which chooses each step's layout and algorithm for its size.

A convolution writes channels-last if that is cheaper, counting the conversions that it would
cause. Other steps keep to the layout that they are given, if they can. A value is converted once,
when a step needs the other layout.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from math import inf, prod
from typing import NamedTuple

import numpy as np

from pycaffe_lite.backend.cpu import convolution, sweep, trimming, unfolded
from pycaffe_lite.backend.cpu.channels_last import algorithms, bands, narrow
from pycaffe_lite.backend.cpu.channels_last import ops as last
from pycaffe_lite.backend.cpu.channels_last.ordinary import Ordinary, ordinary_of
from pycaffe_lite.backend.cpu.choice import Choice, cheapest
from pycaffe_lite.backend.cpu.machine import Machine, address_of
from pycaffe_lite.backend.cpu.problem import Problem
from pycaffe_lite.backend.lowering import Lowering
from pycaffe_lite.ir import forms, ops
from pycaffe_lite.ir.exactness import math
from pycaffe_lite.ir.memory import Array, DType
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.steps import Segment, Step, Value
from pycaffe_lite.ir.tensor import NotAView, Shape, Tensor
from pycaffe_lite.ir.windows import Windows

SCATTERING = "backward_data unfolded"
# The costs are good to about this factor, and a planar step also keeps its neighbours out of bands.
LEAVING_MARGIN = 1.2
ENTERING_MARGIN = 1.5  # between planar neighbours, to be sure of being no slower than Net
FEWEST_ADJACENT_TERMS = 128
MOST_CLASSES = 256
FEWEST_SOFTMAX_ROWS = 16


class Offer(NamedTuple):
    """The best way to convolve in each layout."""

    planar: Choice
    last: Choice
    ordinary: Ordinary | None = None
    scattering: float = inf
    """The nanoseconds from a channels-last input to a planar result."""

    def scatters(self, turning: float) -> bool:
        """Whether that beats the best planar way, which needs these nanoseconds more."""
        return self.scattering < inf and self.scattering <= self.planar.nanoseconds + turning


class CpuLowering(Lowering):
    def __init__(
        self, segment: Segment, shapes: Sequence[Shape], dtype: DType, machine: Machine
    ) -> None:
        super().__init__(segment, shapes, dtype)
        self._machine = machine
        self.last: dict[Value, Tensor] = {}
        self._slots: dict[Value, Tensor] = {}  # set aside, and perhaps not yet written
        self._homes: dict[Value, tuple[Value, int]] = {}  # a join, and the first channel in it
        self._forms: dict[Step, forms.Convolution] = {}  # without their idle taps
        self._offers: dict[Step, Offer] = {}
        self._wanted_last: set[Value] = set()

    def run(self) -> None:
        super().run()
        self.join_bands()

    def join_bands(self) -> None:
        kept = list(bands.joined(self.program.ops, self.outputs, self._machine))
        self.names = [self.names[position] for position, _ in kept]
        self.program.ops = [op for _, op in kept]

    def look_ahead(self) -> None:
        for step in reversed(self.segment.steps):
            form = step.form
            if isinstance(form, forms.Convolution) and not step.describer:
                self._forms[step] = _trimmed(step, form, self.shapes[step.inputs[0]][2:])
                offer = self._offers[step] = self._offer(step, self._forms[step])
                wants_last = self._prefers_last(step, offer, has_last=True, has_planar=False)
                wants_last |= offer.scatters(turning=0)
            else:
                keeps_layout = not isinstance(form, (forms.View, forms.Dense))
                wants_last = keeps_layout and not self._wanted_last.isdisjoint(step.outputs)
            if wants_last:
                self._wanted_last.update(step.inputs)
            if isinstance(form, forms.Concat) and form.axis == 1:
                first = 0
                for value in step.inputs:
                    self._homes[value] = step.outputs[0], first
                    first += self.shapes[value][1]

    def _offer(self, step: Step, form: forms.Convolution) -> Offer:
        images, channels, *size = self.shapes[step.inputs[0]]
        if not images:
            return Offer(Choice(0), Choice())
        is_exact = form.is_exact or math.is_exact
        windows = form.windows(tuple(size))
        sizes = channels // form.groups, form.filters // form.groups
        if form.is_transposed:
            sizes = sizes[::-1]
        problem = Problem(windows, images, form.groups, *sizes, form.forwards)
        ordinary, in_last = _last_choice(problem, self._machine, is_exact)
        planar = self.planar_choice(problem, is_exact)
        work = form.is_transposed and planar.algorithm and unfolded.work(problem, self._machine)
        if not work:
            return Offer(planar, in_last, ordinary)
        # That algorithm's price includes turning its input.
        whole = cheapest({SCATTERING: work}, self._machine).nanoseconds
        scattering = whole - self._conversion(step.inputs[0])
        return Offer(planar, in_last, ordinary, scattering)

    def planar_choice(self, problem: Problem, is_exact: bool) -> Choice:
        return convolution.choose(problem, self._machine, is_exact)

    def _prefers_last(self, step: Step, offer: Offer, has_last: bool, has_planar: bool) -> bool:
        form = step.form
        assert isinstance(form, forms.Convolution)
        turn_in = self._conversion(step.inputs[0])
        turn_out = self._conversion(step.outputs[0])
        is_wanted_last = step.outputs[0] in self._wanted_last
        planar = offer.planar.nanoseconds + turn_in * (not has_planar)
        if has_last:
            planar = min(planar, offer.scattering)
        planar += turn_out * is_wanted_last
        in_last = (
            offer.last.nanoseconds + turn_in * (not has_last) + turn_out * (not is_wanted_last)
        )
        # These passes over the result take about as long as turning it.
        if form.activation or form.has_residual:
            planar += turn_out
        if is_wanted_last or has_last:
            return in_last < planar * LEAVING_MARGIN
        return in_last * ENTERING_MARGIN < planar

    def _conversion(self, value: Value) -> float:
        """In nanoseconds."""
        shape = self.shapes[value]
        if shape[1] == 1 or prod(shape[2:]) == 1:
            return 0
        return sweep.transposition_work(prod(shape), self._machine).at(self._machine.costs["turn"])

    def _new_last(self, value: Value) -> Tensor:
        """A channels-last tensor for the value, inside the joins that it is a part of."""
        nested = [value]
        while nested[-1] not in self._slots and nested[-1] in self._homes:
            nested.append(self._homes[nested[-1]][0])
        if nested[-1] not in self._slots:
            self._slots[nested[-1]] = last.empty(self.shapes[nested[-1]], self.dtype)
        for part in reversed(nested[:-1]):
            whole, first = self._homes[part]
            self._slots[part] = self._slots[whole][:, first : first + self.shapes[part][1]]
        self.last[value] = self._slots[value]
        return self.last[value]

    def _as_last(self, value: Value) -> Tensor:
        if value not in self.last:
            planar = self.planar[value]
            if planar.shape[1] == 1 or prod(planar.shape[2:]) == 1:  # the layouts are the same
                strides = last.empty(planar.shape, self.dtype).strides
                return Tensor(planar.memory, planar.shape, strides, planar.offset)
            self.program.add(last.Turn(planar, self._new_last(value), is_from_planar=True))
        return self.last[value]

    def as_planar(self, value: Value) -> Tensor:
        if value not in self.planar:
            if self.last[value].is_dense:
                self.planar[value] = self.last[value]
            else:
                self.program.add(
                    last.Turn(self.last[value], self.new_planar(value), is_from_planar=False)
                )
        return self.planar[value]

    def _as_it_is(self, value: Value) -> Tensor:
        return self.last.get(value) or self.planar[value]

    def lower(self, step: Step) -> None:
        if not self._lower_last(step):
            super().lower(step)

    def _lower_last(self, step: Step) -> bool:
        """False if the step is to take planar tensors."""
        form = step.form
        if offer := self._offers.get(step):
            source = step.inputs[0]
            if self._prefers_last(step, offer, source in self.last, source in self.planar):
                self._convolve(step, self._forms[step], offer)
            else:
                self._convolve_planar(step, self._forms[step], offer)
            return True
        if isinstance(form, forms.Softmax) and self._softmax(step, form):
            return True
        if self.last.keys().isdisjoint(step.inputs) or isinstance(form, (forms.View, forms.Linear)):
            return False
        x, result = self._as_it_is(step.inputs[0]), step.outputs[0]
        if isinstance(form, forms.Concat) and form.axis == 1:
            self._join(step)
        elif isinstance(form, forms.Part):
            self.last[result] = form.of(x)
        elif isinstance(form, forms.Pool):
            self.program.add(last.Pool(x, self._new_last(result), form))
        elif isinstance(form, forms.LocalResponse) and form.size <= 2 * x.shape[1]:
            self.program.add(last.LocalResponse(x, self._new_last(result), form))
        elif isinstance(form, forms.Elementwise) and not step.describer:
            self._apply(step, form)
        else:
            return self._try_strided(step)
        return True

    def _softmax(self, step: Step, form: forms.Softmax) -> bool:
        """False unless there are many short rows, each of which is contiguous."""
        (source,), (result,) = step.inputs, step.outputs
        shape = self.shapes[source]
        classes = shape[form.axis]
        if not 0 < classes <= MOST_CLASSES or prod(shape) < FEWEST_SOFTMAX_ROWS * classes:
            return False
        if form.axis == 1 and source in self.last:
            self.program.add(last.Softmax(self.last[source], self._new_last(result)))
            return True
        if prod(shape[form.axis + 1 :]) > 1:
            return False
        pair = self.as_planar(source), self.new_planar(result)
        x, y = (tensor.reshape(tensor.size // classes, classes, 1) for tensor in pair)
        self.program.add(last.Softmax(x, y))
        return True

    def _join(self, step: Step) -> None:
        """A part that was written into its place is not copied."""
        whole = self._new_last(step.outputs[0])
        first = 0
        for part in map(self._as_it_is, step.inputs):
            self.program.copy(whole[:, first : first + part.shape[1]], part)
            first += part.shape[1]

    def _apply(self, step: Step, form: forms.Elementwise) -> None:
        shape = self.shapes[step.outputs[0]]
        if any(self.shapes[value] == shape and value in self.last for value in step.inputs):
            as_last = (v for v in step.inputs if self.shapes[v] == shape)
            converted = {value: self._as_last(value) for value in as_last}
            inputs = [converted.get(value) or self._as_it_is(value) for value in step.inputs]
            outputs = tuple(map(self._new_last, step.outputs))
        else:
            inputs = list(map(self._as_it_is, step.inputs))
            outputs = tuple(map(self.new_planar, step.outputs))
        self.program.apply(outputs, form.formula, *inputs, *form.constants)

    def _try_strided(self, step: Step) -> bool:
        """Maps and reductions take any strides, so a layer of only those needs no conversion."""
        stays = [v in self._wanted_last and len(self.shapes[v]) > 2 for v in step.outputs]
        outputs = [
            (last.empty if stay else Tensor.empty)(self.shapes[value], self.dtype)
            for value, stay in zip(step.outputs, stays, strict=True)
        ]
        trial = Program()
        try:
            inputs = list(map(self._as_it_is, step.inputs))
            self.describer(step).describe_forward(trial, inputs, outputs)
        except NotAView:
            return False
        if not all(map(_suits_any_strides, trial.ops)):
            return False
        self.program.ops += trial.ops
        for value, tensor, stay in zip(step.outputs, outputs, stays, strict=True):
            (self.last if stay else self.planar)[value] = tensor
        return True

    def describe_linear(
        self, step: Step, form: forms.Linear, inputs: list[Tensor], y: Tensor
    ) -> None:
        """Our planar kernels add a bias for nothing."""
        if isinstance(form, forms.Dense) and self._multiply_narrowly(step, form, inputs, y):
            return
        self.describe_sums(form, inputs[0], y, form.bias)
        self.describe_finish(step, form, y, inputs[1:], adds_bias=False)

    def _multiply_narrowly(
        self, step: Step, form: forms.Dense, inputs: list[Tensor], y: Tensor
    ) -> bool:
        """As a convolution of single pixels. False if that would be no faster."""
        rows = y.size // form.filters
        if not (self._machine.schemes and rows) or form.is_transposed:
            return False
        pixel = Windows((1,), (1,), (0,), (1,), (1,))
        problem = Problem(pixel, rows, 1, form.channels, form.filters, ops.Direction.FORWARD)
        ordinary, choice = _last_choice(problem, self._machine, False)
        if not (ordinary and narrow.scheme_of(choice.algorithm, self._machine)):
            return False
        x, *residuals, y = (each.reshape(rows, each.size // rows, 1) for each in (*inputs, y))
        filters = _filters_of(step, form)
        self.program.add(last.Convolve(x, y, ordinary, filters, choice.algorithm, *residuals))
        return True

    def _convolve_planar(self, step: Step, form: forms.Convolution, offer: Offer) -> None:
        source, *others = step.inputs
        residuals = list(map(self.as_planar, others))
        turning = 0 if source in self.planar else self._conversion(source)
        if offer.scatters(turning) and source in self.last:
            y = self.new_planar(step.outputs[0])
            convolve = form.op(form.forwards, self.last[source], form.weights, y, form.bias)
            self.program.add(last.Scatter(convolve))
            self.describe_finish(step, form, y, residuals, adds_bias=False)
            return
        x = self.as_planar(source)
        self.describe_linear(step, form, [x, *residuals], self.new_planar(step.outputs[0]))

    def _convolve(self, step: Step, form: forms.Convolution, offer: Offer) -> None:
        x, *residuals = map(self._as_last, step.inputs)
        y = self._new_last(step.outputs[0])
        assert offer.ordinary
        filters = _filters_of(step, form)
        self.program.add(
            last.Convolve(x, y, offer.ordinary, filters, offer.last.algorithm, *residuals)
        )


def _suits_any_strides(op: ops.Op) -> bool:
    """A short sum across adjacent channels is slower than turning them, and summing planes."""
    if not isinstance(op, ops.Reduce):
        return isinstance(op, ops.Map)
    terms = max(each.size for each in op.inputs if isinstance(each, Tensor))
    return terms >= FEWEST_ADJACENT_TERMS * op.output.size


@functools.lru_cache(maxsize=2048)
def _last_choice(
    problem: Problem, machine: Machine, is_exact: bool
) -> tuple[Ordinary | None, Choice]:
    ordinary = ordinary_of(problem)
    options = algorithms.options(ordinary, machine, is_exact)
    if ordinary and machine.schemes and not is_exact:
        options = narrow.with_options(options, ordinary, machine)
    return ordinary, cheapest(options, machine)


def _trimmed(step: Step, form: forms.Convolution, size: Shape) -> forms.Convolution:
    windows = form.windows(size)
    cuts = trimming.idle_taps(windows)
    if not any(cuts):
        return form
    key = "trimmed", cuts
    if key not in step.of_weights:
        used = trimming.trimmed_weights(form.weights, cuts)
        step.of_weights[key] = Tensor.holding(used.to_numpy(), used.dtype)
    if key not in step.derived:
        pad = trimming.trimmed_windows(windows, cuts).pad
        step.derived[key] = dataclasses.replace(form, weights=step.of_weights[key], pad=pad)
    trimmed: forms.Convolution = step.derived[key]
    return trimmed


def _filters_of(step: Step, form: forms.Linear) -> last.Filters:
    key = last.Filters, form
    if key not in step.derived:
        step.derived[key] = _filters(form)
        step.derived[key].packed = step.of_weights.setdefault(form.weights, {})
    filters: last.Filters = step.derived[key]
    return filters


def _filters(form: forms.Linear) -> last.Filters:
    def for_each_filter(constant: forms.Constant) -> Array:
        values = np.resize(forms.values_of(constant), form.filters)
        with np.errstate(over="ignore"):
            return address_of(Tensor.holding(values, form.weights.dtype))

    filters = last.Filters(form.weights, for_each_filter(form.bias or 0.0))
    if form.activation:
        slopes = form.activation.slopes
        filters.slopes = None if slopes is None else for_each_filter(slopes)
        filters.low = form.activation.low
        filters.high = form.activation.high
    return filters
