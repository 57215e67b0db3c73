from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.ir.tensor import Tensor

def bind(key: Tensor, output: Tensor) -> Call: ...
