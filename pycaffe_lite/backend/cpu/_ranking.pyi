from pycaffe_lite.backend.cpu._threads import Call
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape

class RankCall(Call):
    def __init__(self, shape: Shape, ranks: int, pitches: Shape, *arrays: Array) -> None: ...
