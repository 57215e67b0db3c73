from collections.abc import Mapping

from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.tensor import Tensor

def convolution(tiling: Mapping[str, object], op: ops.Convolve) -> Call: ...
def product(shape: Mapping[str, object], a: Tensor, b: Tensor, c: Tensor) -> Call: ...
