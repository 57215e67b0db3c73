"""A small SSD, written with the helpers that SSD's own scripts use."""

import pycaffe_lite as caffe
from pycaffe_lite import layers as L
from pycaffe_lite.model_libs import ConvBNLayer, CreateAnnotatedDataLayer, CreateMultiBoxHead

MEAN = 127.5
BATCH = 8
WIDTHS_AND_STRIDES = (16, 2), (32, 2), (32, 1), (64, 2), (64, 1), (96, 2), (96, 2)
HEADS = {"conv4": 0.2, "conv5": 0.45, "conv6": 0.75}  # each one's boxes, as a share of the side
AUGMENTATION = {
    "mirror": True,
    "emit_constraint": {"emit_type": "CENTER"},
    "expand_param": {"prob": 0.3, "max_expand_ratio": 1.5},
    "distort_param": {"brightness_prob": 0.5, "brightness_delta": 24},
}
CROP = {"min_scale": 0.6, "min_aspect_ratio": 0.8, "max_aspect_ratio": 1.25}
SAMPLERS = [
    {"max_sample": 1, "max_trials": 1},
    {"max_sample": 1, "sampler": CROP, "sample_constraint": {"min_object_coverage": 0.7}},
]


def _data(net: caffe.NetSpec, source: str, side: int, is_training: bool) -> None:
    transform = {"mean_value": [MEAN] * 3, "scale": 1 / MEAN}
    transform["resize_param"] = {"height": side, "width": side}
    net.data, net.label = CreateAnnotatedDataLayer(
        source,
        BATCH,
        train=is_training,
        transform_param=transform | (AUGMENTATION if is_training else {}),
        batch_sampler=SAMPLERS if is_training else [],
    )


def _heads(net: caffe.NetSpec, classes: int, side: int) -> list:
    last = "data"
    for index, (width, stride) in enumerate(WIDTHS_AND_STRIDES):
        ConvBNLayer(
            net, last, f"conv{index}", True, True, width, 3, 1, stride, moving_average_fraction=0.9
        )
        last = f"conv{index}"
    return CreateMultiBoxHead(
        net,
        num_classes=classes,
        from_layers=list(HEADS),
        min_sizes=[share * side for share in HEADS.values()],
        aspect_ratios=[[2]] * len(HEADS),
        prior_variance=[0.1, 0.1, 0.2, 0.2],
        use_batchnorm=False,
        kernel_size=3,
        pad=1,
    )


def _detections(net: caffe.NetSpec, classes: int, side: int) -> None:
    offsets, scores, priors = _heads(net, classes, side)
    net.rows = L.Reshape(scores, shape={"dim": [0, -1, classes]})
    net.chances = L.Softmax(net.rows, axis=2)
    net.scores = L.Flatten(net.chances)
    net.found = L.DetectionOutput(
        *(offsets, net.scores, priors),
        num_classes=classes,
        code_type="CENTER_SIZE",
        confidence_threshold=0.01,
        keep_top_k=50,
        nms_param={"nms_threshold": 0.45, "top_k": 100},
    )


def nets(classes: int, side: int) -> dict[str, caffe.NetSpec]:
    """`classes` counts the background."""
    train, test, deploy = caffe.NetSpec(), caffe.NetSpec(), caffe.NetSpec()
    _data(train, "train_lmdb", side, True)
    heads = _heads(train, classes, side)
    train.loss = L.MultiBoxLoss(*heads, train.label, num_classes=classes, code_type="CENTER_SIZE")

    _data(test, "test_lmdb", side, False)
    _detections(test, classes, side)
    test.detection_eval = L.DetectionEvaluate(test.found, test.label, num_classes=classes)

    deploy.data = L.Input(shape={"dim": [1, 3, side, side]})
    _detections(deploy, classes, side)
    return {"train": train, "test": test, "deploy": deploy}
