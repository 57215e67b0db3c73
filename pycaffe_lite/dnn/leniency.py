"""Reads a layer's message as freely as OpenCV does, or refuses it.

OpenCV pours the fields of all of a layer's blocks, known or not, into one table, and each layer
takes from it what it knows. So a stray field, one that is not in its layer's own block, counts.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message

from pycaffe_lite.errors import located, require
from pycaffe_lite.layer.registry import apply_setting, builtin_class, layer_type_list
from pycaffe_lite.logs import logger
from pycaffe_lite.proto import hints
from pycaffe_lite.proto.caffe_pb2 import LayerParameter, UnknownField
from pycaffe_lite.proto.fields import assign, field_table
from pycaffe_lite.proto.text import MAX_LISTED

Settings = Iterator[tuple[str, Any]]

# OpenCV's own names for what Caffe has too, with the settings that they imply.
SYNONYMS: dict[str, tuple[str, dict[str, float]]] = {
    "ChannelsPReLU": ("PReLU", {}),
    "Identity": ("Split", {}),
    "NormalizeBBox": ("Normalize", {}),
    "SoftMax": ("Softmax", {}),
    "Softplus": ("BNLL", {}),
    "Sqrt": ("Power", {"power": 0.5}),
}
CONVOLUTIONS = "Convolution", "ConvolutionDepthwise", "Deconvolution"
WINDOW = "kernel_size kernel_h kernel_w stride stride_h stride_w pad pad_h pad_w"
OTHER_WINDOW = "pad_mode pad_t pad_b pad_l pad_r dilation_h dilation_w adj adj_h adj_w"
POOLING = f"{WINDOW} {OTHER_WINDOW} pool global_pooling global_pooling_h global_pooling_w ceil_mode"
POOLING += " ave_pool_padded_area pooled_h pooled_w output_dim group_size"
# The stray fields that OpenCV reads, and that mean the same in the layer's own block.
TAKEN = {
    **dict.fromkeys(CONVOLUTIONS, f"{WINDOW} num_output dilation group bias_term"),
    "BatchNorm": "eps",
    "Concat": "axis",
    "Crop": "axis offset",
    "Dropout": "scale_train dropout_ratio",
    "ELU": "alpha",
    "Eltwise": "operation",
    "Exp": "base scale shift",
    "Flatten": "axis end_axis",
    "InnerProduct": "num_output bias_term axis",
    "LRN": "local_size alpha beta norm_region",
    "MVN": "normalize_variance across_channels",
    "Normalize": "across_spatial channel_shared eps",
    "PSROIPooling": "spatial_scale output_dim group_size",
    "Pooling": f"{WINDOW} pool ceil_mode",
    "Power": "power scale shift",
    "ROIPooling": "pooled_h pooled_w spatial_scale",
    "ReLU": "negative_slope",
    "Scale": "axis bias_term",
    "ShuffleChannel": "group",
    "Slice": "axis slice_point",
    "Softmax": "axis",
}
# Those that it reads besides. To pass over one would give another result than OpenCV's.
REFUSED = {
    **dict.fromkeys(CONVOLUTIONS, OTHER_WINDOW),
    **dict.fromkeys(["Pooling", "ROIPooling", "PSROIPooling"], POOLING),
    **dict.fromkeys(
        ["Interp", "Resize"],
        """height width zoom_factor zoom_factor_x zoom_factor_y interpolation align_corners
        half_pixel_centers""",
    ),
    **dict.fromkeys(
        ["PriorBox", "PriorBoxClustered"],
        """min_size max_size aspect_ratio flip clip variance width height step step_h step_w offset
        offset_h offset_w normalized_bbox""",
    ),
    "Accum": "top_height top_width size_divisible_by have_reference",
    "BatchNorm": "use_global_stats has_weight has_bias scale_bias",
    "Concat": "padding",
    "Correlation": "pad kernel_size max_displacement stride_1 stride_2",
    "DataAugmentation": "recompute_mean mean_per_pixel",
    "DetectionOutput": """num_classes share_location background_label_id code_type keep_top_k top_k
        variance_encoded_in_target confidence_threshold nms_threshold normalized_bbox clip
        group_by_classes loc_pred_transposed""",
    "Eltwise": "coeff output_channels_mode",
    "FlowWarp": "fill_value",
    "InnerProduct": "transA transB is_matmul",
    "LRN": "bias norm_by_size",
    "MVN": "eps",
    "Normalize": "p start_axis end_axis",
    "Permute": "order",
    "Proposal": "feat_stride base_size ratio scale pre_nms_topn post_nms_topn nms_thresh",
    "ReLU6": "min_value max_value",
    "Reorg": "reorg_stride",
    "Reshape": "dim axis num_axes",
    "Scale": "mode",
    "Slice": "begin end size steps num_split",
    "Softmax": "log_softmax",
}
# An unknown field in one of these blocks makes OpenCV misread this other field, if it is absent.
UPSET = {"batch_norm_param": "use_global_stats", "slice_param": "slice_point"}


def warn_of_ignored(complaints: list[str]) -> None:
    for complaint in complaints[:MAX_LISTED]:
        logger.warning("%s, so it is ignored, as in OpenCV", complaint)


def use_caffe_type(message: LayerParameter) -> None:
    if message.type in SYNONYMS and message.type not in layer_type_list():
        message.type, settings = SYNONYMS[message.type]
        for name, value in settings.items():
            apply_setting(message, name, value)


def allow_no_scale(message: LayerParameter, fork: str | None) -> None:
    """For a layer that was saved without blobs: such a Normalize lacks nothing."""
    if message.type == "Normalize" and not (blocks_of(message) or message.fork):
        message.norm_param.scale_filler.value = 1
        if fork == "happynear":
            message.norm_param.across_spatial = False


def all_settings(message: LayerParameter) -> dict[str, Any]:
    """The table that OpenCV hands to a custom layer."""
    settings = [pair for block in blocks_of(message).values() for pair in _known(block)]
    settings += [pair for note in message.unknown_field for pair in _unknown(note)]
    return dict(settings)


def settle_stray_fields(message: LayerParameter) -> list[str]:
    """Of a built-in layer. Returns a complaint about each unknown field that is dropped."""
    cls = builtin_class(message.type)
    if cls is None:
        return []
    others = [block for name, block in blocks_of(message).items() if name not in cls.blocks]
    if not (others or message.unknown_field):
        return []
    own = {
        name: getattr(message, block)
        for block in reversed(cls.blocks)
        for name in field_table(getattr(message, block).DESCRIPTOR)
    }
    complaints = []
    with located(layer=message.name):
        for name, value in [pair for block in others for pair in _known(block)]:
            _take(message.type, own, name, value)
        for note in message.unknown_field:
            dropped = [
                name for name, value in _unknown(note) if not _take(message.type, own, name, value)
            ]
            if note.is_harmless:
                hints.warn_if_altering("LayerParameter", note.name)
            elif dropped and set(note.within).isdisjoint(cls.unused_blocks):
                _require_droppable(own, note, dropped)
                complaints.append(note.complaint)
    message.ClearField("unknown_field")
    return complaints


def _take(kind: str, own: dict[str, Message], name: str, value: Any) -> bool:
    """Moves a stray field into its block, which `own` names. False if OpenCV does not read it."""
    is_taken = name in TAKEN.get(kind, "").split()
    if not is_taken and name not in REFUSED.get(kind, "").split():
        return False
    require(name in own, f"OpenCV reads the field {name!r}, which is not supported in this place")
    block = own[name]
    advice = f"write it once, in the layer's {block.DESCRIPTOR.name}"
    require(is_taken and _is_plain(value), f"OpenCV reads the stray field {name!r}: {advice}")
    stray = type(block)()
    assign(stray, name, value)
    if _is_stated(block, name):
        agrees = getattr(block, name) == getattr(stray, name)
        require(agrees, f"{name!r} is given twice, and OpenCV may read either: {advice}")
    else:
        block.MergeFrom(stray)
    return True


def _require_droppable(own: dict[str, Message], note: UnknownField, names: list[str]) -> None:
    for name in names:  # it was meant to have an effect, even if OpenCV's layer lacks it
        is_own = name in own and name != "engine"
        require(not is_own, f"{note.complaint}; put {name!r} in the layer's own block")
    if note.within and (upset := UPSET.get(note.within[0], "")) in own:
        require(_is_stated(own[upset], upset), f"{note.complaint}; remove it, or state {upset!r}")


def _is_stated(block: Message, name: str) -> bool:
    return any(field.name == name for field, _ in block.ListFields())


def _is_plain(value: Any) -> bool:
    """In an unknown field OpenCV reads `true` as 0, drops a minus, and keeps one value of many."""
    if isinstance(value, bool):
        return not value
    return isinstance(value, str) or (isinstance(value, (int, float)) and value >= 0)


def blocks_of(message: LayerParameter) -> dict[str, Message]:
    fields = message.ListFields()
    return {field.name: block for field, block in fields if field.name.endswith("_param")}


def _known(block: Message) -> Settings:
    """Of a repeated inner block, OpenCV reads only the first."""
    for field, value in block.ListFields():
        _, is_repeated = field_table(block.DESCRIPTOR)[field.name]
        values = list(value) if is_repeated else [value]
        if field.message_type:
            yield from _known(values[0])
            continue
        if field.enum_type:
            values = [field.enum_type.values_by_number[number].name for number in values]
        yield field.name, values[0] if len(values) == 1 else tuple(values)


def _unknown(note: UnknownField) -> Settings:
    """OpenCV does not look into `param`, `include` and their like."""
    import json

    if not note.within or note.within[0].endswith("_param"):
        yield from _leaves(note.name, json.loads(note.json))


def _leaves(name: str, value: Any) -> Settings:
    if isinstance(value, dict):
        for inner in value.items():
            yield from _leaves(*inner)
    elif isinstance(value, list) and dict in map(type, value):
        for item in value:
            yield from _leaves(name, item)
    else:
        yield name, value
