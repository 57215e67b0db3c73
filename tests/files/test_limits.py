"""Sizes are checked before a file is held in memory."""

import os
import threading
import tracemalloc
import zlib
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.cli.array_files import read_npy
from pycaffe_lite.proto import hdf5_vetting, opening, reading, states, text, wire
from tests.helpers import command, inputs, layer, net_of, randomize, written
from tests.systems import needs_pipes, needs_sparse_files

NET = inputs(x=(1, 16)) + layer("Bias", "y", "x")
MIB = 2**20
READERS = {
    "net": (reading.read_net, b'name: "n" #'),
    "solver": (reading.read_solver, b"max_iter: 1 #"),
    "weights": (reading.read_weights, b"\xa2\x06" + wire.varint(3 << 30)),
    "state": (states.read, b"\x08\x01\x1a" + wire.varint(3 << 30)),
    "mean": (reading.read_blob, b"\x2a" + wire.varint(3 << 30)),
}
each_reader = pytest.mark.parametrize(("read", "start"), READERS.values(), ids=READERS)


@contextmanager
def allocating_at_most(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] <= size
    finally:
        tracemalloc.stop()


@contextmanager
def pipe_of(start, is_endless=False):
    def write():
        with suppress(BrokenPipeError), open(writer, "wb") as pipe:
            pipe.write(start)
            while is_endless:
                pipe.write(b"x" * 65536)

    reader, writer = os.pipe()
    thread = threading.Thread(target=write, daemon=True)
    thread.start()
    try:
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)
        thread.join(60)


@each_reader
@needs_sparse_files
def test_a_huge_file_is_not_read(read, start):
    with open("huge", "wb") as file:
        file.write(start)
        file.truncate(3 << 30)
    with allocating_at_most(2 * MIB), pytest.raises(caffe.CaffeError, match=r"^huge: .* may hold"):
        read("huge")
    os.remove("huge")


@each_reader
@needs_pipes
def test_endless_files(read, start, monkeypatch):
    monkeypatch.setattr(reading, "MAX_TEXT_BYTES", 20 * MIB)
    monkeypatch.setattr(reading, "MAX_BINARY_BYTES", 20 * MIB)
    monkeypatch.setattr(opening, "MAX_PIPED_BYTES_HELD", MIB)
    with allocating_at_most(8 * MIB):
        with pytest.raises(caffe.CaffeError, match=r"^/dev/zero: this is"):
            read("/dev/zero")
        with pipe_of(start, True) as path, pytest.raises(caffe.CaffeError, match="may hold"):
            read(path)


@each_reader
@needs_pipes
def test_a_pipe_without_a_writer(read, start, monkeypatch):
    monkeypatch.setattr(opening, "SECONDS_FOR_A_WRITER", 0)
    os.mkfifo("pipe")
    watchdog = threading.Timer(30, lambda: open("pipe", "wb").close())
    watchdog.start()
    try:
        with pytest.raises(caffe.CaffeError, match="nothing writes"):
            read("pipe")
        assert not watchdog.finished.is_set()
    finally:
        watchdog.cancel()


@needs_pipes
def test_sound_files_come_through_pipes():
    net = randomize(net_of(NET))
    net.save("w")
    with pipe_of(b"#\n" * 50_000 + NET.encode()) as model, pipe_of(Path("w").read_bytes()) as w:
        again = caffe.Net(model, caffe.TEST, weights=w)
    assert np.array_equal(again.params["y"][0].data, net.params["y"][0].data)


