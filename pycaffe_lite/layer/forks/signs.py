"""Infers a net's fork from layers and fields that only this fork has."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from pycaffe_lite.layer.forks.choice import CHANGED_TYPES
from pycaffe_lite.layer.forks.choice import NO_FORK as NO_FORK
from pycaffe_lite.layer.forks.namesakes import has_five_blobs
from pycaffe_lite.proto.caffe_pb2 import LayerParameter, NetParameter
from pycaffe_lite.proto.hints import NVIDIA_LAYER_FIELDS
from pycaffe_lite.proto.weights import StoredLayer

TSN_FIELDS = "num_segments", "modality", "name_pattern"
C3D_FIELDS = "use_image", "use_temporal_jitter", "sampling_rate"
# The types and fields that show a fork, and those that rule it out.
SHOWN_BY = {
    "c3d": "Convolution3D Pooling3D",
    "happynear": """ChannelScale Flip GeneralContrastiveLoss GeneralTripletLoss InnerDistance
        Insanity LabelSpecificAdd min_is_better normalize normalize_param""",
    "hed": "ImageLabelmapData",
    "liteflownet": "ExpMax Grid NegSquare",
    "nvidia": "DetectNetTransformation forward_type scale_bias",
    "r-fcn": "BoxAnnotatorOHEM PSROIPooling",
    "rcf": "AutoCrop",
    "segnet": "DenseImageData unpooling weight_by_label_freqs",
    "sstd": "MaskPooling MaskResize",
    "textboxes++": "denser_prior_boxes use_polygon",
    "tsn": "fix_crop is_flow multi_scale",
}
RULED_OUT_BY = {
    "c3d": "fix_crop is_flow multi_scale",
    "hed": "AutoCrop",
    "r-fcn": "SmoothL1LossOHEM SoftmaxWithLossOHEM",  # py-R-FCN keeps Faster R-CNN's loss
    "segnet": "BatchNorm label_divide_factor",  # its successors have Caffe's Accuracy
    "tsn": "Convolution3D Pooling3D",
}


class Signs:
    """What a prototxt and its weights say about their fork."""

    def __init__(self, seen: Iterable[str] = (), saved: Mapping[str, str] | None = None) -> None:
        self.seen = frozenset(seen)
        """Layer types and field names."""
        self.saved = saved or {}
        """For a layer type, the fork that it had in the net which saved the weights."""

    @classmethod
    def of_net(cls, net: NetParameter) -> Signs:
        """Layers of every phase count."""
        layers = [message for message in net.layer if message.fork != NO_FORK]
        seen = {sign for message in layers for sign in _signs_in(message)}
        if net.HasField("default_forward_type"):
            seen.add("forward_type")
        return cls(seen)

    @classmethod
    def of_weights(cls, stored: Iterable[StoredLayer]) -> Signs:
        """Forks reuse field numbers, so only types are read."""
        forks: dict[str, set[str]] = defaultdict(set)
        for layer in stored:
            forks[layer.type].add(layer.fork)
        seen = frozenset(kind for kind, names in forks.items() if names != {NO_FORK})
        agreed = {kind: min(names) for kind, names in forks.items() if len(names) == 1}
        saved = {
            kind: fork
            for kind, fork in agreed.items()
            if fork == NO_FORK or kind in CHANGED_TYPES.get(fork, ())
        }
        return cls(seen, saved)

    def __or__(self, other: Signs) -> Signs:
        return Signs(self.seen | other.seen, {**self.saved, **other.saved})

    def forks_by_type(self) -> dict[str, str]:
        shown = [
            fork
            for fork, signs in SHOWN_BY.items()
            if self.seen.intersection(signs.split())
            and self.seen.isdisjoint(RULED_OUT_BY.get(fork, "").split())
        ]
        forks = {kind: fork for fork in shown for kind in CHANGED_TYPES[fork]} | dict(self.saved)
        return {kind: fork for kind, fork in forks.items() if fork != NO_FORK}


def _signs_in(message: LayerParameter) -> Iterator[str]:
    yield message.type
    match message.type:
        case "Accuracy" if message.accuracy_param.min_is_better:
            yield "min_is_better"
        case "BatchNorm" if has_five_blobs(message):
            yield "scale_bias"
        case "DenseImageData" if message.dense_image_data_param.HasField("label_divide_factor"):
            yield "label_divide_factor"
        case "DetectionOutput" if message.detection_output_param.HasField("use_polygon"):
            yield "use_polygon"
        case "InnerProduct" if message.inner_product_param.normalize:
            yield "normalize"
        case "Normalize" if message.HasField("normalize_param"):
            yield "normalize_param"
        case "PriorBox" if message.prior_box_param.HasField("denser_prior_boxes"):
            yield "denser_prior_boxes"
        case "SoftmaxWithLoss" if message.loss_param.weight_by_label_freqs:
            yield "weight_by_label_freqs"
        case "Upsample" if len(message.bottom) == 2:
            yield "unpooling"
        case "VideoData":
            yield from (each.name for each, _ in message.transform_param.ListFields())
    notes = message.unknown_field
    if notes and any(note.name in NVIDIA_LAYER_FIELDS for note in notes):
        yield "forward_type"


def may_be_of(message: LayerParameter, fork: str) -> bool:
    """False if the layer's own fields or bottoms have already decided what it is."""
    match message.type:
        case "BatchNorm":
            return not has_five_blobs(message)
        case "Crop":
            return not message.HasField("crop_param")
        case "DetectionOutput":
            return len(message.bottom) >= 3
        case "Normalize":
            return not (message.HasField("norm_param") or message.param)
        case "SmoothL1Loss":
            return len(message.bottom) == 3
        case "VideoData":
            given = {each.name for each, _ in message.video_data_param.ListFields()}
            return given.isdisjoint(C3D_FIELDS if fork == "tsn" else TSN_FIELDS)
    return True
