from typing import Any

from pycaffe_lite.backend.cpu._plan import Plan
from pycaffe_lite.backend.cpu._views import Elementwise
from pycaffe_lite.backend.cpu.inference._costs import CostModel
from pycaffe_lite.backend.cpu.inference.described import Described
from pycaffe_lite.ir.memory import DType
from pycaffe_lite.ir.tensor import Shape

class Value:
    host: int
    position: int
    def __init__(self, rank: int) -> None: ...

class Node:
    inputs: list[Value]
    outputs: list[Value]
    def __init__(
        self,
        described: Described,
        inputs: list[Value],
        outputs: list[Value],
        *settings: Any,
        **more: Any,
    ) -> None: ...

class Planner:
    def __init__(
        self,
        nodes: list[Node],
        values: list[Value],
        inputs: list[Value],
        outputs: list[Value],
        dtype: DType,
        copying: Elementwise,
    ) -> None: ...
    def reshape(self, shapes: list[Shape], costs: CostModel) -> tuple[Plan, list[Shape]]: ...
