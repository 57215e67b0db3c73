"""Tells how much of a layer is still ours, since a user may override any method of any layer.

Every shortcut past a layer's own methods (its programs, its form, its exporter) asks here first.
"""

from __future__ import annotations

from pycaffe_lite.ir.forms import Form
from pycaffe_lite.layer.bases.builtin import BuiltinLayer
from pycaffe_lite.layer.bases.compute import ComputeLayer
from pycaffe_lite.layer.bases.formula import FormulaLayer
from pycaffe_lite.layer.bases.host import HostLayer
from pycaffe_lite.layer.bases.layer import Layer

PACKAGE = __name__.partition(".")[0] + "."
FORWARD = "reshape", "forward"
BOTH_WAYS = *FORWARD, "backward"


def keeps(layer: Layer, cls: type, *methods: str) -> bool:
    """Whether the layer has these methods as `cls` has them."""
    for name in methods:
        if name in vars(layer) or getattr(type(layer), name, None) is not getattr(cls, name, None):
            return False
    return True


def has_our(layer: Layer, *methods: str) -> bool:
    """Whether these methods are the library's, and not a subclass's or a patch."""
    attributes = vars(layer)
    for name in methods:
        # Not by __module__, which functools.wraps copies from our method onto a user's.
        scope = getattr(getattr(type(layer), name), "__globals__", None)
        if name in attributes or not (scope and scope.get("__name__", "").startswith(PACKAGE)):
            return False
    return True


def is_stock(layer: Layer) -> bool:
    """Whether a new layer from the same message would be the same."""
    is_our_class = isinstance(layer, BuiltinLayer) and type(layer).__module__.startswith(PACKAGE)
    return is_our_class and has_our(layer, *FORWARD)


def computer_of(layer: Layer) -> ComputeLayer | None:
    """The object that writes the layer's programs, whether or not an override runs them."""
    if isinstance(layer, FormulaLayer):
        return layer._computer
    return layer if isinstance(layer, ComputeLayer) else None


def faithful_computer(layer: Layer, methods: tuple[str, ...] = FORWARD) -> ComputeLayer | None:
    """As computer_of, but only if its programs are all that these methods run."""
    return computer_of(layer) if has_our(layer, *methods) else None


def form_of(layer: Layer, methods: tuple[str, ...] = FORWARD) -> Form | None:
    if isinstance(layer, HostLayer):
        return layer.form() if has_our(layer, *methods) else None
    computer = faithful_computer(layer, methods)
    if computer is None:
        return None
    for cls in type(computer).__mro__:
        if "form" in vars(cls):
            return computer.form() if keeps(computer, cls, "describe_forward") else None
    return None
