"""`make-root`, and the small programs that recipes call. The records are those of the originals."""

import gzip
import os
import shutil
import struct
import sysconfig
from pathlib import Path

import lmdb
import numpy as np
import pytest
from google.protobuf import text_format
from PIL import Image

from pycaffe_lite.data.db.databases import Database
from pycaffe_lite.proto.caffe_pb2 import Datum, LabelMap
from tests.helpers import command, python, written
from tests.scripts.running import environment, shell
from tests.systems import needs_links

IMAGES = struct.pack(">4i", 2051, 2, 2, 3) + bytes(range(12))
LABELS = struct.pack(">2i", 2049, 2) + bytes([7, 0])


def records(path):
    with lmdb.open(path, readonly=True, lock=False) as env, env.begin() as transaction:
        return {key: Datum.FromString(value) for key, value in transaction.cursor()}


def write_mnist(images=IMAGES, labels=LABELS):
    Path("images").write_bytes(images)
    Path("labels").write_bytes(labels)


def test_mnist_through_this_systems_launcher():
    write_mnist()
    command("make-root", "root")
    shell(os.path.join("root", "build", "examples", "mnist", "convert_mnist_data images labels db"))
    assert records("db") == {
        b"00000000": Datum(channels=1, height=2, width=3, data=bytes(range(6)), label=7),
        b"00000001": Datum(channels=1, height=2, width=3, data=bytes(range(6, 12)), label=0),
    }


@pytest.mark.parametrize(
    ("images", "labels", "complaint"),
    [
        (LABELS, IMAGES, "images: this is not a file of images"),
        (IMAGES[:-1], LABELS, "images: it ends after 11 of its 12"),
        (gzip.compress(IMAGES), LABELS, "unpack it"),
        (IMAGES, struct.pack(">2ib", 2049, 1, 7), "labels: 1 labels, for 2 images"),
    ],
    ids=["swapped", "short", "packed", "unequal"],
)
def test_bad_mnist_files(images, labels, complaint):
    write_mnist(images, labels)
    assert complaint in command("convert_mnist_data", "images", "labels", "db", succeeds=False)
    assert not os.path.exists("db")


def test_pairs_of_mnist():
    labels = bytes(n % 2 for n in range(60))
    images = struct.pack(">4i", 2051, 60, 1, 1) + bytes(range(60))
    write_mnist(images, struct.pack(">2i", 2049, 60) + labels)
    command("convert_mnist_siamese_data", "images", "labels", "db", "-backend=lmdb")
    pairs = [Datum.FromString(value) for _, value in Database("db", "lmdb").records()]
    assert [pair.channels for pair in pairs] == [2] * 60
    assert [pair.label for pair in pairs] == [sum(pair.data) % 2 == 0 for pair in pairs]
    assert {pair.label for pair in pairs} == {0, 1}


def test_cifar():
    rows = np.random.default_rng(0).integers(0, 10, (6, 2, 3073), np.uint8)
    for number in range(5):
        rows[number].tofile(f"data_batch_{number + 1}.bin")
    Path("test_batch.bin").write_bytes(rows[5].tobytes()[:-1])
    assert "test_batch.bin: " in command("convert_cifar_data", ".", ".", "lmdb", succeeds=False)
    assert not list(Path().glob("*lmdb"))
    rows[5].tofile("test_batch.bin")
    command("convert_cifar_data", ".", ".", "lmdb")
    train, test = records("cifar10_train_lmdb"), records("cifar10_test_lmdb")
    assert (len(train), list(test)) == (10, [b"00000", b"00001"])
    for datum, row in (train[b"30001"], rows[3, 1]), (test[b"00000"], rows[5, 0]):
        assert datum == Datum(channels=3, height=32, width=32, data=bytes(row[1:]), label=row[0])


def test_image_sizes():
    Path("voc/2007").mkdir(parents=True)
    Image.new("L", (5, 3)).save("voc/2007/a.b.png")
    exif = Image.Exif()
    exif[0x112] = 6  # a quarter turn
    Image.new("RGB", (8, 2)).save("voc/c.jpg", exif=exif)
    written("list.txt", "2007/a.b.png a.xml\nc.jpg c.xml\n")
    command("get_image_size", "voc", "list.txt", "sizes.txt")
    assert Path("sizes.txt").read_text() == "a.b 3 5\nc 8 2\n"
    words = "get_image_size", "--name_id_file=ids.txt", "voc/", "list.txt", "sizes.txt"
    written("ids.txt", "c 9\n")
    assert "line 1: ids.txt lacks 'a.b'" in command(*words, succeeds=False)
    written("ids.txt", "c 9\na.b 12\n")
    command(*words)
    assert Path("sizes.txt").read_text() == "12 3 5\n9 8 2\n"
    assert "this input" in command("get_image_size", "voc", "list.txt", "list.txt", succeeds=False)


def test_label_maps():
    def items(text, *flags):
        command("create_label_map", *flags, written("classes.txt", text), "map.prototxt")
        labels = text_format.Parse(Path("map.prototxt").read_text(), LabelMap())
        return [(item.name, item.label, item.display_name) for item in labels.item]

    background = "none_of_the_above", 0, "background"
    assert items("cat\n", "--include_background=true") == [background, ("cat", 1, "cat")]
    assert items("n1,4,red fox\n", "--delimiter=,") == [("n1", 4, "red fox")]


@needs_links
def test_a_link_acts_as_the_tool_of_its_name():
    ours = shutil.which("pycaffe-lite", path=sysconfig.get_path("scripts"))
    os.symlink(ours, "convert_mnist_data.bin")
    write_mnist()
    shell("./convert_mnist_data.bin images labels test")  # which is also a command's name
    assert len(records("test")) == 2


@pytest.mark.parametrize("first", ["pycaffe", "_caffe"])
def test_a_root_in_an_unbuilt_fork_replaces_nothing(first):
    theirs = {
        "build/tools/caffe": "their own",
        "python/caffe/__init__.py": f"from .{first} import Net, OnlyInTheFork\n"
        "from ._caffe import set_mode_cpu\nfrom .proto.caffe_pb2 import TEST\nfrom . import io\n",
        "python/caffe/pycaffe.py": "from ._caffe import Net\nNet.forward = None\n",
        "python/caffe/io.py": "print 'Python 2'\n",
    }
    for name, text in theirs.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        written(name, text)
    assert command("make-root", ".").count("Kept") == command("make-root", ".").count("Kept") == 1
    assert {name: Path(name).read_text() for name in theirs} == theirs
    assert "pycaffe_lite" in Path("build/tools/caffe.bat").read_text()
    source = """import caffe, caffe.io, pycaffe_lite
assert caffe is pycaffe_lite and caffe.Net.forward and caffe.io.Transformer
assert not hasattr(caffe._caffe, "OnlyInTheFork")
caffe.set_mode_gpu()
"""
    done = python("-c", source, env=environment(PYTHONPATH="python"))
    assert done.returncode == 0, done.stderr


def test_a_built_caffes_package_is_not_touched():
    Path("python/caffe").mkdir(parents=True)
    before = {"__init__.py", "_caffe.so", "_caffe.pyd"}
    for name in before:
        written(f"python/caffe/{name}", "")
    command("make-root", ".")
    assert set(os.listdir("python/caffe")) == before
