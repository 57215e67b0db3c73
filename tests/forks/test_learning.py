"""For each fork that trains, a small net learns a small task from that fork's own layers."""

import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pycaffe_lite as caffe
from tests.helpers import conv, dense, inputs, layer, written

MSRA = 'weight_filler { type: "msra" }'


@pytest.fixture
def random():
    return np.random.default_rng(0)


def trained(text, steps, batches=None, rate=0.01):
    """`batches` fills the inputs before each step. The net has then seen one more batch."""
    settings = f'type: "Adam" base_lr: {rate} momentum: 0.9 lr_policy: "fixed" random_seed: 1'
    solver = caffe.get_solver(written("solver", f'net: "{written("net", text)}" {settings}'))
    for step in range(steps + 1):
        for name, values in batches().items() if batches else ():
            solver.net.blobs[name].data[...] = values
        solver.step(1) if step < steps else solver.net.forward()
    return {name: blob.data for name, blob in solver.net.blobs.items()}


def relu(name):
    return layer("ReLU", f"{name}_relu", name, tops=name)


def write_squares(random, label_of):
    """A bright square in each picture. `label_of` makes the label picture from its mask."""
    for number in range(12):
        mask = np.zeros((17, 17), np.uint8)
        top, left = random.integers(1, 8, 2)
        mask[top : top + 8, left : left + 8] = 1
        picture = mask[..., None] * 120 + random.integers(80, size=(17, 17, 3), dtype=np.uint8)
        Image.fromarray(picture).save(f"{number}.png")
        Image.fromarray(label_of(mask)).save(f"label{number}.png")
    written("list", "".join(f"{n}.png label{n}.png\n" for n in range(12)))
    return "transform_param { scale: 0.02 mean_value: [100, 100, 100] }"


def test_segnet(random):
    settings = 'dense_image_data_param { source: "list" batch_size: 4 mirror: true shuffle: true }'
    text = layer(
        "DenseImageData", "feed", "", settings + write_squares(random, np.array), "x label"
    )
    text += conv("a", "x", 6, 3, "pad: 1") + layer("BN", "bn", "a", tops="a") + relu("a")
    text += layer("Pooling", "pool", "a", "pooling_param { kernel_size: 2 stride: 2 }", "b mask")
    text += layer("Upsample", "c", "b mask", "upsample_param { upsample_h: 17 upsample_w: 17 }")
    text += conv("y", "c", 2, 5, "pad: 2")
    weights = "loss_param { weight_by_label_freqs: true class_weighting: [0.6, 2] }"
    found = trained(text + layer("SoftmaxWithLoss", "loss", "y label", weights), 100)
    assert (found["y"].argmax(1) == found["label"][:, 0]).mean() > 0.93


def test_deeplab(random):
    transform = write_squares(random, np.array)[:-1] + "crop_size: 17 scale_factors: [0.8, 1] }"
    settings = 'image_data_param { source: "list" batch_size: 4 label_type: PIXEL }'
    text = layer("ImageSegData", "feed", "", settings + transform, "x label")
    text += conv("a", "x", 6, 3, "pad: 2 hole: 2 stride: 2") + relu("a") + conv("y", "a", 2, 1)
    text += layer("Interp", "small", "label", "interp_param { shrink_factor: 2 }")
    text += layer("SoftmaxWithLoss", "loss", "y small", "loss_param { ignore_label: 255 }")
    text += layer("SegAccuracy", "scores", "y small", "seg_accuracy_param { ignore_label: 255 }")
    assert trained(text, 100)["scores"].min() > 0.9


def test_hed(random):
    def outline(mask):
        return np.uint8(255) * (mask != np.roll(mask, 1, 0))

    settings = 'image_data_param { source: "list" batch_size: 4 }' + write_squares(random, outline)
    text = 'fork: "hed"' + layer("ImageLabelmapData", "feed", "", settings, "x label")
    text += conv("a", "x", 8, 3, "pad: 4") + relu("a") + conv("b", "a", 1, 1)
    text += layer("Crop", "y", "b x") + layer("SigmoidCrossEntropyLoss", "loss", "y label")
    found = trained(text, 150)
    for side in 0, 1:
        assert ((found["y"] > 0) == side)[found["label"] == side].mean() > 0.95


CENTRES = "center_loss_param { num_output: 4 } loss_weight: 0.1"
SPHERE = f"""margin_inner_product_param {{ num_output: 4 type: QUADRUPLE {MSRA}
    base: 1000 gamma: 1 power: 1 lambda_min: 5 }}"""
COSINES = f"inner_product_param {{ num_output: 4 normalize: true bias_term: false {MSRA} }}"


