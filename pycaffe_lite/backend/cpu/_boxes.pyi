from pycaffe_lite.ir.forms import Detect
from pycaffe_lite.ir.memory import Array

def decode(priors: Array, offsets: Array, code: int, extra: float = 0) -> Array: ...
def suppress(
    boxes: Array,
    threshold: float,
    extra: float = 0,
    eta: float = 1,
    most: int = -1,
    divisor: int = 0,
) -> Array: ...
def detect(form: Detect, priors: int, *inputs: Array) -> Array: ...
def rows_of(table: Array) -> tuple[Array, Array]: ...
