"""The base of layers that change with the number of their forward passes."""

from __future__ import annotations

from typing import Any

from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.compute import ComputeLayer
from pycaffe_lite.layer.bases.layer import Blobs


class CountingLayer(ComputeLayer):
    """`passes` lies on the device, so that no program changes. A snapshot holds it."""

    has_memory = True

    def first_count(self) -> int:
        return 0

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        super().prepare(bottom, top)
        self.passes = Tensor.holding(self.first_count(), self.blobs.dtype)

    def describe_count(self, program: Program) -> None:
        program.map(self.passes, lambda passes: passes + 1, self.passes)

    def continue_from(self, original: Any) -> None:
        self.passes = Tensor(original.passes.memory.copy(), ())

    def save_state(self) -> Any:
        return float(self.passes.to_numpy()) if self.has_memory else None

    def load_state(self, state: Any) -> None:
        if state is not None:
            self.passes.memory.overwrite(None)
            self.passes.host_view()[...] = float(state)
