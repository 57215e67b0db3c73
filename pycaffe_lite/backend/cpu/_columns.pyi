from pycaffe_lite.backend.cpu._threads import Call
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.windows import Windows

class ColumnsCall(Call):
    def __init__(
        self,
        windows: Windows,
        force_nd: bool,
        channels: int,
        image: Array,
        columns: Array,
        to_image: bool,
    ) -> None: ...
