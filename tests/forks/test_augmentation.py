"""SSD's changes to a picture, against the OpenCV calls that define them."""

import numpy as np
import pytest

from pycaffe_lite.data.augment import colour, noise
from pycaffe_lite.data.images.resize_opencv import resize_by
from pycaffe_lite.proto.caffe_pb2 import DistortionParameter, NoiseParameter

cv2 = pytest.importorskip("cv2")


@pytest.fixture
def picture():
    coarse = np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8)
    return cv2.resize(coarse, (61, 45), interpolation=cv2.INTER_CUBIC)


def assert_within(got, expected, levels):
    assert got.shape == expected.shape
    assert np.abs(got.astype(int) - expected).max() <= levels


@pytest.mark.parametrize("method", ["LINEAR", "AREA", "NEAREST", "CUBIC", "LANCZOS4"])
@pytest.mark.parametrize("size", [(20, 30), (100, 90), (30, 80), (15, 61), (1, 1)])
def test_resizing(picture, method, size):
    expected = cv2.resize(picture, size[::-1], interpolation=getattr(cv2, f"INTER_{method}"))
    assert_within(resize_by(method, picture, *size), expected, method != "NEAREST")


def in_space(picture, space, channel, change):
    planes = cv2.cvtColor(picture, getattr(cv2, f"COLOR_BGR2{space}"))
    planes[..., channel] = change(planes[..., channel].copy())
    return cv2.cvtColor(planes, getattr(cv2, f"COLOR_{space}2BGR"))


class Highest:
    """Makes every step that may happen do so, at the top of its range."""

    def random(self):
        return 0.0

    def uniform(self, low, high):
        return high


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ({"brightness_prob": 1, "brightness_delta": 32}, lambda x: cv2.convertScaleAbs(x, beta=32)),
        (
            {"contrast_prob": 1, "contrast_upper": 1.25},
            lambda x: cv2.convertScaleAbs(x, alpha=1.25),
        ),
        ({"hue_prob": 1, "hue_delta": 18}, lambda x: in_space(x, "HSV", 0, lambda h: h + 18)),
        (
            {"saturation_prob": 1, "saturation_upper": 1.25},
            lambda x: in_space(x, "HSV", 1, lambda s: cv2.convertScaleAbs(s, alpha=1.25)),
        ),
    ],
)
def test_distortion(picture, settings, reference):
    got = colour.distorted(picture, DistortionParameter(**settings), Highest())
    assert_within(got, reference(picture), 1)


@pytest.mark.parametrize(
    ("flag", "reference", "levels"),
    [
        ("decolorize", lambda x: cv2.cvtColor(x, cv2.COLOR_BGR2GRAY)[..., None].repeat(3, 2), 0),
        ("gauss_blur", lambda x: cv2.GaussianBlur(x, (7, 7), 1.5), 1),
        ("hist_eq", lambda x: in_space(x, "YCrCb", 0, cv2.equalizeHist), 2),
        ("clahe", lambda x: in_space(x, "YCrCb", 0, cv2.createCLAHE(4).apply), 2),
        ("erode", lambda x: cv2.erode(x, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3))), 0),
        ("inverse", lambda x: ~x, 0),
        ("convert_to_hsv", lambda x: cv2.cvtColor(x, cv2.COLOR_BGR2HSV), 0),
        ("convert_to_lab", lambda x: cv2.cvtColor(x, cv2.COLOR_BGR2Lab), 2),
    ],
)
def test_noise(picture, flag, reference, levels):
    assert_within(
        noise.noisy(picture, NoiseParameter(**{flag: True}), None), reference(picture), levels
    )
