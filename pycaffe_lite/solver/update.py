"""Clipping, decay, the rule and the change of the weights, as one pass over each parameter."""

from __future__ import annotations

import functools

from pycaffe_lite.backend.mode import active
from pycaffe_lite.blob import Blob, stamp_of
from pycaffe_lite.errors import require
from pycaffe_lite.graph.parameters import Learnable
from pycaffe_lite.ir.formula import Function, Symbol, sign, sqrt, square, where
from pycaffe_lite.ir.memory import DType
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.proto.caffe_pb2 import SolverParameter
from pycaffe_lite.solver.rules import Rule, Settings


@functools.cache
def _formula(rule: Rule, is_l1: bool) -> Function:
    def update(
        rate: Symbol,
        shrink: Symbol,
        rate_mult: Symbol,
        decay: Symbol,
        momentum: Symbol,
        momentum2: Symbol,
        rms_decay: Symbol,
        delta: Symbol,
        weight: Symbol,
        diff: Symbol,
        *history: Symbol,
    ) -> tuple[Symbol, ...]:
        settings = Settings(rate * rate_mult, momentum, momentum2, rms_decay, delta)
        gradient = diff * shrink + decay * (sign(weight) if is_l1 else weight)
        step, *after = rule.step(settings, gradient, *history)
        return weight - step, step, *after

    return update


def _clipped(squares: Symbol, limit: Symbol, share: Symbol) -> Symbol:
    return where(sqrt(squares) > limit, limit / sqrt(squares), 1) * share


class Updater:
    """What changes from step to step lies in tensors, so the program is bound only once."""

    def __init__(self, rule: Rule, learnables: list[Learnable], dtype: DType) -> None:
        self._rule, self.learnables = rule, learnables
        self.history = [Blob(shape, dtype=dtype) for shape in self.history_shapes()]
        self._rate, self._shrink = Tensor.empty((), dtype), Tensor.empty((), dtype)
        self._described: object = None
        self._program, self._last_rate = Program(), float("nan")

    def history_shapes(self) -> list[Shape]:
        """In Caffe's order."""
        return [each.blob._array_shape for each in self.learnables] * self._rule.histories

    def apply(self, param: SolverParameter, rate: float) -> None:
        """Afterwards each diff holds the step that was subtracted, as in Caffe."""
        settings = param.momentum, param.momentum2, param.rms_decay, param.delta
        others = (
            param.weight_decay,
            param.regularization_type,
            param.clip_gradients,
            param.iter_size,
        )
        described = settings, others, stamp_of(*[each.blob for each in self.learnables])
        if described != self._described:
            self._program, self._described = self._describe(param, settings), described
        if rate != self._last_rate:
            self._rate.memory.overwrite(None)
            self._rate.memory.host[0] = self._last_rate = min(rate, 3e38)
        self._program.run(active.backend)

    def _distinct(self) -> dict[int, Learnable]:
        """By position. A blob that a user has put into two layers takes one step."""
        first: dict[Blob, int] = {}
        for index, each in enumerate(self.learnables):
            first.setdefault(each.blob, index)
        return {index: self.learnables[index] for index in first.values()}

    def _describe(self, param: SolverParameter, settings: tuple[float, ...]) -> Program:
        program, share = Program(is_whole_pass=True), 1 / param.iter_size
        program.copy(self._shrink, share if param.clip_gradients < 0 else 0.0)
        distinct = self._distinct()
        if param.clip_gradients >= 0:
            for each in distinct.values():
                program.sum(self._shrink, square, each.blob._tensor(diff=True), accumulate=True)
            program.map(self._shrink, _clipped, self._shrink, param.clip_gradients, share)

        formula = _formula(self._rule, param.regularization_type == "L1")
        for index, each in distinct.items():
            history = self.history[index :: len(self.learnables)]
            for blob in history:
                if blob._data.is_blank:  # loading weights may have given it another shape
                    blob.reshape_like(each.blob)
            require(
                history[0].count == each.blob.count,
                f"a blob of {each.owner!r} has changed its size",
            )
            data, diff = each.blob._tensor(), each.blob._tensor(diff=True)
            arrays = tuple(t.grouped() for t in (data, diff, *(blob._tensor() for blob in history)))
            if each.spec.lr_mult:
                own = each.spec.lr_mult, param.weight_decay * each.spec.decay_mult
                program.map(arrays, formula, self._rate, self._shrink, *own, *settings, *arrays)
            elif not diff.memory.is_blank:
                program.copy(diff, 0.0)
        return program
