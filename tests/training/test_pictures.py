import struct
from pathlib import Path

import cv2
import lmdb
import numpy as np
import pytest
from scipy import ndimage

import pycaffe_lite as caffe
from pycaffe_lite import dnn
from pycaffe_lite.data import rows
from pycaffe_lite.data.images import resize_opencv
from pycaffe_lite.proto.caffe_pb2 import Datum
from tests.helpers import written
from tests.training.picture_samples import RGBA, chunk, samples
from tests.training.test_data import feed, images

SAMPLES = samples()
# Pillow gives only the high byte of deep colour, and OpenCV's releases differ on the last one.
OFF_BY_ONE = "16 bits x 3", "16 bits x 4", "BMP with masks"


def assert_as_opencv(found, expected, name):
    expected = np.atleast_3d(expected).transpose(2, 0, 1)
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() <= name.startswith(OFF_BY_ONE)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_listed_picture_is_as_imread_gives_it(name):
    Path("picture").write_bytes(SAMPLES[name])
    written("list.txt", "picture 0")
    for flag in cv2.IMREAD_COLOR, cv2.IMREAD_GRAYSCALE:
        found = images(f"is_color: {flag}").forward()["data"][0]
        assert_as_opencv(found, cv2.imread("picture", flag), name)


def test_an_encoded_record_is_as_imdecode_gives_it():
    expected = {
        name: cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        for name, content in sorted(SAMPLES.items())
        if "cut" not in name
    }
    expected = {name: found for name, found in expected.items() if found.dtype == np.uint8}
    with lmdb.open("db") as env, env.begin(write=True) as transaction:
        for name in expected:
            datum = Datum(data=SAMPLES[name], encoded=True)
            transaction.put(name.encode(), datum.SerializeToString())
    net = feed("Data", "data", 'source: "db" batch_size: 1 backend: LMDB')
    for name, picture in expected.items():
        assert_as_opencv(net.forward()["data"][0], picture, name)


def huge_claims():
    jpeg, png = SAMPLES["JPEG RGB"], SAMPLES["PNG RGB"]
    size_at = jpeg.index(b"\xff\xc0") + 5
    for side in 9000, 60000:
        yield jpeg[:size_at] + struct.pack(">HH", side, side) + jpeg[size_at + 4 :]
        yield png[:8] + chunk(b"IHDR", struct.pack(">II", side, side) + png[24:29]) + png[33:]
        yield b"P6 %d %d 255\n" % (side, side)
        yield b"P2 %d %d 255\n1 2 3" % (side, side)


@pytest.mark.parametrize("content", list(huge_claims()), ids=range(8))
def test_a_picture_that_claims_a_huge_size_is_refused(content):
    Path("picture").write_bytes(content)
    written("list.txt", "picture 0")
    with pytest.raises(caffe.CaffeError, match=r"line 1: .*picture: layer 'feed'"):
        images("")


def test_threads_keep_the_order_and_the_first_error(monkeypatch):
    monkeypatch.setattr(rows, "SECONDS_WORTH_THREADS", -1)
    monkeypatch.setattr(rows, "get_num_threads", lambda: 4)
    for number in range(20):
        cv2.imwrite(f"{number}.png", np.full((3, 3), number, np.uint8))
    written("list.txt", "".join(f"{n}.png {n}\n" for n in range(20)))
    found = images("batch_size: 20").forward()
    assert found["data"][:, 0, 0, 0].tolist() == found["label"].tolist() == list(range(20))
    for number in range(7, 20):
        Path(f"{number}.png").unlink()
    with pytest.raises(FileNotFoundError, match="line 8:"):
        images("batch_size: 20").forward()


@pytest.mark.parametrize("size", [(25, 18), (7, 90), (111, 5), (1, 1), (50, 40)])
@pytest.mark.parametrize("channels", [np.s_[:1], np.s_[:3], np.s_[2::-1], np.s_[:]])
def test_resizing_takes_any_strides(size, channels):
    picture = RGBA[35::-1, :, channels]
    expected = np.atleast_3d(cv2.resize(picture.copy(), size))
    for layout in picture, picture.copy():
        assert np.array_equal(resize_opencv.resize(layout, *size[::-1]), expected)
    arguments = 0.5, size, (1, 2, 3), True
    expected = cv2.dnn.blobFromImage(picture.copy(), *arguments)
    assert np.array_equal(dnn.blobFromImage(picture, *arguments), expected)


LAYOUTS = {
    "dense": lambda x: x,
    "mirrored": lambda x: x[:, ::-1],
    "swapped": lambda x: x[..., ::-1],
    "sparse": lambda x: x[::2, ::3],
    "planar": lambda x: np.moveaxis(np.moveaxis(x, 2, 0).copy(), 0, 2),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_blobs_of_random_sizes(layout, channels):
    random = np.random.default_rng(channels)
    for turn in range(24):
        old = random.choice([1, 2, 3, 17, 64, 150, 301], 2)
        picture = LAYOUTS[layout](random.integers(256, size=(*old, channels), dtype=np.uint8))
        size = tuple(random.choice([1, 5, 32, 75, 200], 2).tolist()) if turn % 6 else None
        arguments = 0.5, size, (1, 2, 3, 4), channels > 1 and turn % 2 == 1, turn % 4 == 3
        if arguments[-1] and min(picture.shape[:2]) < 17:
            continue
        expected = cv2.dnn.blobFromImage(picture.copy(), *arguments)
        assert np.array_equal(dnn.blobFromImage(picture, *arguments), expected)
        floats = picture.astype(np.float32)
        expected = cv2.dnn.blobFromImage(floats.copy(), *arguments)
        for given in floats, floats.astype(float):
            np.testing.assert_allclose(dnn.blobFromImage(given, *arguments), expected, atol=0.01)


@pytest.mark.parametrize("size", [(3, 4), (1, 70), (36, 9)])
def test_resize_image_blurs_and_then_samples(size):
    image = RGBA[..., :3] / 255
    factors = np.divide(image.shape[:2], size)
    blurred = ndimage.gaussian_filter(image, [*np.maximum(factors - 1, 0) / 2, 0], mode="mirror")
    axes = [(np.arange(n) + 0.5) * factor - 0.5 for n, factor in zip(size, factors, strict=True)]
    grid = np.meshgrid(*axes, np.arange(3), indexing="ij")
    expected = ndimage.map_coordinates(blurred, grid, order=1, mode="mirror")
    np.testing.assert_allclose(caffe.io.resize_image(image, size), expected, rtol=1e-6)
