import io
import os
import stat
import struct
from pathlib import Path

import cv2
import h5py
import lmdb
import numpy as np
import pytest
from PIL import Image

import pycaffe_lite as caffe
from pycaffe_lite.data.db.writing import new_database
from pycaffe_lite.files import partials
from pycaffe_lite.proto import opening
from tests.helpers import inputs, layer, net_of, written
from tests.systems import needs_byte_names, needs_modes, needs_pipes
from tests.threads import TIMEOUT, in_thread

PIXELS = np.arange(48 * 48 * 3, dtype=np.uint8).reshape(48, 48, 3)
DEEP = PIXELS.astype(np.uint16) * 257
WINDOWS = "# 0\na.png\n3 48 48\n2\n1 0.9 0 0 47 47\n0 0.1 0 0 47 47\n"


def feed(kind, block, settings, more=""):
    text = f"{block}_param {{ batch_size: 1 {settings} }} {more}"
    return net_of(layer(kind, "feed", "", text, "data label"))


def listed(picture):
    written("list", f"{picture} 0")
    return feed("ImageData", "image_data", 'source: "list"').forward()["data"][0]


PIPE_READERS = {
    "picture": lambda: caffe.io.load_image("pipe"),
    "listed picture": lambda: listed("pipe"),
    "ImageData": lambda: feed("ImageData", "image_data", 'source: "pipe"'),
    "HDF5Data": lambda: feed("HDF5Data", "hdf5_data", 'source: "pipe"'),
    "WindowData": lambda: feed(
        "WindowData", "window_data", 'source: "pipe"', "transform_param { crop_size: 4 }"
    ),
}


@pytest.mark.parametrize("reader", PIPE_READERS)
@needs_pipes
def test_a_pipe_without_a_writer(reader, monkeypatch):
    monkeypatch.setattr(opening, "SECONDS_FOR_A_WRITER", 0)
    os.mkfifo("pipe")
    with pytest.raises(caffe.CaffeError, match="nothing writes") as caught:
        in_thread(PIPE_READERS[reader]).result(TIMEOUT)
    assert str(caught.value).count("pipe:") == 1


@needs_pipes
def test_a_picture_comes_through_a_pipe(monkeypatch):
    monkeypatch.setattr(opening, "SECONDS_FOR_A_WRITER", TIMEOUT)
    os.mkfifo("pipe")
    in_thread(Path("pipe").write_bytes, cv2.imencode(".png", PIXELS)[1].tobytes())
    np.testing.assert_allclose(caffe.io.load_image("pipe"), PIXELS[..., ::-1] / 255, atol=1e-7)


@pytest.fixture
def latin_folder():
    folder = Path(os.fsdecode(b"caf\xe9"))
    folder.mkdir()
    Image.fromarray(PIXELS).save(folder / "a.png")
    return folder


@pytest.mark.parametrize("slash", ["", "/"])
@needs_byte_names
def test_picture_lists_in_a_folder_whose_name_is_not_utf8(latin_folder, slash):
    settings = rf'source: "caf\351/list" root_folder: "caf\351{slash}"'
    expected = PIXELS[..., ::-1].transpose(2, 0, 1)
    written(latin_folder / "list", "a.png 0")
    net = feed("ImageData", "image_data", settings)
    assert np.array_equal(net.forward()["data"][0], expected)
    written(latin_folder / "list", WINDOWS)
    net = feed("WindowData", "window_data", settings, "transform_param { crop_size: 48 }")
    assert np.array_equal(net.forward()["data"][0], expected)


@pytest.mark.parametrize("backend", ["lmdb", "leveldb"])
@needs_byte_names
def test_a_database_in_a_folder_whose_name_is_not_utf8(latin_folder, backend):
    if backend == "leveldb":
        pytest.importorskip("plyvel")
    with new_database(latin_folder / "db", backend) as add:
        add([(b"0", caffe.io.array_to_datum(PIXELS, 7).SerializeToString())])
    net = feed("Data", "data", rf'source: "caf\351/db" backend: {backend.upper()}')
    assert np.array_equal(net.forward()["data"][0], PIXELS)


def test_a_database_being_written_is_spared_and_an_abandoned_one_cleared():
    abandoned = Path(".0123456789abcdef.partial")
    abandoned.mkdir()
    with new_database("db", "lmdb") as add:
        assert not abandoned.exists()
        partials.clear_abandoned(Path())
        add([(b"key", b"value")])
    assert os.listdir() == ["db"]
    with lmdb.open("db") as env, env.begin() as transaction:
        assert list(transaction.cursor()) == [(b"key", b"value")]


def jpeg2000(pixels, wrapping):
    content = cv2.imencode(".jp2", pixels, [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000])[1]
    boxes, _, codestream = content.tobytes().partition(b"jp2c")
    if wrapping == "long box":
        return boxes[:-4] + struct.pack(">I4sQ", 1, b"jp2c", len(codestream) + 16) + codestream
    return codestream if wrapping == "bare" else content.tobytes()


@pytest.mark.parametrize("wrapping", ["box", "long box", "bare"])
def test_jpeg2000_in_colour_may_have_only_8_bits(wrapping):
    Path("shallow").write_bytes(jpeg2000(PIXELS, wrapping))
    expected = np.asarray(Image.open(io.BytesIO(jpeg2000(PIXELS, "box"))))[..., ::-1]
    assert np.array_equal(listed("shallow"), expected.transpose(2, 0, 1))
    Path("deep").write_bytes(jpeg2000(DEEP, wrapping))
    for read in listed, caffe.io.load_image:
        with pytest.raises(caffe.CaffeError, match=r"deep: .*8 bits, not 16"):
            read("deep")


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", ">u2", "i8", "f2", "f4", "O"])
@pytest.mark.parametrize("channels", [2, 3])
@pytest.mark.parametrize("order", [0, 1, 3])
def test_resizing_gives_the_same_from_any_type(dtype, channels, order):
    picture = PIXELS[:9, :8, :channels].astype(dtype)
    expected = caffe.io.resize_image(picture.astype(np.float64), (4, 11), order)
    assert np.array_equal(caffe.io.resize_image(picture, (4, 11), order), expected)


@pytest.mark.parametrize("bits", [0o600, 0o640, 0o666])
@needs_modes
def test_hdf5_output_keeps_the_permissions_of_the_file_it_replaces(bits):
    Path("out").touch()
    os.chmod("out", bits)
    output = layer("HDF5Output", "o", "a b", 'hdf5_output_param { file_name: "out" }', "")
    net = net_of(inputs(a=(2, 3), b=(2,)) + output)
    for rows in 2, 4:
        net.forward()
        assert stat.S_IMODE(os.stat("out").st_mode) == bits
        with h5py.File("out") as file:
            assert len(file["data"]) == rows
