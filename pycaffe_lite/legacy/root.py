"""What the modules that `make-root` wrote into python/caffe call, by name: it cannot move."""

from __future__ import annotations

import sys
from typing import Any

from pycaffe_lite.legacy.setup import Setup


def stand_in(namespace: dict[str, Any]) -> None:
    """Puts ours in the place of `caffe`, and of the module that calls, as they are imported."""
    checkout = vars(sys.modules.pop("caffe"))
    Setup(is_script=True).with_inherited().apply()
    if namespace is checkout:
        return
    from pycaffe_lite import _caffe

    def lacking(name: str) -> None:
        """The rest of a fork's __init__.py still runs, for nothing, and may import anything."""
        if sys._getframe(1).f_globals is not checkout or name.startswith("__"):
            raise AttributeError(f"module {_caffe.__name__!r} has no attribute {name!r}")

    vars(_caffe)["__getattr__"] = lacking
    sys.modules[namespace["__name__"]] = _caffe
