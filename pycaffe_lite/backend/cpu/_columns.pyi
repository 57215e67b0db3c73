from pycaffe_lite.backend.cpu._threads import Step
from pycaffe_lite.backend.memory import Array
from pycaffe_lite.backend.ops import Windows

class ColumnsStep(Step):
    def __init__(
        self,
        windows: Windows,
        force_nd: bool,
        channels: int,
        image: Array,
        columns: Array,
        to_image: bool,
    ) -> None: ...
