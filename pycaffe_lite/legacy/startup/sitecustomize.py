"""Every Python beneath `exec` imports this as it starts, so it must be valid Python 2 as well."""

import os
import sys

_this_module = sys.modules[__name__]  # Python 2 empties a module that nothing refers to


def _run_the_users_own():
    # type: () -> None
    """This file hides any other of its name."""
    folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != folder]
    del sys.modules["sitecustomize"]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", _this_module)


def _inherit():
    # type: () -> None
    """The Python of another environment, or of another version, is left alone."""
    prefix = str(sys.hexversion) + " " + os.path.realpath(sys.prefix)
    if prefix == os.environ.get("PYCAFFE_LITE_PREFIX"):
        from pycaffe_lite.legacy.setup import inherit

        inherit()


try:
    _run_the_users_own()
finally:
    _inherit()