@pytest.mark.parametrize(
    "bulk",
    ["#\n" * MIB, "# 😀" + "x" * 2 * MIB, " \n" * MIB, 'name: "' + r"\n" * (MIB // 16) + '"'],
    ids=["comments", "one_comment", "spaces", "escapes"],
)
def test_bulk_in_a_prototxt_costs_about_its_size(bulk):
    size = os.path.getsize(written("n", NET + bulk))
    with allocating_at_most(2 * size + MIB):
        assert len(reading.read_net("n").layer) == 2


@pytest.mark.parametrize(
    ("what", "content"),
    [
        ("layers", "layer {} " * 11),
        ("blocks", "layer {" + "param {} " * 11 + "}"),
        ("unknown fields", "layer {" + "a: [] " * 11 + "}"),
        ("values in unknown fields", "layer { a_param { b: [" + "1, " * 11 + "1] } }"),
    ],
)
def test_counts_in_a_prototxt(what, content, monkeypatch):
    monkeypatch.setitem(text.MAX_COUNTS, what, 10)
    with pytest.raises(caffe.CaffeError, match=f"may hold 10 {what}"):
        net_of(content)


@pytest.mark.parametrize(
    "content",
    [b"\xa2\x06\x00" * 11, (b"\xa2\x06\x0c" + b"\x3a\x00" * 6) * 2],
    ids=["layers", "blobs"],
)
def test_counts_in_a_caffemodel(content, monkeypatch):
    monkeypatch.setattr(wire, "MAX_FIELDS", 10)
    Path("w").write_bytes(content)
    with pytest.raises(caffe.CaffeError, match="may hold"):
        reading.read_weights("w")


def overfull_chunk(group):
    dataset = group.create_dataset("0", (16,), "f4", compression="gzip")
    dataset.id.write_direct_chunk((0,), zlib.compress(bytes(8 * MIB)))


BOMBS = {
    "unwritten": lambda group: group.create_dataset("0", (2**29,), "f4", compression="gzip"),
    "contiguous": lambda group: group.create_dataset("0", (2**29,), "f4"),
    "many": lambda group: [group.create_dataset(str(i), (2**22,), "f4") for i in range(50)],
    "huge_chunk": lambda group: group.create_dataset(
        "0", (16,), "f4", maxshape=(None,), chunks=(2**29,)
    ),
    "tiny_chunks": lambda group: group.create_dataset("0", (2**20,), "f4", chunks=(1,)),
    "overfull_chunk": overfull_chunk,
}


@pytest.mark.parametrize("bomb", BOMBS.values(), ids=BOMBS)
def test_hdf5_that_expands(bomb):
    with h5py.File("w", "w") as weights, h5py.File("s", "w") as state:
        bomb(weights.create_group("data/y"))
        state["iter"] = state["current_step"] = [1]
        bomb(state.create_group("history"))
    for read, path in (reading.read_weights, "w"), (states.read, "s"):
        with allocating_at_most(2 * MIB), pytest.raises(caffe.CaffeError, match="expand"):
            read(path)


def test_hdf5_may_expand_to_the_size_of_the_net(monkeypatch):
    monkeypatch.setattr(hdf5_vetting, "FREE_BYTES", 0)
    with h5py.File("w", "w") as file:
        file.create_dataset("data/y/0", data=np.ones(10**5, "f4"), compression="gzip", chunks=10**5)
    with pytest.raises(caffe.CaffeError, match="expand"):
        reading.read_weights("w")
    assert reading.read_weights("w", 10**5)[0].blobs[0].values().sum() == 10**5


@pytest.mark.parametrize(("shape", "complaint"), [((2**30,), "truncated"), ((2**40,), "limit")])
def test_a_npy_header_is_checked_first(shape, complaint):
    with open("x.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    with allocating_at_most(MIB), pytest.raises(caffe.CaffeError, match=f"^x.npy: .*{complaint}"):
        read_npy("x.npy")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        pytest.param("run n x.npy --labels /dev/zero", "may hold 16 MiB", marks=needs_pipes),
        ("run n x.npz", "give each array as a .npy"),
        pytest.param("plot /dev/zero", "not a log", marks=needs_pipes),
    ],
)
def test_the_other_inputs_of_commands(words, complaint):
    written("n", inputs(x=(1, 2)))
    np.save("x.npy", [[1, 2]])
    np.savez_compressed("x.npz", [[1, 2]])
    assert complaint in command(*words.split(), succeeds=False)
