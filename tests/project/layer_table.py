"""The tables of docs/layers.md. `python -m tests.project.layer_table` rewrites them."""

import re

import numpy as np

import pycaffe_lite as caffe
from pycaffe_lite.export.model import EXPORTERS
from pycaffe_lite.ir import forms
from pycaffe_lite.layer.bases.compute import ComputeLayer
from pycaffe_lite.layer.overrides import form_of
from pycaffe_lite.layer.registry import builtin_class
from tests.helpers import ROOT
from tests.layers.cases import CASES
from tests.layers.cases.case import Case

PAGE = ROOT / "docs/layers.md"
NEED_NO_EXPORTER = "Input", "MemoryData", "Silence"
# Tested elsewhere, so these have no reference.
DETECTORS = [
    Case("PriorBox", {"min_size": 2}, [(1, 1, 2, 2)] * 2, None),
    Case("PriorBoxClustered", {"min_size": 2}, [(1, 1, 2, 2)] * 2, None),
    Case("DetectionOutput", {"num_classes": 2}, [(1, 4), (1, 2), (1, 2, 4)], None),
]
FORKS = {
    "weiliu89/caffe": """AnnotatedData DetectionEvaluate DetectionOutput MultiBoxLoss Normalize
        Permute PriorBox""",
    "rbgirshick/caffe-fast-rcnn": "ROIPooling SmoothL1Loss",
    "rbgirshick/py-faster-rcnn": "Proposal",
    "daijifeng001/caffe-rfcn": "BoxAnnotatorOHEM PSROIPooling SmoothL1LossOHEM SoftmaxWithLossOHEM",
    "daijifeng001/caffe-mnc": "MaskPooling MaskResize ROIWarping",
    "zhaoweicai/cascade-rcnn": "BoxGroupOutput DecodeBBox ROIAlign",
    "zhaoweicai/mscnn": "BoxOutput ScaleRoute",
    "eric612/MobileNet-YOLO": "ReLU6 Yolov3 Yolov3DetectionOutput",
    "gklz1982/caffe-yolov2": "Reorg",
    "intel/caffe": "PriorBoxClustered",
    "alexgkendall/caffe-segnet": "BN DenseImageData Upsample",
    "xmyqsh/deeplab-v2": "ImageSegData Interp SegAccuracy",
    "HyeonwooNoh/caffe": "EltwiseAccuracy Unpooling",
    "torrvision/caffe": "MultiStageMeanfield",
    "s9xie/hed": "ImageLabelmapData",
    "yun-liu/RCF": "AutoCrop",
    "SeokjuLee/VPGNet": "Tiling",
    "hujie-frank/SENet": "Axpy",
    "lltcggie/caffe": "CropCenter",
    "farmingyard/ShuffleNet": "ShuffleChannel",
    "ydwen/caffe-face": "CenterLoss",
    "wy1iu/sphereface": "MarginInnerProduct",
    "happynear/caffe-windows": """ChannelScale Flip GeneralContrastiveLoss GeneralTripletLoss
        InnerDistance Insanity LabelSpecificAdd Resize""",
    "xmfbit/warpctc-caffe": "ContinuationIndicator CtcLoss LabelsequenceAccuracy",
    "senlinuc/caffe_ocr": "CTCGreedyDecoder DenseBlock Lstm Reverse Transpose WarpCTCLoss",
    "Yuliang-Liu/Curve-Text-Detector": "Convert",
    "facebookarchive/C3D": "Convolution3D Pooling3D VideoData",
    "chuckcho/video-caffe": "NdConvolution NdPooling",
    "lmb-freiburg/flownet2": """Accum ChannelNorm Correlation DataAugmentation Downsample FLOWriter
        FlowWarp Mean Resample""",
    "NVlabs/PWC-Net": "Warp",
    "twhui/LiteFlowNet": "ExpMax Grid NegSquare",
    "Several": "ConvolutionDepthwise DepthwiseConvolution Mish WeightedSoftmaxWithLoss",
}
RECORDED = {path.stem for path in (ROOT / "tests/recordings/forks").glob("*.npz")}


def _fork_of(kind):
    return next((fork for fork, kinds in FORKS.items() if kind in kinds.split()), None)


def _forms(kind):
    """Only a resolved layer has a form, so each of the type's test cases is set up."""
    with caffe.testing.Harness(np.float32) as harness:
        for case in CASES + DETECTORS:
            if case.kind == kind:
                layer = harness.layer(kind, **case.settings)
                harness.set_up(layer, case.arrays(harness), case.tops)
                yield type(form_of(layer))


def _exports(kind, cls):
    if kind in NEED_NO_EXPORTER or any(base in EXPORTERS for base in cls.__mro__):
        return True
    return not {forms.Identity, *EXPORTERS}.isdisjoint(set(_forms(kind)))  # an identity is pruned


def tables():
    """Caffe's, and the forks'."""
    header = ["Type", "Settings", "Runs on", "ONNX"]
    stock = [header, ["---"] * 4]
    forks = [[*header, "Follows", "Checked against"], ["---"] * 6]
    for kind in caffe.layer_type_list():
        cls = builtin_class(kind)
        if not (cls and cls.__module__.startswith("pycaffe_lite.")):  # tests register types too
            continue
        cells = [
            kind,
            ", ".join(f"`{block}`" for block in cls.blocks),
            "either" if issubclass(cls, ComputeLayer) else "host",
            "yes" * _exports(kind, cls),
        ]
        if ".forks." in cls.__module__:
            assert _fork_of(kind), f"say in FORKS whose {kind} this is"
            forks.append([*cells, _fork_of(kind), "fork" if kind in RECORDED else "formula"])
        else:
            stock.append(cells)
    return ["".join(f"| {' | '.join(cells)} |\n" for cells in rows) for rows in (stock, forks)]


def page():
    new = iter(tables())
    return re.sub(
        r"^\| Type \|.*\n(\|.*\n)*", lambda _: next(new), PAGE.read_text("utf-8"), flags=re.M
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
