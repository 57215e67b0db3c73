"""A net as steps from values to values. A value is written once, so nothing works in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from pycaffe_lite.ir.forms import Form
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.records import Record


class Value:
    """An array between steps. `shape` is the one that it had when the flow was made."""

    __slots__ = ("shape",)

    def __init__(self, shape: Shape) -> None:
        self.shape = shape


class Describer(Protocol):
    """A layer that can write its forward program for inputs of any shape."""

    def resolved_for(self, bottom: Sequence[Shape]) -> tuple[Describer, Sequence[Shape]]:
        """A copy for these shapes, and the shapes of its results."""

    def describe_forward(
        self, program: Program, bottom: Sequence[Tensor], top: Sequence[Tensor]
    ) -> None: ...


class Step(Record):
    """A step that a layer made has its `describer`, and perhaps a form. One that a pass made has
    only a form. With neither, it is opaque: no backend can lower it."""

    name: str
    inputs: list[Value]
    outputs: list[Value]
    form: Form | None = None
    describer: Describer | None = None

    @property
    def is_opaque(self) -> bool:
        return self.form is None and self.describer is None


class Flow(Record):
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    steps: list[Step]

    def uses(self) -> Counter[Value]:
        uses = Counter(self.outputs.values())
        for step in self.steps:
            uses.update(step.inputs)
        return uses


class Segment(Record):
    """Steps of which none is opaque, so that all their shapes follow from those of `inputs`."""

    steps: list[Step]
    inputs: list[Value]
    outputs: list[Value]
