"""Derives a formula's gradient.

Slopes are carried forwards from one input. So the side of a `where` that is not taken cannot
spoil the result, even if it is NaN there.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pycaffe_lite.ir.formula import (
    Formula,
    Symbol,
    apply,
    evaluate_terms,
    log,
    sigmoid,
    sign,
    trace_afresh,
    where,
)

Slope = Any  # a symbol, or a number where it is known
FLAT = {"floor", "lt", "le", "eq", "ne"}


def _is(slope: Slope, number: float) -> bool:
    return not isinstance(slope, Symbol) and bool(slope == number)


def _times(factor: Slope, slope: Slope) -> Slope:
    if _is(slope, 0):
        return 0
    return factor if _is(slope, 1) else factor * slope


def _plus(a: Slope, b: Slope) -> Slope:
    if _is(a, 0):
        return b
    return a if _is(b, 0) else a + b


def _slope_of_function(op: str, x: Symbol, y: Symbol, dx: Slope) -> Slope:
    match op:
        case "neg":
            return -dx
        case "abs":
            return _times(sign(x), dx)
        case "sqrt":
            return where(dx == 0, 0, dx / (2 * y))  # a clamped argument may well be 0
        case "exp":
            return _times(y, dx)
        case "log":
            return dx / x
        case "log1p":
            return dx / (1 + x)
        case "tanh":
            return _times(1 - y * y, dx)
        case "sigmoid":
            return _times(y * (1 - y), dx)
        case "softplus":
            return _times(sigmoid(x), dx)
    raise NotImplementedError(op)


def _slope_of_power(a: Slope, b: Slope, y: Symbol, da: Slope, db: Slope) -> Slope:
    by_base: Slope = 0
    by_power: Slope = 0
    if not _is(da, 0) and not _is(b, 0):
        by_base = where(da == 0, 0, _times(b * a ** (b - 1), da))
    if not _is(db, 0):
        by_power = where(y == 0, 0, _times(y * log(a), db))
    return _plus(by_base, by_power)


def _slope_of_operator(op: str, a: Slope, b: Slope, y: Symbol, da: Slope, db: Slope) -> Slope:
    match op:
        case "add":
            return _plus(da, db)
        case "sub":
            return _plus(da, -db)
        case "mul":
            return _plus(_times(b, da), _times(a, db))
        case "div":
            return apply("div", _plus(da, -_times(y, db)), b)
        case "pow":
            return _slope_of_power(a, b, y, da, db)
        case "max":
            return where(a > b, da, db)
        case "min":
            return where(a < b, da, db)
    raise NotImplementedError(op)


def _slopes(formula: Formula, values: Sequence[Slope], position: int) -> list[Slope]:
    """Of each term, with respect to one input."""
    slopes: list[Slope] = [int(index == position) for index in range(formula.arity)]
    for term, y in list(zip(formula.terms, values, strict=True))[formula.arity :]:
        operands = [values[source] for source in term.sources]
        given = [slopes[source] for source in term.sources]
        if term.op in FLAT or all(_is(slope, 0) for slope in given):
            slopes.append(0)
        elif term.op == "where":
            slopes.append(where(operands[0], given[1], given[2]))
        elif len(operands) == 1:
            slopes.append(_slope_of_function(term.op, operands[0], y, given[0]))
        else:
            slopes.append(_slope_of_operator(term.op, operands[0], operands[1], y, *given))
    return slopes


def gradient(formula: Formula, position: int) -> Formula:
    """One input's gradient, as a formula of all the inputs and then the results' gradients."""

    def function(*symbols: Symbol) -> Slope:
        values = evaluate_terms(formula, *symbols[: formula.arity])
        slopes = _slopes(formula, values, position)
        total: Slope = 0
        for result, dy in zip(formula.results, symbols[formula.arity :], strict=True):
            total = _plus(total, _times(dy, slopes[result]))
        return total

    return trace_afresh(function, formula.arity + len(formula.results))
