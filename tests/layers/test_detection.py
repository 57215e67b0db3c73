import itertools
import math
import sys

import numpy as np
import pytest
from scipy.special import expit

import pycaffe_lite as caffe
from tests.helpers import assert_close, inputs, layer, net_of, written
from tests.references import suppress


def test_prior_box(typed):
    settings = {
        "min_size": 8.9,
        "max_size": 18,
        "aspect_ratio": [4, 4],
        "variance": [0.25, 0.25, 0.5, 0.5],
    }
    sizes = (8, 8), (12, 12), (16, 4), (4, 16)
    corners = [
        [(x - w / 2) / 30, (y - h / 2) / 40, (x + w / 2) / 30, (y + h / 2) / 40]
        for y, x, (w, h) in itertools.product([10, 30], [5, 15, 25], sizes)
    ]
    bottoms, variances = [np.ones((3, 1, 2, 3)), np.ones((3, 1, 40, 30))], settings["variance"] * 24
    typed.check_forward(
        typed.layer("PriorBox", **settings), bottoms, [[[np.ravel(corners), variances]]]
    )
    typed.check_forward(
        typed.layer("PriorBox", clip=True, **settings),
        bottoms,
        [[[np.ravel(corners).clip(0, 1), variances]]],
    )


def decoded(prior, shift, code):
    sides = np.tile(prior[2:] - prior[:2], 2)
    if code != "CENTER_SIZE":
        return prior + shift * (sides if code == "CORNER_SIZE" else 1)
    centre, size = (
        (prior[:2] + prior[2:]) / 2 + shift[:2] * sides[:2],
        np.exp(shift[2:]) * sides[:2],
    )
    return np.r_[centre - size / 2, centre + size / 2]


def ssd_inputs(typed, sets=1):
    low = typed.uniform(30, 2, high=0.5)
    priors = np.array([np.hstack([low, low + 0.4]), np.full((30, 4), 0.125)], typed.dtype)
    return (
        typed.gaussian(2, 30 * sets * 4, std=0.5),
        typed.uniform(2, 90),
        priors.reshape(1, 2, 120),
    )


@pytest.mark.parametrize(("code", "sets"), [("CENTER_SIZE", 1), ("CORNER", 1), ("CORNER_SIZE", 3)])
def test_detection_output(typed, code, sets):
    arrays = ssd_inputs(typed, sets)
    offsets, scores, priors = (array.astype(float) for array in arrays)
    expected = []
    for image in range(2):
        rows = []
        for label in 1, 2:
            shifts = offsets[image].reshape(30, sets, 4)[:, label % sets] / 8
            boxes = [
                decoded(*pair, code)
                for pair in zip(priors[0, 0].reshape(30, 4), shifts, strict=True)
            ]
            ranked = sorted(
                (
                    [image, label, s, *box]
                    for s, box in zip(scores[image, label::3], boxes, strict=True)
                    if s > 0.25
                ),
                reverse=True,
            )
            rows += suppress(ranked[:12], 0.5)
        least = sorted(row[2] for row in rows)[-9]
        expected += [row for row in rows if row[2] >= least]
    settings = {
        "num_classes": 3,
        "code_type": code,
        "keep_top_k": 9,
        "confidence_threshold": 0.25,
        "share_location": sets == 1,
    }
    subject = typed.layer(
        "DetectionOutput", nms_param={"nms_threshold": 0.5, "top_k": 12}, **settings
    )
    assert typed.set_up(subject, arrays)[1][0].shape == (1, 1, 1, 7)
    typed.check_forward(subject, arrays, [[[expected]]])


