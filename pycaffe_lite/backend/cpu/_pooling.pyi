from collections.abc import Mapping

from pycaffe_lite.backend.cpu._threads import Call
from pycaffe_lite.ir.memory import Array

class PoolingCall(Call):
    def __init__(
        self,
        plan: Mapping[str, object],
        image: Array,
        pooled: Array,
        winners: Array | None,
        backward: bool,
    ) -> None: ...
