"""One executable for a whole class of image sizes, for nets that run faster than they are planned.

It is planned for the largest size of the class, and each call patches its own size in. The class
follows from the size alone, so what came before changes neither the speed nor the bits.
"""

from __future__ import annotations

from collections.abc import Sequence

from pycaffe_lite.backend.base import Backend
from pycaffe_lite.backend.lowering import Lowering, shapes_by_forms
from pycaffe_lite.backend.ports import Port
from pycaffe_lite.freeze.arena import Placement
from pycaffe_lite.freeze.executable import Executable
from pycaffe_lite.ir.tensor import Shape, Tensor

SMALLEST_SIDE = 64


def size_class(shape: Shape) -> Shape:
    """Each side of the images, rounded up to a power of two."""
    return (*shape[:2], *[max(1 << (side - 1).bit_length(), SMALLEST_SIDE) for side in shape[2:]])


class ElasticExecutable(Executable):
    def __init__(self, lowering: Lowering, placement: Placement, backend: Backend) -> None:
        super().__init__(lowering, placement, backend, may_point=False)
        self._segment = lowering.segment
        self._resizers = lowering.resizers(self.calls)
        self._tensors = lowering.inputs, lowering.outputs
        self._fitted: Sequence[Shape] | None = None

    def fit(self, given: Sequence[Shape]) -> None:
        if given == self._fitted:
            return
        shapes = shapes_by_forms(self._segment, given)
        self._fitted = None  # in case of an interrupt
        for resize, source, result in self._resizers:
            resize(shapes[source], shapes[result])
        inputs, outputs = self._tensors
        self.inputs = _ports(inputs, given)
        self.outputs = _ports(outputs, [shapes[value] for value in self._segment.outputs])
        self._fitted = given


def _ports(tensors: Sequence[Tensor], shapes: Sequence[Shape]) -> list[Port]:
    return [
        Port(Tensor(t.memory, shape, None, t.offset))
        for t, shape in zip(tensors, shapes, strict=True)
    ]
