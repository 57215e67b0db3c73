"""The protocol that built-in, Python and Cython layers share."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any

from pycaffe_lite.blob import Blob
from pycaffe_lite.containers import BlobList
from pycaffe_lite.errors import UnsupportedError
from pycaffe_lite.proto.caffe_pb2 import LayerParameter

Blobs = Sequence[Blob]
Setup = Callable[[Any, Blobs, Blobs], None]


class Phase(enum.IntEnum):
    """Equal to caffe.TRAIN or caffe.TEST. Faster R-CNN's layers use its `str` as a key."""

    TRAIN = 0
    TEST = 1

    def __str__(self) -> str:
        return self.name


def _adopting_dtype(setup: Setup) -> Setup:
    """Gives the tops and the parameters the dtype of the bottoms, before a layer's own setup."""

    @functools.wraps(setup)
    def typed_setup(self: Layer, bottom: Blobs, top: Blobs) -> None:
        given = [*bottom, *top]
        if given and isinstance(given[0], Blob) and isinstance(self.blobs, BlobList):
            self.blobs.dtype = dtype = given[0].dtype
            for blob in top:
                blob._retype(dtype)
            for blob in self.blobs:
                if blob.dtype != dtype:
                    values = blob.const_data
                    blob._retype(dtype)
                    blob._load(values)
        setup(self, bottom, top)
        self._is_set_up = True

    return typed_setup


class Layer:
    """Subclass this and write `setup`, `reshape`, `forward` and, to train through it, `backward`.

    A subclass may set any attribute, and need not call `__init__`.
    """

    type: str = "Python"
    phase: int = Phase.TRAIN
    param_str: str = ""
    param_str_: str = ""
    _is_set_up = False

    def __init__(self, layer_param: LayerParameter | None = None) -> None:
        if layer_param is not None:
            configure(self, layer_param)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "setup" in vars(cls):
            cls.setup = _adopting_dtype(cls.setup)  # type: ignore[method-assign]

    @functools.cached_property
    def blobs(self) -> BlobList:
        """The learned parameters. Add them in `setup`, with ``self.blobs.add_blob(*shape)``."""
        return BlobList()

    @functools.cached_property
    def layer_param(self) -> LayerParameter:
        return LayerParameter()

    @functools.cached_property
    def extra_params(self) -> dict[str, dict[str, Any]]:
        """The `*_param` blocks that the schema lacks, and the fields added to those that it has."""
        import json

        params: dict[str, Any] = {}
        for note in self.layer_param.unknown_field:
            if note.block and note.json:
                params[note.block] = json.loads(note.json)
            elif note.within and note.json:
                block = params
                for name in note.within:
                    block = block.setdefault(name, {})
                value = json.loads(note.json)
                if note.name in block:
                    value = _as_list(block[note.name]) + _as_list(value)
                block[note.name] = value
        return params

    @_adopting_dtype
    def setup(self, bottom: Blobs, top: Blobs) -> None:
        """Called once: check the settings and make the parameters."""

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        """Called after `setup` and before every `forward`: give the tops their shapes."""

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        """Compute the tops' data."""
        raise UnsupportedError(f"{type(self).__name__} has no forward method")

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        """Replace the diffs of the chosen bottoms, and add to those of the parameters."""
        if any(propagate_down) or self.blobs:
            raise UnsupportedError(f"{type(self).__name__} has no backward method")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def configure(layer: Layer, message: LayerParameter) -> None:
    """Weights written in the message move into the layer's blobs."""
    if message.blobs:
        layer.blobs.extend(map(Blob.from_proto, message.blobs))
        message = LayerParameter.FromString(message.SerializePartialToString())
        message.ClearField("blobs")
    text = message.python_param.param_str if message.HasField("python_param") else ""
    vars(layer).update(
        layer_param=message,
        type=message.type,
        phase=Phase.TEST if message.phase else Phase.TRAIN,
        param_str=text,
        param_str_=text,  # its name in Faster R-CNN's fork
    )
