from collections.abc import Callable, Sequence
from typing import Any

from pycaffe_lite.backend.base import Target
from pycaffe_lite.backend.cpu._plan import Plan
from pycaffe_lite.ir.memory import Array, DType
from pycaffe_lite.ir.tensor import Shape

class SizedPlan:
    plan: Plan
    def __init__(
        self,
        plan: Plan,
        dtype: DType,
        input_shapes: list[Shape],
        output_shapes: list[Shape],
        finishers: list[Callable[[Array], Array] | None],
    ) -> None: ...
    def run(self, inputs: Sequence[Array], targets: Sequence[Target | None]) -> list[Array]: ...

class Replay:
    def __init__(
        self, sized: SizedPlan, input_names: list[str], output_positions: dict[str, int]
    ) -> None: ...
    def __call__(self, given: dict[str, Any]) -> dict[str, Array] | None: ...
