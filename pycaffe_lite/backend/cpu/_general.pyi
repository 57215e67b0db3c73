from collections.abc import Mapping

from pycaffe_lite.backend.cpu._threads import Step
from pycaffe_lite.backend.memory import Array
from pycaffe_lite.backend.ops import Windows

class ConvolutionStep(Step):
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

class ProductStep(Step):
    def __init__(self, shape: Mapping[str, object], a: Array, b: Array, c: Array) -> None: ...
