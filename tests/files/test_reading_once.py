"""A caffemodel's arrays go from the file straight into the memory that the net uses."""

import os
from pathlib import Path

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import dnn, system
from pycaffe_lite.ir import huge_pages
from pycaffe_lite.ir.memory import host_zeros
from pycaffe_lite.proto import file_parts, outline, reading, weights
from pycaffe_lite.proto.caffe_pb2 import BlobProto, NetParameter
from tests.helpers import assert_close, dense, inputs, net_of

VALUES = np.random.default_rng(0).normal(size=(40, 500)).astype(np.float32)
FLAT = VALUES.ravel()
NET = inputs(x=(1, 500)) + dense("y", "x", 40).replace("num_output", "bias_term: false num_output")
SHAPE = {"dim": VALUES.shape}
BLOBS = {
    "floats": BlobProto(shape=SHAPE, data=FLAT, diff=-FLAT),
    "doubles": BlobProto(shape=SHAPE, double_data=FLAT),
    "legacy": BlobProto(num=1, channels=1, height=40, width=500, data=FLAT),
    "raw": BlobProto(shape=SHAPE, raw_data_type="FLOAT", raw_data=FLAT.tobytes()),
}
SYNTAXES = {
    "current": lambda blob: {"layer": [{"name": "y", "bottom": ["x"], "blobs": [blob]}]},
    "v1": lambda blob: {"layers": [{"name": "y", "bottom": ["x"], "blobs": [blob]}]},
    "v0": lambda blob: {"layers": [{"bottom": ["x"], "layer": {"name": "y", "blobs": [blob]}}]},
}


def saved(blob="floats", syntax="current"):
    Path("w").write_bytes(NetParameter(**SYNTAXES[syntax](BLOBS[blob])).SerializeToString())
    return "w"


@pytest.fixture
def on_three_threads(monkeypatch):
    monkeypatch.setattr(file_parts, "MIN_BYTES_FOR_A_THREAD", 1000)
    monkeypatch.setattr(file_parts, "get_num_threads", lambda: 3)


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("blob", BLOBS)
def test_large_blobs_of_every_kind(on_three_threads, blob, syntax):
    net = net_of(NET, weights=saved(blob, syntax))
    assert np.array_equal(net.params["y"][0].data, VALUES)
    (stored,) = reading.read_weights("w")
    assert outline.outline_of(stored).bottom == ["x"]
    assert len(stored.encoded) < 100


def outcome(read):
    try:
        return [(x.name, [(b.shape, b.data.tobytes()) for b in x.blobs.values()]) for x in read()]
    except caffe.CaffeError as error:
        return error.args


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_a_damaged_file_is_read_as_its_bytes_are(syntax):
    whole = Path(saved("legacy", syntax)).read_bytes()
    spoilt = [whole[:-1], whole[:70_000], whole + b"\x80"]
    for at in range(40):
        spoilt += [whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :] for bit in (1, 8, 128)]
    for content in spoilt:
        Path("w").write_bytes(content)
        expected = outcome(lambda: weights.decode(content))  # noqa: B023
        assert outcome(lambda: reading.read_weights("w")) == expected


def test_a_file_that_is_cut_while_it_is_read(on_three_threads, monkeypatch):
    def cut_and_read(file, reads):
        os.truncate("w", 60_000)
        file_parts.read_deferred(file, reads)

    monkeypatch.setattr(weights, "read_deferred", cut_and_read)
    with pytest.raises(caffe.CaffeError, match=r"w: .*truncated"):
        net_of(NET, weights=saved())


@pytest.mark.parametrize("harm", [os.remove, lambda path: Path(path).write_bytes(bytes(99))])
def test_the_file_is_not_needed_after_loading(harm):
    net = net_of(NET, weights=saved())
    other = dnn.readNetFromCaffe("net.prototxt", "w")
    harm("w")
    x = np.ones((1, 500), np.float32)
    other.setInput(x)
    for y in net.forward(x=x)["y"], other.forward():
        assert_close(y[0], VALUES.sum(axis=1))


def test_a_net_adopts_the_array_that_was_read_unless_a_view_exists():
    net = net_of(NET)
    (stored,) = net._copy_from_file(saved())
    view = net.params["y"][0].data
    assert np.shares_memory(view, stored.blobs[0].data)
    view[...] = 0
    net.copy_from("w")
    assert np.array_equal(view, VALUES)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


@pytest.mark.skipif(not system.HAS_HUGE_PAGES, reason="only Linux has them")
def test_an_array_gives_its_pages_back_while_its_neighbours_live():
    arrays = [host_zeros(100_001, np.dtype(np.float32)) for _ in range(60)]
    for number, array in enumerate(arrays):
        assert not array.any()
        array[...] = number
    views = [array[5:] for array in arrays[::3]]
    before = resident_bytes()
    del arrays, array
    assert before - resident_bytes() > 35 * 400_000
    assert [(view.min(), view.max()) for view in views] == [(n, n) for n in range(0, 60, 3)]


@pytest.mark.skipif(not system.HAS_HUGE_PAGES, reason="only Linux has them")
def test_slow_huge_pages_are_given_up(monkeypatch):
    monkeypatch.setattr(huge_pages, "MAX_SECONDS_FOR_A_PAGE", -1)
    array = host_zeros(huge_pages.MAPPING_BYTES, np.dtype(np.uint8))
    before = resident_bytes()
    array[:: huge_pages.HUGE_PAGE_BYTES] = 1
    assert resident_bytes() - before < huge_pages.MAPPING_BYTES // 8
    assert array[:9].tolist() == [1] + [0] * 8