@pytest.mark.parametrize(
    "head",
    [
        dense("y", "f", 4) + layer("CenterLoss", "centres", "f label", CENTRES),
        layer("MarginInnerProduct", "sphere", "f label", SPHERE, "y lambda"),
        layer("Normalize", "unit", "f", "normalize_param { }")
        + layer("InnerProduct", "cosines", "unit", COSINES)
        + layer(
            "LabelSpecificAdd", "less", "cosines label", "label_specific_add_param { bias: -0.3 }"
        )
        + layer("Power", "y", "less", "power_param { scale: 10 }"),
    ],
    ids=["CenterLoss", "SphereFace", "AM-Softmax"],
)
def test_faces(random, head):
    def batches():
        labels = random.integers(4, size=32)
        return {"x": 4 * np.eye(4, 12)[labels] + random.normal(size=(32, 12)) / 2, "label": labels}

    text = inputs(x=(32, 12), label=(32,)) + dense("f", "x", 3) + head
    found = trained(text + layer("SoftmaxWithLoss", "loss", "y label"), 200, batches)
    unit = found["f"] / np.linalg.norm(found["f"], axis=1, keepdims=True)
    cosines, is_same = unit @ unit.T, found["label"][:, None] == found["label"]
    assert cosines[is_same].mean() > 0.9 > cosines[~is_same].max()


FLAGS = "continuation_indicator_param { time_step: 8 batch_size: 16 }"
SCORES = layer("InnerProduct", "y", "h", f"inner_product_param {{ num_output: 4 axis: 2 {MSRA} }}")


@pytest.mark.parametrize(
    "net",
    [
        layer("ContinuationIndicator", "flags", "", FLAGS)
        + layer("LSTM", "h", "x flags", f"recurrent_param {{ num_output: 12 {MSRA} }}")
        + SCORES
        + layer("CtcLoss", "loss", "y label", "ctc_loss_param { alphabet_size: 4 time_step: 8 }"),
        layer("Lstm", "h", "x", f"lstm_param {{ num_output: 12 {MSRA} }}")
        + SCORES
        + layer("WarpCTCLoss", "loss", "y label"),
    ],
    ids=["CtcLoss", "WarpCTCLoss"],
)
def test_ctc(random, net):
    def batches():
        labels, letters = random.integers(1, 4, (16, 2)), np.zeros((8, 16), int)
        for index, first in enumerate([0, 4]):
            letters[first + random.integers(3, size=16), range(16)] = labels[:, index]
        return {"x": np.eye(4)[letters], "label": labels}

    text = inputs(x=(8, 16, 4), label=(16, 2)) + net + layer("CTCGreedyDecoder", "right", "y label")
    assert trained(text, 200, batches, 0.03)["right"].min() > 0.9


def write_clips(random, pattern):
    """A bar moves left or right, which no single frame tells."""
    for number in range(8):
        Path(f"clip{number}").mkdir()
        start = random.integers(8)
        for frame in range(4):
            picture = np.zeros((8, 8, 3), np.uint8)
            picture[:, (start + frame * (number % 2 * 2 - 1)) % 8] = 255
            Image.fromarray(picture).save(f"clip{number}/{pattern % (frame + 1)}", quality=95)


@pytest.mark.parametrize("fork", ["c3d", "tsn"])
def test_video(random, fork):
    if fork == "c3d":
        write_clips(random, "%06d.jpg")
        number, own = 1, "use_image: true new_length: 4"
        window = f"num_output: 8 kernel_size: 3 kernel_depth: 2 pad: 1 {MSRA}"
        body = layer("Convolution3D", "a", "x", f"convolution3d_param {{ {window} }}") + relu("a")
        body += layer("Pooling3D", "b", "a", "pooling3d_param { kernel_size: 8 kernel_depth: 3 }")
    else:
        write_clips(random, "image_%04d.jpg")
        number, own = 4, "modality: RGB num_segments: 4"
        body = conv("a", "x", 8, 3, "pad: 1") + relu("a")
        body += layer("Pooling", "b", "a", "pooling_param { global_pooling: true }")
    written("list", "".join(f"clip{n} {number} {n % 2}\n" for n in range(8)))
    settings = f'video_data_param {{ source: "list" batch_size: 8 {own} }}'
    text = layer("VideoData", "feed", "", settings + "transform_param { scale: 0.004 }", "x label")
    text += body + dense("y", "b", 2) + layer("SoftmaxWithLoss", "loss", "y label")
    assert trained(text, 80)["y"].argmax(1).tolist() == [0, 1] * 4


