import contextlib
import gc
import itertools
import os
import sys
import threading
import weakref
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.data.db import hdf5_file
from pycaffe_lite.data.sources import hdf5
from tests.helpers import command, written
from tests.systems import needs_pipes, needs_sparse_files
from tests.training.conftest import write_lmdb
from tests.training.test_data import feed, images

ROWS = np.arange(90 * 24, dtype=">f4").reshape(90, 2, 3, 4)


def hdf5_net(settings="batch_size: 7", names="a.h5"):
    written("list.txt", names)
    return feed("HDF5Data", "hdf5_data", f'source: "list.txt" {settings}', tops="data")


def write_hdf5(name="a.h5", **options):
    with h5py.File(name, "w") as file:
        file.create_dataset("data", **options)


def write_pictures(*names):
    for number, name in enumerate(names):
        cv2.imwrite(name, np.full((4, 4, 3), number + 1, np.uint8))


@pytest.mark.parametrize("room", [2**30, 3000], ids=["room", "little_room"])
@pytest.mark.parametrize("chunks", [None, (1, 2, 3, 4), (13, 1, 2, 3), (90, 1, 1, 1)])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_large_hdf5_file_feeds_as_a_small_one(shuffle, chunks, room, monkeypatch):
    write_hdf5(data=ROWS, chunks=chunks, compression=chunks and "gzip")

    def epochs():
        caffe.set_random_seed(1)
        net = hdf5_net(f"batch_size: 9 shuffle: {shuffle}")
        return np.concatenate([net.forward()["data"].copy() for _ in range(20)])

    held = epochs()
    assert np.array_equal(held[np.argsort(held[:90, 0, 0, 0])], ROWS)
    monkeypatch.setattr(hdf5, "MAX_BYTES_HELD", 0)
    monkeypatch.setattr(hdf5_file, "MAX_TILE_BYTES", 400)
    monkeypatch.setattr(hdf5_file, "LEAST_SLAB_BYTES", 1)
    monkeypatch.setattr(hdf5_file, "MAX_UNPACKED_BYTES", room)
    sizes, read = [], h5py.Dataset.__getitem__

    def counted(dataset, where):
        values = read(dataset, where)
        sizes.append(values.size)
        return values

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counted)
    assert np.array_equal(epochs(), held)
    if chunks and room > ROWS.nbytes:
        assert sum(sizes) == ROWS.size


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [((2**20, 1000), (2**18, 1000)), ((2, 2**29), True), ((2**21, 3072), True), ((2**33,), None)],
    ids=["chunk", "row", "batch", "order"],
)
def test_a_small_hdf5_file_that_expands_to_gigabytes_is_refused(shape, chunks):
    write_hdf5(shape=shape, dtype="f4", chunks=chunks, compression=chunks and "gzip")
    with pytest.raises(caffe.CaffeError, match=r"a.h5: layer 'feed': /data expands .* limit"):
        hdf5_net("batch_size: 64 shuffle: true")


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("held", [0, 2**20])
def test_the_script_may_have_an_hdf5_file_open(mode, held, monkeypatch):
    monkeypatch.setattr(hdf5, "MAX_BYTES_HELD", held)
    write_hdf5(data=ROWS)
    with h5py.File("a.h5", mode) as file:
        net = hdf5_net("batch_size: 1")
        assert np.array_equal(net.forward()["data"][0], file["data"][0])
    for row in range(1, 90):
        with h5py.File("a.h5", mode) as file:
            assert np.array_equal(net.forward()["data"][0], file["data"][row])


def test_hdf5_rows_need_only_equal_sizes_and_names_may_share_a_line():
    write_hdf5(data=ROWS[:3])
    write_hdf5("b.h5", data=ROWS[3:7].reshape(4, 24))
    assert np.array_equal(hdf5_net(names="a.h5 b.h5").forward()["data"], ROWS[:7])
    write_hdf5("b.h5", data=ROWS[:, :1])
    with pytest.raises(caffe.CaffeError, match=r"line 2: b.h5.*follow rows"):
        hdf5_net(names="a.h5\nb.h5")


def test_labels_may_be_absent_or_fractional():
    write_pictures("12.png", "with a space.png")
    written("list.txt", "12.png\nwith a space.png\n")
    found = images("batch_size: 2").forward()
    assert found["data"][:, 0, 0, 0].tolist() == [1, 2] and found["label"].tolist() == [0, 0]
    written("list.txt", "12.png 0.25")
    assert images("").forward()["label"] == 0.25


@pytest.mark.parametrize(
    "text",
    [
        "# 0\na b.png\n3\n4\n4\n1\n5 1 0 0 3 3",
        "# 0 a.png 3 4 4 1 5 1 0 0 3 3",
        "#0\na.png 3 4\n4 1 5\n1 0 0 3 3",
    ],
)
def test_any_white_space_parts_a_window_file(text):
    for name in "a.png", "a b.png":
        write_pictures(name)
    settings = f'source: "{written("list.txt", text)}" batch_size: 2 fg_fraction: 1'
    found = feed(
        "WindowData", "window_data", settings, "transform_param { crop_size: 2 }"
    ).forward()
    assert found["label"].tolist() == [5, 5] and (found["data"] == 1).all()


@needs_sparse_files
def test_a_huge_or_endless_list_is_refused():
    Path("list.txt").write_text("a.png 0\n" * 10000)
    for size, complaint in (2**29, "line 10001 is not text"), (2**32, "may hold 1 GiB"):
        os.truncate("list.txt", size)
        with pytest.raises(caffe.CaffeError, match=complaint):
            images("")
    os.remove("list.txt")
    os.symlink("/dev/zero", "list.txt")
    assert "may hold 64 MiB" in command("summary", "net.prototxt", succeeds=False)


@pytest.mark.parametrize("fails", [False, True])
@needs_pipes
def test_a_dropped_layer_leaves_nothing_for_the_collector(fails):
    write_lmdb("db", 400)
    gc.collect()
    threads, files = set(threading.enumerate()), os.listdir("/dev/fd")
    gc.disable()
    try:
        layer = caffe.create_layer("Data", source="db", backend=1, batch_size=100)
        top = [caffe.Blob()]
        layer.setup([], top)
        if fails:
            os.truncate("db/data.mdb", 8192)
        with pytest.raises(caffe.CaffeError) if fails else contextlib.nullcontext():
            layer.forward([], top)
        source = weakref.ref(layer._source)
        del layer
        assert source() is None
        assert set(threading.enumerate()) <= threads and os.listdir("/dev/fd") == files
    finally:
        gc.enable()


def test_an_interrupt_at_any_instruction_of_a_feed_loses_no_batch():
    write_lmdb("db", 23)
    net = feed("Data", "data", 'source: "db" batch_size: 1 backend: LMDB')
    epoch = [net.forward()["data"].copy() for _ in range(23)]
    layer, top = net.layers[0], [net.blobs["data"], net.blobs["label"]]

    def trace(frame, event, _):
        nonlocal left
        if not frame.f_code.co_filename.endswith(("prefetch.py", "files.py")):
            return None
        frame.f_trace_opcodes = True
        left -= 1
        if not left:
            raise KeyboardInterrupt
        return trace

    for moment in itertools.count(1):
        left, before, tracer = moment, layer.position, sys.gettrace()
        sys.settrace(trace)
        try:
            layer.forward([], top)
            break
        except KeyboardInterrupt:
            assert layer.position in (before, before + 1)
        finally:
            sys.settrace(tracer)
        expected = epoch[layer.position % 23]
        assert np.array_equal(net.forward()["data"], expected)
    assert moment > 30
