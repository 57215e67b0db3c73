"""Reads a layer's message as freely as OpenCV does.

OpenCV pours the fields of all of a layer's blocks, known or not, into one table, and each layer
takes from it what it knows.
"""

from __future__ import annotations

import json
import logging

from pycaffe_lite.errors import InvalidInputError, located, require
from pycaffe_lite.layer.registry import apply_setting, builtin_class, layer_type_list
from pycaffe_lite.proto import hints
from pycaffe_lite.proto.caffe_pb2 import LayerParameter, UnknownField
from pycaffe_lite.proto.fields import field_table
from pycaffe_lite.proto.text import MAX_LISTED

logger = logging.getLogger(__name__)

# OpenCV's own names for what Caffe has too, with the settings that they imply.
SYNONYMS: dict[str, tuple[str, dict[str, float]]] = {
    "ChannelsPReLU": ("PReLU", {}),
    "Identity": ("Split", {}),
    "NormalizeBBox": ("Normalize", {}),
    "SoftMax": ("Softmax", {}),
    "Softplus": ("BNLL", {}),
    "Sqrt": ("Power", {"power": 0.5}),
}
WINDOW_SETTINGS = "pad_mode pad_t pad_b pad_l pad_r dilation_h dilation_w adj adj_h adj_w"
# Settings that only OpenCV has. To pass over one would give a wrong number.
OPENCV_SETTINGS = {
    "Convolution": WINDOW_SETTINGS,
    "ConvolutionDepthwise": WINDOW_SETTINGS,
    "Deconvolution": WINDOW_SETTINGS,
    "Pooling": f"{WINDOW_SETTINGS} ave_pool_padded_area global_pooling_h global_pooling_w",
    "BatchNorm": "has_weight has_bias",
    "Concat": "padding",
    "DetectionOutput": "loc_pred_transposed",
    "Eltwise": "output_channels_mode",
    "Interp": "zoom_factor_x zoom_factor_y",
    "LRN": "bias norm_by_size",
    "Normalize": "p start_axis end_axis",
    "ReLU6": "min_value max_value",
    "Slice": "begin end size steps num_split",
    "Softmax": "log_softmax",
}


def warn_of_ignored(complaints: list[str]) -> None:
    for complaint in complaints[:MAX_LISTED]:
        logger.warning("%s, so it is ignored, as in OpenCV", complaint)


def use_caffe_type(message: LayerParameter) -> None:
    if message.type in SYNONYMS and message.type not in layer_type_list():
        message.type, settings = SYNONYMS[message.type]
        for name, value in settings.items():
            apply_setting(message, name, value)


def settle_unknown_fields(message: LayerParameter) -> list[str]:
    """Of a built-in layer. Returns a complaint about each that is dropped."""
    cls = builtin_class(message.type)
    if cls is None:
        return []
    notes = [
        note for note in message.unknown_field if set(note.within).isdisjoint(cls.unused_blocks)
    ]
    blocks = [getattr(message, block) for block in cls.blocks]
    own = {name for block in blocks for name in field_table(block.DESCRIPTOR)}
    complaints = []
    with located(layer=message.name):
        for note in notes:
            fields = _fields_of(note)
            for name in fields.keys() & OPENCV_SETTINGS.get(message.type, "").split():
                raise InvalidInputError(f"{name!r} is a setting of OpenCV's own, which is not here")
            if note.is_harmless and (note.complaint or note.block in cls.blocks):
                hints.warn_if_altering("LayerParameter", note.name)
                continue
            require(note.block not in cls.blocks, note.complaint)
            usable = fields.keys() & own if note.block else set()
            for name in usable:
                apply_setting(message, name, fields[name])
            if usable != fields.keys() and note.complaint:
                complaints.append(note.complaint)
    message.ClearField("unknown_field")
    return complaints


def _fields_of(note: UnknownField) -> dict[str, object]:
    if note.block:
        return dict(json.loads(note.json))
    return {note.name: None}
