"""The lowering behind freeze/elastic.py: only operations whose size can be patched."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cpu._tuned import TranspositionCall, WindowCall
from pycaffe_lite.backend.cpu.channels_last import ops as last
from pycaffe_lite.backend.cpu.choice import Choice
from pycaffe_lite.backend.cpu.lowering import CpuLowering
from pycaffe_lite.backend.cpu.machine import Machine
from pycaffe_lite.backend.cpu.problem import Problem
from pycaffe_lite.backend.lowering import Lowering, Resizer, shapes_by_forms
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.ir import forms
from pycaffe_lite.ir.memory import DType
from pycaffe_lite.ir.steps import Segment, Step
from pycaffe_lite.ir.tensor import Shape, require_within_limits

# For each convolution. The smallest images of such a class take as long as their planning would.
MOST_PRODUCTS = 50_000_000


def _keeps_to_windows(step: Step) -> bool:
    form = step.form
    if isinstance(form, forms.Convolution):
        return step.describer is None
    if isinstance(form, forms.Pool):
        return form.kernel is not None
    if isinstance(form, forms.Softmax):
        return form.axis == 1
    return isinstance(form, (forms.LocalResponse, forms.Part))


def elastic_lowering(
    segment: Segment, shapes: Sequence[Shape], dtype: DType, machine: Machine
) -> Lowering | None:
    if not all(map(_keeps_to_windows, segment.steps)):
        return None
    try:
        known = shapes_by_forms(segment, shapes)
        for shape in known.values():
            require_within_limits(shape)
    except CaffeError:  # the net takes only certain sizes
        return None
    products = [
        step.form.weights.size * prod(known[step.outputs[0]]) // step.form.filters
        for step in segment.steps
        if isinstance(step.form, forms.Convolution)
    ]
    if not 0 < sum(products) <= MOST_PRODUCTS * len(products):
        return None
    lowering = _ElasticLowering(segment, shapes, dtype, machine)
    lowering.run()
    is_patchable = all(isinstance(op, (last.WindowOp, last.Turn)) for op in lowering.program.ops)
    return lowering if is_patchable else None


class _ElasticLowering(CpuLowering):
    def planar_choice(self, problem: Problem, is_exact: bool) -> Choice:
        return Choice()

    def join_bands(self) -> None:
        """Bands are laid out for one size."""

    def resizers(self, calls: Sequence[Call]) -> list[Resizer]:
        values = {
            tensor.memory: value for value, tensor in [*self.planar.items(), *self.last.items()]
        }
        resizers = []
        for op, call in zip(self.program.ops, calls, strict=True):
            assert isinstance(op, (last.WindowOp, last.Turn))
            assert isinstance(call, (WindowCall, TranspositionCall))
            resizers.append(Resizer(call.resize, values[op.image.memory], values[op.output.memory]))
        return resizers
