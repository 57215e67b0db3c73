"""The forks' priors and box layers, on inputs small enough to work out by hand."""

import numpy as np
import pytest
from scipy.special import logit

from tests.helpers import assert_close

HEAD, PICTURE = np.zeros((1, 1, 1, 1)), np.zeros((1, 3, 100, 100))


def priors(typed, kind="PriorBox", **settings):
    """Each one's centre and size, in pixels."""
    (found,) = typed.forward(typed.layer(kind, clip=False, **settings), [HEAD, PICTURE])
    corners = found[0, 0].reshape(-1, 2, 2) * 100
    return np.c_[corners.mean(axis=1), corners[:, 1] - corners[:, 0]]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            {"kind": "PriorBoxClustered", "width": [10.5, 30], "height": [20, 5]},
            [[50, 50, 10.5, 20], [50, 50, 30, 5]],
        ),
        ({"fork": "textboxes", "min_size": [10.5]}, [[50, 50, 10.5, 10.5], [50, 100, 10.5, 10.5]]),
        ({"denser_prior_boxes": True, "min_size": [10.5]}, [[50, 50, 10, 10], [50, 100, 10, 10]]),
        (
            {"fork": "sstd", "min_size": [10], "aspect_ratio": [2, 0.5]},
            [[50, 50, *size] for size in [(10, 10), (20, 10), (5, 10), (10, 20), (10, 5)]],
        ),
        (
            {"fork": "faceboxes", "min_size": [64, 128]},
            [*([x, y, 63, 63] for y in (34, 50) for x in (34, 50)), [50, 50, 127, 127]],
        ),
    ],
)
def test_priors(typed, settings, expected):
    assert_close(priors(typed, **settings), expected, 1e-6)


def test_textboxes_polygons(typed):
    prior = [[[0.2, 0.2, 0.6, 0.4], [0.1, 0.1, 0.2, 0.2]]]
    settings = {"num_classes": 2, "code_type": "CENTER_SIZE", "fork": "textboxes++"}
    layer = typed.layer("DetectionOutput", nms_param={"nms_threshold": 0.5}, **settings)
    (found,) = typed.forward(layer, [[[0, 0, 0, 0, 1, 0, 0, 1, 0, 0, -1, -1]], [[0.1, 0.9]], prior])
    corners = [0.24, 0.2, 0.6, 0.22, 0.6, 0.4, 0.16, 0.38]
    assert_close(found, [[[[0, 1, 0.9, 0.2, 0.2, 0.6, 0.4, *corners]]]], 1e-6)


def test_yolov2_suppresses_in_the_order_of_its_cells(typed):
    head = np.zeros((1, 7, 2, 2))
    head[0, 4] = logit([[0.6, 0.9], [0.01, 0.8]])
    head[0, 6] = np.log(3)
    head[0, 2:4, 0] = np.log(10)
    settings = {"side": 2, "num_classes": 2, "num_box": 1, "confidence_threshold": 0.1}
    layer = typed.layer("DetectionOutput", bottom=["x"], biases=[1, 0.5], **settings)
    rows = [[0, 1, 0.6 * 0.75, 0.25, 0.25, 5, 2.5], [0, 1, 0.8 * 0.75, 0.75, 0.75, 0.5, 0.25]]
    assert_close(typed.forward(layer, [head])[0], [[rows]], 1e-6)


def test_the_yolov3_loss(typed):
    """Every output is 0.5, and the first anchor is a cell's size."""
    settings = {"num_class": 1, "num": 1, "biases": [32, 32, 99, 99], "mask": [0], "thresh": 0.5}
    truth = [[[[0, 0.3, 0.75, 0.5, 0.25]]]]
    place = 5 * (2 - 0.125) * np.array([0.5 - 0.6, 0, np.log(2)])
    loss = (place**2).sum() + 4 * 0.25 + 0.25
    (found,) = typed.forward(typed.layer("Yolov3", **settings), [np.zeros((1, 6, 2, 2)), truth])
    assert_close(found, loss, 1e-6)


def as_rows(blob):
    return blob[:, :, 0, 0]


def test_box_output(typed):
    head = np.zeros((1, 6, 1, 3))
    head[0, 1] = [3, 2, -1]
    head[0, 2] = [0, 9, 0]  # held to half the field
    settings = {"field_w": [20], "field_h": [16], "downsample_rate": [16], "iou_thr": 0.9}
    _, scored = typed.forward(typed.layer("BoxOutput", **settings), [head], 2)
    assert_close(as_rows(scored), [[0, 0, 0, 20, 16, 3], [0, 24, 0, 44, 16, 2]])
    (none,) = typed.forward(typed.layer("BoxOutput", fg_thr=5, **settings), [head])
    assert as_rows(none).tolist() == [[0, 1, 1, 10, 10]]


def test_box_group_output(typed):
    group = {"field_w": [20, 40], "field_h": [20, 20], "stride": 32}
    chances = np.reshape([0.25, 0.75, 0.125, 0.875], (2, 2, 1, 1))
    for kind, rows in ("IOU", 2), ("IOMU", 1):
        layer = typed.layer("BoxGroupOutput", box_group_param=[group], iou_thr=0.7, nms_type=kind)
        _, scored = typed.forward(layer, [chances, np.zeros((2, 4, 1, 1))], 2)
        assert_close(as_rows(scored), [[0, 0, 6, 32, 25, 0.875], [0, 6, 6, 25, 25, 0.75]][:rows])


def test_decode_bbox(typed):
    layer = typed.layer("DecodeBBox", bbox_mean=[0] * 4, bbox_std=[0.5, 1, 1, 1])
    (found,) = typed.forward(layer, [[[9, 9, 9, 9, 1, 0, 0, np.log(2)]], [[1, 10, 10, 19, 19]]])
    assert_close(as_rows(found), [[1, 15, 5, 24, 24]], 1e-6)


@pytest.mark.parametrize(("low", "high", "rows"), [(10, 40, [1, 2]), (50, 60, [3])])
def test_scale_route(typed, low, high, rows):
    regions = np.array([[0, 0, 0, side - 1, side - 1] for side in (5, 10, 20, 40)])
    layer = typed.layer("ScaleRoute", low_scale=low, high_scale=high)
    kept, numbers = typed.forward(layer, [regions, np.arange(4)], 2)
    assert (kept.tolist(), numbers.tolist()) == (regions[rows].tolist(), rows)