@pytest.mark.parametrize("seed", range(24))
def test_detections_with_ties_and_any_limits(seed):
    random = np.random.default_rng(seed)
    count, classes = random.integers(1, 40), random.integers(1, 6)
    background = random.integers(-1, classes)
    top_k, keep_top_k = random.choice([-1, 0, 1, 4, 15, 200], 2, p=[0.3, 0.05, 0.05, 0.2, 0.2, 0.2])
    low = random.uniform(0, 0.5, (count, 2))
    priors = np.hstack([low, low + 0.4])
    offsets = random.normal(size=(3, count, 4)) / 16
    scores = random.choice([0, 0.25, 0.5, 0.75, 1, np.nan], (3, count, classes))
    scores[1] = 0
    expected = []
    for image in range(3):
        rows = []
        for label in sorted(set(range(classes)) - {background}):
            pairs = zip(scores[image, :, label], priors + offsets[image], strict=True)
            ranked = [[image, label, score, *box] for score, box in pairs if score > 0.25]
            ranked.sort(key=lambda row: -row[2])
            rows += suppress(ranked if top_k < 0 else ranked[:top_k], 0.5)
        best = sorted(range(len(rows)), key=lambda index: -rows[index][2])
        expected += [rows[index] for index in sorted(best if keep_top_k < 0 else best[:keep_top_k])]
    settings = f"""detection_output_param {{ num_classes: {classes} keep_top_k: {keep_top_k}
        background_label_id: {background} confidence_threshold: 0.25
        variance_encoded_in_target: true nms_param {{ nms_threshold: 0.5 top_k: {top_k} }} }}"""
    feed = {"a": offsets, "b": scores, "c": priors.reshape(1, 1, -1)}
    text = inputs(**{name: array.shape for name, array in feed.items()})
    net = net_of(text + layer("DetectionOutput", "y", "a b c", settings))
    expected = expected or [[image, *[-1] * 6] for image in range(3)]
    for runner in net, net.freeze():
        assert_close(runner.forward(**feed)["y"], [[expected]])


@pytest.mark.parametrize("code", ["CENTER_SIZE", "CORNER", "CORNER_SIZE"])
@pytest.mark.parametrize("count", [4, 5])
def test_refinedets_first_stage(code, count):
    random = np.random.default_rng(0)
    low = random.uniform(0, 0.5, (30, 2))
    priors = np.hstack([low, low + 0.4])
    offsets, moves = random.normal(size=(2, 2, 30, 4)) / 2
    scores, objectness = random.uniform(size=(2, 30, 3)), random.uniform(size=(2, 30, 2))
    expected = []
    for image, label in itertools.product(range(2), [1, 2]):
        rows = []
        for index, prior in enumerate(priors):
            moved = decoded(prior, moves[image, index] / 8, code) if count == 5 else prior
            box = decoded(moved, offsets[image, index] / 8, code)
            if objectness[image, index, 1] >= 0.4 and scores[image, index, label] > 0.25:
                rows.append([image, label, scores[image, index, label], *box])
        expected += suppress(sorted(rows, reverse=True), 0.5)
    table = np.reshape([priors, np.full((30, 4), 1 / 8)], (1, 2, 120))
    arrays = [each.reshape(2, -1) for each in (offsets, scores, objectness, moves)]
    arrays.insert(2, table)
    feed = {name: np.float32(array) for name, array in zip("abcde"[:count], arrays, strict=False)}
    settings = f"""detection_output_param {{ num_classes: 3 code_type: {code} objectness_score: 0.4
        confidence_threshold: 0.25 nms_param {{ nms_threshold: 0.5 }} }}"""
    text = inputs(**{name: array.shape for name, array in feed.items()})
    net = net_of(text + layer("DetectionOutput", "y", " ".join(feed), settings))
    for runner in net, net.freeze():
        assert_close(runner.forward(**feed)["y"], [[expected]])
    onnxruntime = pytest.importorskip("onnxruntime")
    caffe.export_onnx(net, "net.onnx")
    assert_close(onnxruntime.InferenceSession("net.onnx").run(None, feed)[0], [[expected]])


def test_ssds_fourth_bottom_is_only_shown(typed):
    arrays = ssd_inputs(typed)
    plain, shown = (typed.layer("DetectionOutput", num_classes=3) for _ in range(2))
    (expected,) = typed.forward(plain, arrays)
    typed.check_forward(shown, [*arrays, np.zeros((2, 3, 4, 5))], [expected])


def test_no_detection_gives_a_row_for_each_image(typed):
    subject = typed.layer("DetectionOutput", num_classes=3, confidence_threshold=2)
    typed.check_forward(subject, ssd_inputs(typed), [[[[[0, *[-1] * 6], [1, *[-1] * 6]]]]])


