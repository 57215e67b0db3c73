from collections.abc import Mapping

from pycaffe_lite.backend.cpu._threads import Call
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.windows import Windows

class ConvolutionCall(Call):
    def __init__(
        self,
        tiling: Mapping[str, object],
        windows: Windows,
        force_nd: bool,
        image: Array,
        weights: Array,
        bias: Array | None,
        output: Array,
    ) -> None: ...

class ProductCall(Call):
    def __init__(self, shape: Mapping[str, object], a: Array, b: Array, c: Array) -> None: ...
