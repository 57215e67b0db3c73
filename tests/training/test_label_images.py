"""The forks' data layers give the classes that a label image stores."""

import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import pycaffe_lite as caffe
from tests.helpers import layer, net_of, written
from tests.training.picture_samples import chunk, exif

CLASSES = np.arange(24, dtype=np.uint8).reshape(4, 6) % 3
BLOCKS = {
    "DenseImageData": "dense_image_data_param {",
    "ImageSegData": "image_data_param { label_type: PIXEL",
    "ImageLabelmapData": "image_data_param {",
}
each_layer = pytest.mark.parametrize("kind", ["DenseImageData", "ImageSegData"])


def label_of(kind, settings="", **picture_options):
    Image.new("RGB", (6, 4)).save("picture.png", **picture_options)
    written("list", "picture.png label")
    param = f'{BLOCKS[kind]} source: "list" batch_size: 1 {settings} }}'
    return net_of(layer(kind, "feed", "", param, "data label")).forward()["label"][0, 0]


def save(values, kind="PNG", palette=None):
    image = Image.fromarray(values)
    if palette:
        image.putpalette(palette)
    image.save("label", kind)


def save_by_opencv(values, suffix):
    Path("label").write_bytes(cv2.imencode(suffix, values)[1].tobytes())


def save_in_four_bits(values):
    rows = np.pad(values[:, ::2] * 16 + values[:, 1::2], [(0, 0), (1, 0)])
    header = chunk(b"IHDR", struct.pack(">IIB4x", 6, 4, 4))
    body = chunk(b"IDAT", zlib.compress(rows.tobytes())) + chunk(b"IEND", b"")
    Path("label").write_bytes(b"\x89PNG\r\n\x1a\n" + header + body)


DEEP = CLASSES.astype(np.uint16) * 150
SAVERS = {
    "16 bits": (DEEP, save),
    "16 bits, TIFF": (DEEP, lambda values: save(values, "TIFF")),
    "16 bits, PGM": (DEEP, lambda values: save_by_opencv(values, ".pgm")),
    "signed": (CLASSES.astype(np.int32) - 1, lambda values: save(values, "TIFF")),
    "floats": (CLASSES.astype(np.float32), lambda values: save(values, "TIFF")),
    "1 bit": (CLASSES > 0, save),
    "4 bits": (CLASSES, save_in_four_bits),
    "text": (CLASSES, lambda x: written("label", "P2 6 4 2\n" + " ".join(map(str, x.ravel())))),
    "equal channels": (CLASSES, lambda values: save(np.dstack([values] * 3))),
    "palette": (CLASSES, lambda values: save(values, palette=[0, 0, 0, 128, 0, 0, 0, 128, 0])),
    "black palette": (CLASSES, lambda values: save(values, palette=[0] * 9)),
    "optimised grey": (
        CLASSES * 7,
        lambda x: save(2 - x // 7, palette=[14] * 3 + [7] * 3 + [0] * 3),
    ),
}


@each_layer
@pytest.mark.parametrize("name", SAVERS)
def test_classes_are_as_stored_and_a_resize_invents_none(kind, name):
    classes, write = SAVERS[name]
    write(classes)
    assert np.array_equal(label_of(kind), classes)
    doubled = classes.repeat(2, axis=0).repeat(2, axis=1)
    assert np.array_equal(label_of(kind, "new_height: 8 new_width: 12"), doubled)


@each_layer
@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (lambda: save(np.dstack([CLASSES, CLASSES, CLASSES * 2])), "colours"),
        (lambda: save_by_opencv(np.dstack([DEEP] * 3), ".png"), "one channel"),
        (lambda: save_by_opencv(np.dstack([DEEP] * 3), ".tif"), "one channel"),
        (lambda: save(CLASSES, "JPEG"), "JPEG"),
        (lambda: save(CLASSES / np.float32(2), "TIFF"), "whole number"),
    ],
)
def test_an_image_that_holds_no_classes_is_refused(kind, write, complaint):
    write()
    with pytest.raises(caffe.CaffeError, match=f"list, line 1: .*label: .*{complaint}"):
        label_of(kind)


@pytest.mark.parametrize("kind", BLOCKS)
def test_a_resize_does_not_hide_that_only_the_photo_is_turned(kind):
    save(CLASSES)
    with pytest.raises(caffe.CaffeError, match=r"\(6, 4\), and its label \(4, 6\)"):
        label_of(kind, "new_height: 8 new_width: 8", exif=exif(6))


@pytest.mark.parametrize(
    "edge", [True, np.uint8(1), np.uint8(255), np.uint16(1), np.uint16(255), np.uint16(65535)]
)
def test_edges_at_any_depth(edge):
    save((CLASSES == 1) * edge)
    assert np.array_equal(label_of("ImageLabelmapData"), CLASSES == 1)