def test_detection_output_ignores_its_authors_paths(tmp_path):
    settings = """transform_param { resize_param { prob: 1 } }
        detection_output_param { num_classes: 2 visualize: true
        save_output_param { output_directory: "out" label_map_file: "absent"
            resize_param { height: 3 } } }"""
    net_of(
        inputs(a=(1, 4), b=(1, 2), c=(1, 2, 4)) + layer("DetectionOutput", "d", "a b c", settings)
    ).forward()
    assert [path.name for path in tmp_path.iterdir()] == ["net.prototxt"]


def test_yolo(typed):
    heads, biases, rows = (
        [typed.gaussian(1, 14, 2, 3), typed.gaussian(1, 14, 4, 6)],
        [10, 14, 23, 27, 37, 58, 81, 82],
        [],
    )
    for head, stride, mask in zip(heads, (32, 16), ([2, 3], [0, 1]), strict=True):
        cells = np.array(head.shape[:1:-1])
        for box, y, x, label in np.ndindex(2, *head.shape[2:], 2):
            raw = head[0, 7 * box : 7 * box + 7, y, x].astype(float)
            centre = (np.array([x, y]) + expit(raw[:2])) / cells
            size = np.exp(raw[2:4]) * biases[2 * mask[box] :][:2] / (cells * stride)
            rows.append(
                [
                    0,
                    label + 1,
                    expit(raw[4]) * expit(raw[5 + label]),
                    *centre - size / 2,
                    *centre + size / 2,
                ]
            )
    settings = {"num_classes": 2, "num_box": 2, "confidence_threshold": 0.25, "nms_threshold": 0.25}
    subject = typed.layer(
        "Yolov3DetectionOutput",
        biases=biases,
        anchors_scale=[32, 16],
        mask=[2, 3, 0, 1],
        **settings,
    )
    typed.check_forward(
        subject, heads, [[[suppress([row for row in rows if row[2] > 0.25], 0.25)]]]
    )


PROPOSAL = inputs(scores=(1, 12, 4, 5), deltas=(1, 24, 4, 5), info=(1, 3)) + layer(
    "Python",
    "rois",
    "scores deltas info",
    """python_param { module: 'rpn.proposal_layer' layer: 'ProposalLayer'
       param_str: "'feat_stride': 16 \\n'scales': !!python/tuple [2, 4]" }""",
)


def test_proposals(typed):
    net, rows = net_of(PROPOSAL, dtype=typed.dtype), []
    assert net.blobs["rois"].shape == (1, 5)
    scores, deltas = typed.uniform(1, 12, 4, 5), typed.gaussian(1, 24, 4, 5, std=0.4)
    anchors = [
        (w * scale, h * scale) for w, h in ((23, 12), (16, 16), (11, 22)) for scale in (2, 4)
    ]
    for y, x, index in np.ndindex(4, 5, 6):
        dx, dy, dw, dh = deltas[0, 4 * index : 4 * index + 4, y, x].astype(float)
        (w, h), limits = anchors[index], [79, 59]
        centre, size = (
            np.array([16 * x + 8 + dx * w, 16 * y + 8 + dy * h]),
            np.array([w * math.exp(dw), h * math.exp(dh)]),
        )
        low, high = (centre - size / 2).clip(0, limits), (centre + size / 2).clip(0, limits)
        if (high - low + 1 >= 24).all():
            rows.append([scores[0, 6 + index, y, x], *low, *high])
    expected = [[0, *row[1:]] for row in suppress(rows, 0.7, extra=1)]
    typed.assert_close(
        net.forward(scores=scores, deltas=deltas, info=[[60, 80, 1.5]])["rois"], expected
    )


def test_the_real_proposal_module_comes_first(tmp_path, monkeypatch):
    (tmp_path / "rpn").mkdir()
    written(
        "rpn/proposal_layer.py",
        "import pycaffe_lite\nclass ProposalLayer(pycaffe_lite.Layer): pass",
    )
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert type(net_of(PROPOSAL).layers[-1]).__module__ == "rpn.proposal_layer"
        caffe.allow_python_layers(False)
        assert net_of(PROPOSAL).blobs["rois"].shape == (1, 5)
    finally:
        caffe.allow_python_layers(True)
        del sys.modules["rpn"], sys.modules["rpn.proposal_layer"]
