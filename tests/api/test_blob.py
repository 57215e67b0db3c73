import gc

import numpy as np
import pytest

import pycaffe_lite as caffe
from tests.helpers import conv, inputs, net_of


def test_memory_is_lazy():
    blob = caffe.Blob(2**31 - 1)
    assert (blob.asum_data(), blob._data.host.size) == (0, 0)
    net = net_of(inputs(x=(1, 2, 5, 5)) + conv("y", "x", 3))
    assert not net.params["y"][0]._data.host.size
    net.forward()
    assert not any(blob._diff.host.size for blob in [*net.blobs.values(), *net.params["y"]])


def test_a_view_outlives_its_blob():
    blob = caffe.Blob(2, 3)
    view = blob.data
    view[...] = 5
    blob.reshape(6)
    assert blob.data.tolist() == [5] * 6
    blob.reshape(1000, 1000)
    del blob
    gc.collect()
    assert view.sum() == 30


def test_shapes():
    blob = caffe.Blob([1] * 31 + [2])
    assert (blob.num_axes, blob.data.ndim) == (32, 32)
    with pytest.raises(IndexError):
        blob.num  # noqa: B018
    blob.reshape()
    assert (blob.count, blob.data.shape, blob.width) == (1, (), 1)
    blob.reshape(2, 3, 4, 5)
    assert (blob.offset(1, 2), blob.offset([1, 0, 0, 4])) == (100, 64)
    for bad in lambda: blob.offset(2), lambda: blob.reshape(2.5), lambda: caffe.Blob(3, dtype=int):
        with pytest.raises(caffe.CaffeError):
            bad()
    with pytest.raises(ValueError, match="read-only"):
        blob.const_data[...] = 1


def test_update_copy_and_share(typed):
    a, b = typed.blob([1, 2, 3]), caffe.Blob(dtype=typed.dtype)
    a.diff[...] = 0.5
    a.update()
    with pytest.raises(caffe.CaffeError):
        b.copy_from(a)
    b.copy_from(a, reshape=True)
    b.copy_from(a, diff=True)
    a.data[0] = 9
    assert (b.data.tolist(), b.diff.tolist()) == ([0.5, 1.5, 2.5], [0.5] * 3)
    b.share_data(a)
    b.share_diff(a)
    a.scale_diff(4)
    assert (b.data[0], b.diff[0]) == (9, 2)


def test_messages(typed):
    blob = typed.blob(typed.gaussian(2, 3))
    blob.diff[...] = 1
    again = caffe.Blob.from_proto(blob.to_proto(diff=True))
    assert (again.dtype, again.data.tolist(), again.asum_diff()) == (
        typed.dtype,
        blob.data.tolist(),
        6,
    )


def test_fillers_follow_the_seed_and_leave_numpy_alone():
    def draw(seed):
        caffe.set_random_seed(seed)
        caffe.fill(blob := caffe.Blob(9), "gaussian", std=0.1)
        return blob.data.tolist()

    state = np.random.get_state()[1].copy()
    assert draw(1) == draw(1) != draw(2)
    assert (np.random.get_state()[1] == state).all()
