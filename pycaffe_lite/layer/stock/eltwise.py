"""Eltwise: the sum, product or maximum of bottoms of one shape."""

from __future__ import annotations

import functools
import operator

from pycaffe_lite.errors import require
from pycaffe_lite.ir import coordinates, forms
from pycaffe_lite.ir.forms import require_same
from pycaffe_lite.ir.formula import Function, Symbol, maximum, product, trace, where
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import at_least
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto.caffe_pb2 import EltwiseParameter

TERMS_PER_PASS = 6


def _sum(*terms: Symbol) -> Symbol:
    return functools.reduce(operator.add, terms)


def _product(*terms: Symbol) -> Symbol:
    return functools.reduce(operator.mul, terms)


def _maximum(*terms: Symbol) -> Symbol:
    return functools.reduce(maximum, terms)


def _weighted_sum(*terms: Symbol) -> Symbol:
    return _sum(*map(operator.mul, terms[::2], terms[1::2]))


def _sum_with_factors_last(*operands: Symbol) -> Symbol:
    count = len(operands) // 2
    return _sum(*map(operator.mul, operands[:count], operands[count:]))


def describe_fold(
    program: Program, result: Tensor, terms: Tensors, function: Function = _sum
) -> None:
    program.map(result, function, *terms[:TERMS_PER_PASS])
    for start in range(TERMS_PER_PASS, len(terms), TERMS_PER_PASS):
        program.map(result, function, result, *terms[start : start + TERMS_PER_PASS])


@register_layer("Eltwise")
class Eltwise(ComputeLayer):
    blocks = ("eltwise_param",)
    bottoms = at_least(1)
    works_in_place = True
    fixed_map = coordinates.KEPT

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.eltwise_param
        given = len(param.coeff)
        is_scaling = given and param.operation == param.SUM  # as in FlowNet
        require(len(bottom) > 1 or is_scaling, "Eltwise takes 2 or more bottoms, or 1 with a coeff")
        require(
            given in (0, len(bottom)), f"{given} coeff values are given for {len(bottom)} bottoms"
        )
        require(not given or param.operation != param.PROD, "only SUM takes coeff")
        self.operation = param.operation
        self.coefficients = list(param.coeff) or [1.0] * len(bottom)
        return [self.top_shape(bottom)]

    def top_shape(self, bottom: Shapes) -> Shape:
        require_same(bottom)
        return bottom[0]

    def form(self) -> forms.Form | None:
        terms = len(self.coefficients)
        if terms > TERMS_PER_PASS:
            return None
        if self.operation != EltwiseParameter.SUM:
            function = _product if self.operation == EltwiseParameter.PROD else _maximum
            return forms.Elementwise(trace(function, terms))
        if self.coefficients == [1, 1]:
            return forms.Sum()
        if set(self.coefficients) == {1}:
            return forms.Elementwise(trace(_sum, terms))
        return forms.Elementwise(trace(_sum_with_factors_last, 2 * terms), (*self.coefficients,))

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        if self.operation != EltwiseParameter.SUM:
            function = _product if self.operation == EltwiseParameter.PROD else _maximum
            describe_fold(program, top[0], bottom, function)
        elif set(self.coefficients) == {1}:
            describe_fold(program, top[0], bottom)
        else:
            terms = [term for pair in zip(bottom, self.coefficients, strict=True) for term in pair]
            for start in range(0, len(terms), 2 * TERMS_PER_PASS):
                so_far: list[Tensor | float] = [top[0], 1.0] if start else []
                program.map(
                    top[0], _weighted_sum, *so_far, *terms[start : start + 2 * TERMS_PER_PASS]
                )

    def passes_gradient_on(self, index: int) -> bool:
        return self.operation == EltwiseParameter.SUM and self.coefficients[index] == 1

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        dy = top[0].diff
        if self.operation == EltwiseParameter.MAX:
            winner = self._describe_winner(program, [x.data for x in bottom])
        for index, x in reversed(list(enumerate(bottom))):  # in place, the first diff is dy itself
            if not x.wanted:
                continue
            if self.passes_gradient_on(index):
                program.copy(x.diff, dy)
            elif self.operation == EltwiseParameter.SUM:
                program.map(x.diff, product, dy, self.coefficients[index])
            elif self.operation == EltwiseParameter.MAX:
                program.map(
                    x.diff, lambda dy, winner, i: where(winner == i, dy, 0), dy, winner, index
                )
            else:
                others = [other.data for other in bottom if other is not x]
                describe_fold(program, x.diff, [dy, *others], _product)

    def _describe_winner(self, program: Program, terms: Tensors) -> Tensor:
        """As in Caffe, a tie goes to the second of the first two bottoms, then to the earlier."""
        results = self.scratch("best", terms[0].shape), self.scratch("winner", terms[0].shape)
        program.map(results, lambda a, b: (maximum(a, b), 1 - (a > b)), *terms[:2])
        for index in range(2, len(terms)):
            program.map(
                results,
                lambda best, winner, x, i: (maximum(best, x), where(x > best, i, winner)),
                *(*results, terms[index], index),
            )
        return results[1]
