import os
from pathlib import Path

import cv2
import h5py
import lmdb
import numpy as np
import pytest
from PIL import Image

import pycaffe_lite as caffe
from pycaffe_lite.data.sources import hdf5
from tests.helpers import command, inputs, layer, net_of, python, written
from tests.systems import needs_linux
from tests.training.conftest import write_lmdb

NAMES = "plain.png", "with a space.png", "café.png", "d.png"
PIXELS = np.random.default_rng(0).integers(256, size=(4, 10, 14, 3), dtype=np.uint8)
BGR = PIXELS[..., ::-1].transpose(0, 3, 1, 2)


@pytest.fixture
def pictures():
    for name, pixels in zip(NAMES, PIXELS, strict=True):
        Image.fromarray(pixels).save(name)
    return written("list.txt", "\ufeff{} 0\r\n\r\n{}\t1 \r\n  {}  2\r\n{} 3".format(*NAMES))


def feed(kind, block, settings, more="", phase=caffe.TEST, tops="data label"):
    return net_of(layer(kind, "feed", "", f"{block}_param {{ {settings} }} {more}", tops), phase)


def images(settings, more="", phase=caffe.TEST):
    return feed("ImageData", "image_data", f'source: "list.txt" {settings}', more, phase)


def test_an_untidy_list(pictures):
    found = images("batch_size: 5").forward()
    assert found["label"].tolist() == [0, 1, 2, 3, 0]
    assert np.array_equal(found["data"][:4], BGR)


@pytest.mark.parametrize("size", [(5, 7), (23, 31), (4, 20), (1, 1)])
@pytest.mark.parametrize("flag", [cv2.IMREAD_COLOR, cv2.IMREAD_GRAYSCALE])
def test_resizing_is_opencvs(pictures, size, flag):
    expected = np.atleast_3d(cv2.resize(cv2.imread(NAMES[0], flag), size[::-1]))
    found = images(f"new_height: {size[0]} new_width: {size[1]} is_color: {flag}").forward()
    assert np.array_equal(found["data"][0], expected.transpose(2, 0, 1))


def test_shuffling_crops_and_mirrors(pictures):
    net = images(
        "batch_size: 4 shuffle: true", "transform_param { crop_size: 9 mirror: true }", caffe.TRAIN
    )
    options = {
        BGR[n, :, y : y + 9, x : x + 9][..., ::step].tobytes(): (n, y, x, step)
        for n, y, x in np.ndindex(4, 2, 6)
        for step in (1, -1)
    }
    orders, seen = set(), set()
    for _ in range(100):
        found = net.forward()
        samples = [options[image.astype(np.uint8).tobytes()] for image in found["data"]]
        assert [sample[0] for sample in samples] == found["label"].tolist()
        orders.add(tuple(found["label"]))
        seen |= {sample[1:] for sample in samples}
    assert len(seen) == 24 and len(orders) > 12
    assert all(sorted(order) == [0, 1, 2, 3] for order in orders)


def test_an_error_in_the_background_names_its_line(pictures):
    net = images("")
    Path(NAMES[2]).write_text("not a picture")
    assert [net.forward()["label"][0] for _ in range(2)] == [0, 1]
    with pytest.raises(
        caffe.CaffeError, match=r"list.txt, line 4: .*café.png: layer 'feed': .*not a picture"
    ):
        net.forward()
    written("list.txt", "plain.png 1\nplain.png\n")
    with pytest.raises(caffe.CaffeError, match=r"line 2.*a path and a label"):
        images("")


def test_a_bad_database():
    def net(settings="backend: LMDB"):
        return feed("Data", "data", f'source: "db" batch_size: 30 {settings}')

    with pytest.raises(FileNotFoundError, match="db"):
        net()
    write_lmdb("db", 300)
    with lmdb.open("db") as env, env.begin(write=True) as transaction:
        transaction.put(b"0007", b"\xff\xff")
    with pytest.raises(caffe.CaffeError, match="backend: LMDB"):
        net("")
    os.rename("db", "whole")
    os.mkdir("db")
    Path("db/data.mdb").write_bytes(Path("whole/data.mdb").read_bytes()[:20000])
    with pytest.raises(caffe.CaffeError, match="truncated"):
        net()
    os.replace("whole/data.mdb", "db/data.mdb")
    with pytest.raises(caffe.CaffeError, match=r"db, record '0007'.*not a Datum"):
        net().forward()