REGION_TARGETS = """
import numpy as np, pycaffe_lite as caffe

class Targets(caffe.Layer):
    'As the R-CNN family does it: the count of regions changes in forward.'

    def setup(self, bottom, top):
        assert self.phase == caffe.TRAIN and str(self.phase) == "TRAIN"
        self.random = np.random.default_rng(int(self.param_str_))
        for blob, shape in zip(top, [(1, 2, 8, 8), (1, 5), (1,), (1, 4, 1, 1), (1, 4, 1, 1)]):
            blob.reshape(*shape)

    def forward(self, bottom, top):
        count, kind = self.random.integers(6, 12), self.random.integers(2)
        image = np.zeros((1, 2, 8, 8))
        image[0, kind, :, :4] = 1
        lefts = self.random.integers(2, size=count) * 4
        regions = np.c_[0 * lefts, lefts, 0 * lefts, lefts + 3, 0 * lefts + 7]
        labels = (lefts == 0) * (kind + 1)
        deltas = (labels[:, None] * [0.1, -0.2, 0.3, 0])[..., None, None]
        for blob, values in zip(top, [image, regions, labels, deltas, 0 * deltas + 1]):
            blob.reshape(*values.shape)
            blob.data[...] = values
"""
GRID = "roi_pooling_param { pooled_h: 2 pooled_w: 2 }"


def position_sensitive(name, outputs):
    settings = f"psroi_pooling_param {{ output_dim: {outputs} group_size: 2 spatial_scale: 1 }}"
    text = conv(f"{name}_maps", "x", 4 * outputs, 1)
    text += layer("PSROIPooling", f"{name}_bins", f"{name}_maps rois", settings)
    return text + layer(
        "Pooling", name, f"{name}_bins", "pooling_param { pool: AVE kernel_size: 2 }"
    )


UNWEIGHTED = "loss_weight: [0, 0{}] propagate_down: [false, false{}]"


@pytest.mark.parametrize(
    "net",
    [
        conv("a", "x", 4, 1)
        + layer("ROIPooling", "b", "a rois", GRID)
        + dense("y", "b", 3)
        + dense("boxes", "b", 4)
        + layer("SoftmaxWithLoss", "loss", "y label")
        + layer("SmoothL1Loss", "box_loss", "boxes deltas weights weights"),
        position_sensitive("y", 3)
        + position_sensitive("boxes", 4)
        + layer("SoftmaxWithLossOHEM", "each", "y label", UNWEIGHTED.format(", 0", ""), "t p each")
        + layer(
            "BoxAnnotatorOHEM",
            "hard",
            "rois each label weights",
            "box_annotator_ohem_param { roi_per_img: 4 }",
            "hard hard_weights",
        )
        + layer("SoftmaxWithLoss", "loss", "y hard", "loss_param { ignore_label: -1 }")
        + layer("SmoothL1LossOHEM", "box_loss", "boxes deltas hard_weights", "loss_weight: 1"),
    ],
    ids=["Faster R-CNN", "R-FCN"],
)
def test_regions(net, monkeypatch):
    written("region_targets.py", REGION_TARGETS)
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "region_targets", raising=False)
    own = 'python_param { module: "region_targets" layer: "Targets" param_str: "0" }'
    found = trained(
        layer("Python", "feed", "", own, "x rois label deltas weights") + net, 300, rate=0.03
    )
    assert np.array_equal(found["y"].argmax(1).ravel(), found["label"])
    np.testing.assert_allclose(found["boxes"].ravel(), found["deltas"].ravel(), atol=0.05)


def test_yolo(random):
    def batches():
        cells, kinds = random.integers(4, size=(2, 8)), random.integers(2, size=8)
        x = np.zeros((8, 2, 4, 4))
        x[range(8), kinds, cells[1], cells[0]] = 1
        return {
            "x": x,
            "label": np.c_[kinds, (cells.T + 0.5) / 4, np.full((8, 2), 0.3)][:, None, None],
        }

    own = "yolov3_param { num_class: 2 num: 1 biases: [32, 32] mask: 0 thresh: 0.6 }"
    text = inputs(x=(8, 2, 4, 4), label=(8, 1, 1, 5)) + conv("y", "x", 7, 1)
    found = trained(text + layer("Yolov3", "loss", "y label", own), 200, batches, 0.05)
    is_object = found["x"].any(axis=1)
    assert np.array_equal(found["y"][:, 4] > 0, is_object)
    own = found["y"].transpose(0, 2, 3, 1)[is_object]
    assert np.array_equal(own[:, 5:].argmax(1), found["label"][:, 0, 0, 0])
    np.testing.assert_allclose(np.exp(own[:, 2:4]) / 4, 0.3, atol=0.02)
