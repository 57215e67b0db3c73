"""The weights of a convolution or a dense layer, and the forms in which they have been packed."""

from __future__ import annotations

import weakref
from collections.abc import Hashable

from pycaffe_lite.ir import forms
from pycaffe_lite.ir.memory import Array


class Weights:
    def __init__(self, stored: Array, scale: Array | None) -> None:
        self.stored = stored
        self.scale = scale
        self.packed: dict[Hashable, object] = {}


_alive: weakref.WeakValueDictionary[Hashable, Weights] = weakref.WeakValueDictionary()


def weights_of(form: forms.Linear) -> Weights:
    """Nothing writes to a frozen net's weights, so all that read the same memory share them."""
    scale = form.epilogue.scale.to_numpy() if form.epilogue.scale else None
    settings = (form.pad, form.stride, form.dilation) if isinstance(form, forms.Convolution) else ()
    scale_bytes = None if scale is None else scale.tobytes()
    key = form.weights, form.groups, form.is_transposed, settings, scale_bytes
    return _alive.setdefault(key, Weights(form.weights.to_numpy(), scale))
