from collections.abc import Sequence

from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.ir.forms import Detect
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape, Tensor

def decode(priors: Array, offsets: Array, code: int, extra: float = 0) -> Array: ...
def suppress(
    boxes: Array,
    threshold: float,
    extra: float = 0,
    eta: float = 1,
    most: int = -1,
    divisor: int = 0,
) -> Array: ...
def table_shape(form: Detect, shapes: list[Shape]) -> Shape: ...
def bind(form: Detect, inputs: Sequence[Tensor | Array], table: Tensor | Array) -> Call: ...
def rows_of(table: Array) -> tuple[Array, Array]: ...
