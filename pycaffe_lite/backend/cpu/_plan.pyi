from collections.abc import Callable

from pycaffe_lite.ir.memory import Array, DType
from pycaffe_lite.ir.tensor import Shape, Tensor

MAX_THREADS: int

def set_threads(count: int) -> None: ...
def record_tasks(run: Callable[[], object], log: Array) -> Array: ...
def release_workspaces() -> None: ...
def new_output(shape: Shape, dtype: DType) -> Array: ...
def as_input(array: Array, dtype: DType) -> Array: ...

class Call:
    algorithm: str
    layer: str
    layout: str
    stages: list[Call] | None
    nanoseconds: int

class HostCall(Call):
    def __init__(
        self, algorithm: str, function: Callable[..., object], *tensors: Tensor
    ) -> None: ...

class Plan:
    calls: list[Call]
    uses_blas: bool
    def __init__(self, calls: list[Call], threads: int) -> None: ...
    def __call__(self, *given: Array) -> None: ...
