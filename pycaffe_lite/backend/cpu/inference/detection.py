"""SSD's boxes inside a plan. The result is a table with room for all that could be found."""

from __future__ import annotations

from pycaffe_lite.backend.cpu import _boxes
from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.backend.cpu.inference.described import Described
from pycaffe_lite.backend.cpu.machine import Machine
from pycaffe_lite.ir import forms
from pycaffe_lite.ir.steps import Step
from pycaffe_lite.ir.tensor import Shape, Tensor


class Detection(Described):
    def __init__(self, step: Step, form: forms.Detect) -> None:
        super().__init__(step)
        self._form = form

    def result_shapes(self, given: list[Shape]) -> list[Shape]:
        return [_boxes.table_shape(self._form, given)]

    def calls(
        self, machine: Machine, inputs: list[Tensor], outputs: list[Tensor], how: str
    ) -> list[Call] | None:
        return [_boxes.bind(self._form, inputs, outputs[0])] if how == "dense" else None
