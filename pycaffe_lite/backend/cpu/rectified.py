"""A convolution and the ReLU that overwrites its result, as one operation."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from math import inf

from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import maximum, trace
from pycaffe_lite.ir.tensor import Tensor

RELU = trace(lambda x: maximum(x, 0), 1)


@dataclasses.dataclass(slots=True)
class Rectified(ops.Convolve):
    def relu(self) -> ops.Map:
        """For an algorithm that cannot rectify as it stores."""
        return ops.Map((self.result,), RELU, (self.result,))


def lowest_result(op: ops.Convolve) -> float:
    return 0 if isinstance(op, Rectified) else -inf


def _is_relu_on(op: ops.Op, result: Tensor) -> bool:
    if not (isinstance(op, ops.Map) and op.formula == RELU):
        return False
    return all(
        isinstance(view, Tensor) and view.is_dense and view.grouped() == result.grouped()
        for view in (*op.inputs, *op.outputs)
    )


def with_rectified(operations: Sequence[ops.Op]) -> list[ops.Op]:
    kept: list[ops.Op] = []
    for op in operations:
        before = kept[-1] if kept else None
        if (
            type(before) is ops.Convolve
            and before.direction is not ops.Direction.BACKWARD_WEIGHTS
            and _is_relu_on(op, before.result)
        ):
            fields = (getattr(before, field.name) for field in dataclasses.fields(before))
            kept[-1] = Rectified(*fields)
        else:
            kept.append(op)
    return kept