@needs_linux
def test_a_large_database_is_read_in_bounded_memory_and_nothing_hangs_at_exit():
    record = caffe.io.array_to_datum(np.ones((1, 500, 500), np.uint8), 1).SerializeToString()
    with lmdb.open("db", map_size=2**30) as env, env.begin(write=True) as transaction:
        transaction.cursor().putmulti((b"%04d" % n, record) for n in range(600))
    feed("Data", "data", 'source: "db" batch_size: 2 backend: LMDB')
    script = """
import resource, pycaffe_lite as caffe
net = caffe.Net("net.prototxt", caffe.TRAIN)
for passes in 30, 270:
    for _ in range(passes):
        net.forward()
    print(open("/proc/self/statm").read().split()[1])
"""
    early, late = map(int, python("-c", script).stdout.split())
    assert (late - early) * os.sysconf("SC_PAGESIZE") < 40e6  # of 135 MB read


@pytest.mark.parametrize("backend", ["lmdb", "leveldb"])
@pytest.mark.parametrize(
    "flags", [[], ["--encoded"], ["-encode_type=bmp", "-noshuffle"]], ids=["raw", "png", "bmp"]
)
def test_the_database_tools(pictures, backend, flags):
    pytest.importorskip("plyvel" if backend == "leveldb" else backend)
    command("convert_imageset", *flags, "-backend", backend, "--gray=false", "./", pictures, "db")
    assert "exists already" in command("convert_imageset", ".", pictures, "db", succeeds=False)
    command("compute_image_mean", f"--backend={backend}", "db", "mean.binaryproto")
    net = feed(
        "Data",
        "data",
        f'source: "db" batch_size: 4 backend: {backend.upper()}',
        'transform_param { mean_file: "mean.binaryproto" }',
    )
    found = net.forward()
    assert np.array_equal(found["data"], BGR - BGR.mean(0))
    assert found["label"].tolist() == [0, 1, 2, 3]


def test_a_failed_conversion_leaves_nothing(pictures):
    os.remove(NAMES[3])
    assert "line 5" in command("convert_imageset", ".", pictures, "db", succeeds=False)
    assert not any(path.is_dir() for path in Path().iterdir())
    assert "Skipping" in command("convert_imageset", "-skip_unreadable", ".", pictures, "db")


def test_extract_features(pictures):
    images("batch_size: 3").save("w")
    command("extract_features", "w", "net.prototxt", "data,label", "a,b", 2, "lmdb")
    with lmdb.open("a") as env, env.begin() as transaction:
        found = {
            key: caffe.io.datum_to_array(caffe.proto.caffe_pb2.Datum.FromString(value))
            for key, value in transaction.cursor()
        }
    assert len(found) == 6 and np.array_equal(found[b"0000000005"], BGR[1])


@pytest.mark.parametrize("held", [0, 2**20], ids=["from_disk", "in_memory"])
def test_shuffled_hdf5(held, monkeypatch):
    monkeypatch.setattr(hdf5, "MAX_BYTES_HELD", held)
    for name, rows in ("a.h5", np.arange(5)), ("b.h5", np.arange(5, 12)):
        with h5py.File(name, "w") as file:
            file["label"], file["data"] = rows, np.c_[rows, -rows]
    net = feed(
        "HDF5Data",
        "hdf5_data",
        f'source: "{written("list.txt", "a.h5" + os.linesep + "b.h5")}" '
        "batch_size: 12 shuffle: true",
    )
    epochs = [net.forward()["data"].tolist() for _ in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == [[n, -n] for n in range(12)]
    assert epochs[0] != epochs[1]
    assert np.array_equal(net.blobs["label"].data, net.blobs["data"].data[:, 0])
    with pytest.raises(caffe.CaffeError, match=r"a.h5.*did you mean 'label'"):
        feed("HDF5Data", "hdf5_data", 'source: "list.txt" batch_size: 1', tops="labels")


def test_hdf5_output_appends(typed):
    net = net_of(
        inputs(x=(2, 3), t=(2,))
        + layer("HDF5Output", "o", "x t", 'hdf5_output_param { file_name: "o.h5" }', ""),
        dtype=typed.dtype,
    )
    x = typed.gaussian(4, 3)
    net.forward_all(x=x, t=np.arange(4))
    with h5py.File("o.h5") as file:
        assert np.array_equal(file["data"], x[..., None, None])
        assert file["label"][:, 0, 0, 0].tolist() == [0, 1, 2, 3]
