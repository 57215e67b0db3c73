"""The element-wise forms as formulas, and one formula inside another."""

from __future__ import annotations

import functools
from math import inf

from pycaffe_lite.ir import forms
from pycaffe_lite.ir.forms import Constant, Elementwise
from pycaffe_lite.ir.formula import (
    Formula,
    Function,
    Symbol,
    evaluate,
    identity,
    leaky,
    maximum,
    minimum,
    plus,
    product,
    trace,
    trace_afresh,
)
from pycaffe_lite.ir.tensor import Tensor

IDENTITY = Elementwise(trace(identity, 1))
SUM = Elementwise(trace(plus, 2))


def input_count(form: Elementwise) -> int:
    return form.formula.arity - len(form.constants)


def nested(inner: Elementwise, outer: Elementwise, position: int = 0) -> Elementwise:
    """`outer`, with the inputs of `inner` in the place of its input at `position`."""
    if inner is IDENTITY:
        return outer
    counts = input_count(inner), input_count(outer)
    formula = _nested_formula(inner.formula, outer.formula, *counts, position)
    broadcasts = inner.broadcasts or outer.broadcasts
    per_channel = [position + each for each in inner.per_channel]
    added = input_count(inner) - 1
    per_channel += [each if each < position else each + added for each in outer.per_channel]
    return Elementwise(formula, inner.constants + outer.constants, broadcasts, tuple(per_channel))


@functools.lru_cache(maxsize=1024)
def _nested_formula(
    inner: Formula, outer: Formula, inner_inputs: int, outer_inputs: int, position: int
) -> Formula:
    inputs = inner_inputs + outer_inputs - 1
    outer_constants = inputs + inner.arity - inner_inputs

    def function(*symbols: Symbol) -> tuple[Symbol, ...]:
        own = symbols[position : position + inner_inputs]
        (value,) = evaluate(inner, *own, *symbols[inputs:outer_constants])
        after = symbols[position + inner_inputs : inputs]
        constants = symbols[outer_constants:]
        return evaluate(outer, *symbols[:position], value, *after, *constants)

    return trace_afresh(function, outer_constants + outer.arity - outer_inputs)


def _then(before: Elementwise, function: Function, constant: Constant, axes: int) -> Elementwise:
    if isinstance(constant, Tensor):
        along_channels = (constant.size, *[1] * (axes - 2)) if constant.size > 1 else ()
        constant = constant.reshape(*along_channels)
    return nested(before, Elementwise(trace(function, 2), (constant,)))


def as_formula(form: forms.Form | None, axes: int) -> Elementwise | None:
    """For inputs with this many axes. None if the form is not element-wise."""
    result = IDENTITY
    match form:
        case Elementwise():
            return form
        case forms.Sum():
            return SUM
        case forms.ChannelAffine():
            if form.scale != 1:
                result = _then(result, product, form.scale, axes)
            if form.shift != 0:
                result = _then(result, plus, form.shift, axes)
            return result
        case forms.Activation():
            if form.slopes is not None:
                result = _then(result, leaky, form.slopes, axes)
            if form.low > -inf:
                result = _then(result, maximum, form.low, axes)
            if form.high < inf:
                result = _then(result, minimum, form.high, axes)
            return result
    return None


def simplest_form(formula: Formula) -> forms.ChannelAffine | forms.Activation | None:
    """Recognises a line and a clamp, which can become a part of the convolution before them."""
    if formula.arity != 1 or len(formula.results) != 1:
        return None
    stages = _stages(formula)
    if stages and {op for op, _ in stages} <= {"add", "mul"}:
        scale, shift = 1.0, 0.0
        for op, number in stages:
            if op == "mul":
                scale *= number
            shift = shift * number if op == "mul" else shift + number
        return forms.ChannelAffine(scale, shift)
    bounds = dict(stages)
    low, high = bounds.get("max", -inf), bounds.get("min", inf)
    if stages and bounds.keys() <= {"max", "min"} and len(bounds) == len(stages) and low <= high:
        return forms.Activation(None, low, high)
    return None


def _stages(formula: Formula) -> list[tuple[str, float]]:
    """The formula as operations between the value so far and a number; empty if it is not so."""
    stages = []
    term = formula.terms[formula.results[0]]
    while term.op != "input":
        operands = [formula.terms[source] for source in term.sources]
        if term.op in ("add", "mul") and operands[0].op == "literal":
            operands.reverse()
        if len(operands) != 2 or operands[1].op != "literal":
            return []
        stages.append((term.op, operands[1].value))
        term = operands[0]
    return stages[::-1]
