"""Between an epilogue and element-wise operations, in both directions."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from pycaffe_lite.ir import elementwise, forms, ops
from pycaffe_lite.ir.epilogue import NO_EPILOGUE, Epilogue
from pycaffe_lite.ir.tensor import Tensor


def with_activation(epilogue: Epilogue, form: forms.Form | None) -> Epilogue | None:
    """None unless the form is an activation, and the epilogue has room for one."""
    if not isinstance(form, forms.Activation) or epilogue.has_activation:
        return None
    return epilogue._replace(slopes=form.slopes, low=form.low, high=form.high)


def attach_activations(operations: Sequence[ops.Op]) -> list[ops.Op]:
    """A convolution takes over the activation that overwrites its result."""
    kept: list[ops.Op] = []
    for op in operations:
        before = kept[-1] if kept else None
        if isinstance(before, ops.Convolve) and isinstance(op, ops.Map) and _overwrites(op, before):
            epilogue = with_activation(before.epilogue, elementwise.simplest_form(op.formula))
            if epilogue:
                kept[-1] = dataclasses.replace(before, epilogue=epilogue)
                continue
        kept.append(op)
    return kept


def _overwrites(op: ops.Map, convolve: ops.Convolve) -> bool:
    if convolve.direction is ops.Direction.BACKWARD_WEIGHTS:
        return False
    result = convolve.result.grouped()
    return all(
        isinstance(view, Tensor) and view.is_dense and view.grouped() == result
        for view in (*op.inputs, *op.outputs)
    )


def as_maps(epilogue: Epilogue, sums: Tensor) -> list[ops.Map]:
    """The epilogue as a pass of its own, if it needs one, over sums whose filters lie on axis 1."""
    if epilogue == NO_EPILOGUE:
        return []
    stages = (
        forms.ChannelAffine(epilogue.scale or 1.0, epilogue.bias or 0.0),
        forms.Sum() if epilogue.residual else None,
        forms.Activation(epilogue.slopes, epilogue.low, epilogue.high),
    )
    whole = elementwise.IDENTITY
    for stage in stages:
        form = elementwise.as_formula(stage, len(sums.shape))
        if form and form is not elementwise.IDENTITY:
            whole = elementwise.nested(whole, form)
    residuals = [epilogue.residual.reshape(*sums.shape)] if epilogue.residual else []
    return [ops.Map((sums,), whole.formula, (sums, *residuals, *whole.constants))]
