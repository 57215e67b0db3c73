from pycaffe_lite.backend.cpu._threads import Call
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape

class RowsCall(Call):
    def __init__(
        self, action: str, sizes: Shape, table: Array, indices: Array, rows: Array
    ) -> None: ...

class BoxPoolCall(Call):
    def __init__(
        self, shape: Shape, pooled_shape: Shape, backward: bool, *arrays: Array | None
    ) -> None: ...
