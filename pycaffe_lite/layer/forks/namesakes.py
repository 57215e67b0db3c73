"""Forks' layers that have the type of another, and the signs within a layer that tell them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from pycaffe_lite.proto.caffe_pb2 import LayerParameter


class Namesake(NamedTuple):
    module: str
    """Below `forks`."""
    class_name: str
    sign: Callable[[LayerParameter], object]


def _is_of(fork: str) -> Callable[[LayerParameter], bool]:
    return lambda message: message.fork == fork


def _is_opencvs(message: LayerParameter) -> bool:
    return message.as_opencv


def has_five_blobs(message: LayerParameter) -> bool:
    param = message.batch_norm_param
    has_filler = param.HasField("scale_filler") or param.HasField("bias_filler")
    return param.scale_bias or has_filler or len(message.param) > 3 or message.fork == "nvidia-0.15"


def _is_nvidias(message: LayerParameter) -> bool:
    return has_five_blobs(message) or message.fork == "nvidia"


def _is_yolov2(message: LayerParameter) -> bool:
    return len(message.bottom) == 1 or bool(message.detection_output_param.biases)


def _is_normfaces(message: LayerParameter) -> bool:
    return message.inner_product_param.normalize or len(message.bottom) > 1


def _is_for_features(message: LayerParameter) -> bool:
    is_chosen = message.fork == "happynear" and not message.HasField("norm_param")
    return is_chosen or message.HasField("normalize_param")


def _is_rfcns(message: LayerParameter) -> bool:
    is_normalized = message.HasField("loss_param") and len(message.bottom) == 3
    return is_normalized or len(message.top) == 2 or message.fork == "r-fcn"


def _gives_each_loss(message: LayerParameter) -> bool:
    return len(message.top) == 3


def _weighs_classes(message: LayerParameter) -> bool:
    return message.loss_param.weight_by_label_freqs


# By type. The first whose sign is there wins.
NAMESAKES = {
    "Accuracy": [Namesake("segmentation.accuracy", "SegNetAccuracy", _is_of("segnet"))],
    "BatchNorm": [Namesake("batch_norm", "NvidiaBatchNorm", _is_nvidias)],
    "DetectionOutput": [
        Namesake("detection.ssd_output", "TextDetectionOutput", _is_of("textboxes++")),
        Namesake("detection.yolo", "Yolov2DetectionOutput", _is_yolov2),
    ],
    "Eltwise": [Namesake("opencv", "SpreadingEltwise", _is_opencvs)],
    "InnerProduct": [Namesake("faces.products", "GeneralInnerProduct", _is_normfaces)],
    "Normalize": [Namesake("normalization", "FeatureNormalize", _is_for_features)],
    "Reshape": [Namesake("opencv", "TrailingReshape", _is_opencvs)],
    "Scale": [Namesake("opencv", "CountingScale", _is_opencvs)],
    "SigmoidCrossEntropyLoss": [
        Namesake("weighted_losses", "BalancedSigmoidCrossEntropyLoss", _is_of("hed")),
        Namesake("weighted_losses", "RcfSigmoidCrossEntropyLoss", _is_of("rcf")),
    ],
    "SmoothL1Loss": [Namesake("detection.box_losses", "SmoothL1LossOHEM", _is_rfcns)],
    "SoftmaxWithLoss": [
        Namesake("weighted_losses", "SoftmaxWithLossOHEM", _gives_each_loss),
        Namesake("weighted_losses", "ClassWeightedSoftmaxWithLoss", _weighs_classes),
    ],
    "Warp": [Namesake("flow.warps", "AbsoluteWarp", _is_of("liteflownet"))],
}
