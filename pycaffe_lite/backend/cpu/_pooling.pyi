from collections.abc import Mapping

from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.ir import ops

def bind(sizes: Mapping[str, object], op: ops.Pool) -> Call: ...
