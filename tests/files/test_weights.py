import os
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.proto import wire
from pycaffe_lite.proto.caffe_pb2 import BlobProto, NetParameter
from tests.helpers import conv, dense, inputs, layer, net_of, randomize

NET = inputs(x=(1, 2, 4, 4)) + conv("a/b", "x", 3) + dense("y", "a/b", 2)
SMALL = inputs(x=(1, 3)) + dense("y", "x", 1).replace("num_output", "bias_term: false num_output")


def weights_of(net):
    return [blob.data.tolist() for blobs in net.params.values() for blob in blobs]


@pytest.mark.parametrize("save", ["save", "save_hdf5"])
def test_round_trip_whatever_the_name(on_cpu, save):
    net = randomize(net_of(NET, dtype=on_cpu.dtype))
    getattr(net, save)(Path("weights"))
    assert weights_of(net_of(NET, weights="weights", dtype=on_cpu.dtype)) == weights_of(net)


def test_protobuf_reads_what_we_save():
    net = randomize(net_of(NET))
    net.save("w")
    stored = NetParameter.FromString(Path("w").read_bytes()).layer[2]
    assert (stored.name, stored.type, list(stored.blobs[0].shape.dim)) == (
        "y",
        "InnerProduct",
        [2, 12],
    )
    assert list(stored.blobs[0].data) == net.params["y"][0].data.ravel().tolist()


def file_with(blob_bytes, other_fields=b""):
    Path("w").write_bytes(
        b"".join(
            wire.delimited(100, [b"\x0a\x01y", other_fields, *wire.delimited(7, [blob_bytes])])
        )
    )
    return "w"


HEAD = BlobProto(shape={"dim": [1, 3]}).SerializeToString()
VALUES = np.array([0.5, -2, 3], "<f4")


@pytest.mark.parametrize(
    "payload",
    [
        *(
            BlobProto(
                raw_data_type=kind, raw_data=VALUES.astype(dtype).tobytes()
            ).SerializeToString()
            for kind, dtype in enumerate(["<f8", "<f4", "<f2"])
        ),
        b"".join(b"\x2d" + value.tobytes() for value in VALUES),
        b"".join(BlobProto(data=run).SerializeToString() for run in (VALUES[:1], VALUES[1:])),
    ],
    ids=["raw_double", "raw_float", "raw_half", "unpacked", "two_runs"],
)
def test_other_encodings(payload):
    assert weights_of(net_of(SMALL, weights=file_with(HEAD + payload))) == [[VALUES.tolist()]]


def test_fields_that_a_fork_numbered_otherwise_are_skipped():
    clashes = wire.varint(145 << 3) + b"\x07" + b"".join(wire.delimited(147, [b"\xff\xff"]))
    assert weights_of(
        net_of(SMALL, weights=file_with(HEAD + BlobProto(data=VALUES).SerializeToString(), clashes))
    ) == [[VALUES.tolist()]]


@pytest.mark.parametrize("save", ["save", "save_hdf5"])
@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda content: b"", "empty"),
        (lambda content: content[:-30], "truncated"),
        (lambda content: NET.encode(), "swapped"),
        (lambda content: b"<html><body>404", "HTML"),
    ],
)
def test_a_failed_load_changes_nothing(save, spoil, complaint):
    getattr(randomize(net_of(NET), 1), save)("w")
    Path("w").write_bytes(spoil(Path("w").read_bytes()))
    net = randomize(net_of(NET))
    before = weights_of(net)
    with pytest.raises(caffe.CaffeError, match=f"^w: .*{complaint}"):
        net.copy_from("w")
    assert weights_of(net) == before


def test_weights_that_do_not_fit(caplog):
    randomize(net_of(NET), 1).save("w")
    net = randomize(net_of(NET.replace("num_output: 2", "num_output: 5")))
    before = weights_of(net)
    with pytest.raises(caffe.CaffeError, match=r"w: layer 'y'.*\(2, 12\).*\(5, 12\)"):
        net.copy_from("w")
    assert weights_of(net) == before
    with pytest.raises(caffe.CaffeError, match="match no layer"):
        net_of(SMALL.replace('"y"', '"z"'), weights="w")
    with pytest.raises(caffe.CaffeError, match="swapped"):
        caffe.Net("w", "net.prototxt", caffe.TEST)
    with pytest.raises(FileNotFoundError, match="absent"):
        net.copy_from("absent")
    net_of(NET.replace('"y"', '"fresh"'), weights="w")
    assert "no weights for 'fresh'" in caplog.text


def test_too_large_for_protobuf(monkeypatch):
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 99)
    with pytest.raises(caffe.CaffeError, match="save_hdf5"):
        net_of(NET).save("w")
    assert os.listdir() == ["net.prototxt"]


def test_a_blob_of_no_axes_is_saved_as_caffe_saves_it():
    slope = "prelu_param { channel_shared: true filler { value: 0.5 } }"
    net = net_of(inputs(x=(1, 2, 1, 1)) + layer("PReLU", "y", "x", slope))
    net.save("w")
    net.save_hdf5("w.h5")
    assert net.params["y"][0].to_proto() == BlobProto(data=[0.5])
    with h5py.File("w.h5") as file:
        assert file["data/y/0"].shape == ()
    theirs = cv2.dnn.readNetFromCaffe("net.prototxt", "w")
    theirs.setInput(np.full((1, 2, 1, 1), -4, np.float32))
    assert theirs.forward().ravel().tolist() == [-2, -2]
