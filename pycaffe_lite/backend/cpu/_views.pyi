from pycaffe_lite.backend.cpu._kernels import Isa
from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.backend.cpu.bytecode import Bytecode
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Tensor

class Elementwise:
    def __init__(
        self, bytecode: Bytecode, scalars: Array, inputs: int, fold: int, accumulates: bool
    ) -> None: ...
    def bind(self, isa: Isa, l1_floats: int, tensors: list[Tensor]) -> Call: ...
