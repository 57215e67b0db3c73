import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.proto.caffe_pb2 import BlobProto

CLOSE = {"rel": 1e-6, "abs": 0}


def legacy(blob):
    return blob.num, blob.channels, blob.height, blob.width, blob.count


def test_initialization(typed):
    assert legacy(caffe.Blob((2, 3, 4, 5), dtype=typed.dtype)) == (2, 3, 4, 5, 120)
    empty = caffe.Blob(dtype=typed.dtype)
    assert (empty.num_axes, empty.count, empty.data.shape) == (0, 0, (0,))


def test_pointers_cpu_gpu(on_gpu):
    blob = caffe.Blob((2, 3, 4, 5), dtype=on_gpu.dtype)
    assert blob.const_gpu_data.__cuda_array_interface__["data"][0]
    assert blob.const_data.ctypes.data
    assert blob.gpu_data.__cuda_array_interface__["data"][0]
    assert blob.data.ctypes.data


def test_reshape(typed):
    blob = caffe.Blob(dtype=typed.dtype)
    blob.reshape(2, 3, 4, 5)
    assert legacy(blob) == (2, 3, 4, 5, 120)


@pytest.mark.parametrize(
    ("shape", "num", "equal"),
    [
        ((3, 2), 1, True),
        ((3, 2), 0, False),
        ((3, 2), 3, False),
        ((1, 3, 2), 1, True),
        ((2, 3, 2), 1, False),
    ],
)
def test_legacy_blob_proto_shape_equals(typed, shape, num, equal):
    message = BlobProto(num=num, channels=1, height=3, width=2)
    assert caffe.Blob(shape, dtype=typed.dtype).shape_equals(message) is equal


def move(typed, blob, field):
    getattr(blob, field if typed.device == "cpu" else f"gpu_{field}")


@pytest.mark.parametrize(("name", "power"), [("sumsq", 2), ("asum", 1)])
def test_sum_of_squares_and_asum(typed, name, power):
    blob = caffe.Blob((2, 3, 4, 5), dtype=typed.dtype)
    of_data, of_diff = getattr(blob, f"{name}_data"), getattr(blob, f"{name}_diff")
    assert of_data() == of_diff() == 0
    caffe.fill(blob, "uniform", min=-3, max=3)
    expected = np.sum(np.abs(blob.data.astype(float)) ** power)
    move(typed, blob, "data")
    assert of_data() == pytest.approx(expected, **CLOSE)
    assert of_diff() == 0
    blob.diff[...] = 7 * blob.const_data
    move(typed, blob, "diff")
    assert of_data() == pytest.approx(expected, **CLOSE)
    assert of_diff() == pytest.approx(expected * 7**power, **CLOSE)


def test_scale_data(typed):
    blob = caffe.Blob((2, 3, 4, 5), dtype=typed.dtype)
    assert blob.asum_data() == blob.asum_diff() == 0
    caffe.fill(blob, "uniform", min=-3, max=3)
    before = blob.asum_data()
    move(typed, blob, "data")
    blob.scale_data(3)
    assert blob.asum_data() == pytest.approx(3 * before, **CLOSE)
    assert blob.asum_diff() == 0
    blob.diff[...] = 7 * blob.const_data
    assert (blob.asum_data(), blob.asum_diff()) == pytest.approx((3 * before, 21 * before), **CLOSE)
    move(typed, blob, "diff")
    blob.scale_diff(3)
    assert (blob.asum_data(), blob.asum_diff()) == pytest.approx((3 * before, 63 * before), **CLOSE)
