from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.ir import ops

def bind(op: ops.Resample) -> Call: ...
