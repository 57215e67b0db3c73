"""FormulaLayer: a user's layer that is given as arithmetic on single elements."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from pycaffe_lite.errors import InvalidTypeError, UnsupportedError, located, require
from pycaffe_lite.ir import coordinates, derivative, forms
from pycaffe_lite.ir.elementwise import simplest_form
from pycaffe_lite.ir.formula import Formula, literals_as_inputs, trace_afresh
from pycaffe_lite.ir.program import Program
from pycaffe_lite.layer.bases.builtin import at_least
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pair, Pairs, Shapes, Tensors
from pycaffe_lite.layer.bases.layer import Blobs, Layer


class _Computer(ComputeLayer):
    """Runs a traced formula. Kept apart from FormulaLayer, whose attributes are the user's."""

    bottoms = at_least(0)
    tops = at_least(1)
    works_in_place = True
    formula: Formula | None = None
    fixed_map = coordinates.KEPT

    def _elementwise(self) -> forms.Elementwise:
        assert self.formula
        formula, literals = literals_as_inputs(self.formula)
        weights = [pair.data for pair in self.weights]
        broadcasts = self.formula.arity > 1 or bool(weights)
        return forms.Elementwise(formula, (*weights, *literals), broadcasts)

    def resolve(self, bottom: Shapes) -> Shapes:
        shapes = [blob._array_shape for blob in self.blobs]
        self.expect_weights(*((shape, 0) for shape in shapes))
        return [forms.broadcast_shape([*bottom, *shapes])] * self.top_count

    def form(self) -> forms.Form:
        assert self.formula
        simplest = None if self.blobs else simplest_form(self.formula)
        return simplest or self._elementwise()

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        form = self._elementwise()
        program.apply(tuple(top), form.formula, *bottom, *form.constants)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        assert self.formula
        arguments: list[Pair] = [*bottom, *self.weights]
        known = [*(pair.data for pair in arguments), *(y.diff for y in top)]
        # In place, the first bottom's diff replaces the top's, so it comes last.
        for position, argument in reversed(list(enumerate(arguments))):
            if not argument.wanted:
                continue
            formula, literals = literals_as_inputs(derivative.gradient(self.formula, position))
            is_weight = position >= len(bottom)
            if is_weight or argument.diff.shape != top[0].diff.shape:
                program.sum_formula(argument.diff, formula, *known, *literals, accumulate=is_weight)
            else:
                program.apply((argument.diff,), formula, *known, *literals)


class FormulaLayer(Layer):
    """Subclass this and write `formula`. The gradient is derived from it.

    The layer trains, works in place, fuses, exports, and runs on the GPU. `setup` may set
    attributes for the formula to use, and add blobs for it to learn.
    """

    formula: Callable[..., Any]
    """``formula(self, x, ...)`` gives one element of the top, or a tuple with one for each top.

    It has an argument for each bottom, and then for each of `self.blobs`. They broadcast as in
    NumPy. It may use operators, abs() and the functions of `pycaffe_lite.formula`.
    """

    @functools.cached_property
    def _computer(self) -> _Computer:
        return _Computer(self.layer_param)

    def _trace(self, arity: int) -> Formula:
        if not hasattr(self, "formula"):
            raise UnsupportedError(f"{type(self).__name__} has no formula method")
        try:
            return trace_afresh(self.formula, arity)
        except TypeError:
            _require_arity(self.formula, arity, len(self.blobs))
            raise

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        """Traces the formula again, since an attribute that it uses may have changed."""
        computer = self._computer
        vars(computer)["blobs"] = self.blobs
        with located(layer=computer.name):
            require(bottom or self.blobs, "a formula needs a bottom or a blob")
            formula = self._trace(len(bottom) + len(self.blobs))
            results = len(formula.results)
            require(results == len(top), f"the formula gives {results} values for {len(top)} tops")
        if formula != computer.formula:
            computer.invalidate()
            computer.formula = formula
        if not computer._is_set_up:
            computer.setup(bottom, top)
        computer.reshape(bottom, top)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        # A subclass's own reshape need not call ours, which does the tracing.
        has_own_reshape = getattr(self.reshape, "__func__", None) is not FormulaLayer.reshape
        if has_own_reshape or not self._computer._is_set_up:
            FormulaLayer.reshape(self, bottom, top)
        self._computer.forward(bottom, top)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        self._computer.backward(top, propagate_down, bottom)


def _require_arity(formula: Callable[..., Any], arity: int, blobs: int) -> None:
    try:
        inspect.signature(formula).bind(*range(arity))
    except TypeError:
        raise InvalidTypeError(
            f"the formula needs an argument for each of {arity - blobs} bottom(s) and {blobs} "
            f"blob(s), and takes {inspect.signature(formula)}"
        ) from None
