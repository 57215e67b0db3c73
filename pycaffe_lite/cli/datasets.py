"""Caffe's tools for databases: `convert_imageset`, `compute_image_mean` and `extract_features`."""

from __future__ import annotations

import io
import logging
import os
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from pycaffe_lite.backend.memory import Array
from pycaffe_lite.cli import flags, glog
from pycaffe_lite.data import databases, lists, pictures, records, resize_opencv
from pycaffe_lite.data.writing import new_database
from pycaffe_lite.errors import CaffeError, located, require
from pycaffe_lite.files import replacing, using
from pycaffe_lite.io import array_to_blobproto, array_to_datum
from pycaffe_lite.net import Net
from pycaffe_lite.proto.caffe_pb2 import TEST, Datum

LONGEST_KEY = 511  # LMDB's limit
ENCODINGS = {
    "jpg": "JPEG",
    "jpeg": "JPEG",
    "png": "PNG",
    "bmp": "BMP",
    "tif": "TIFF",
    "tiff": "TIFF",
    "webp": "WEBP",
}

logger = logging.getLogger(__name__)


def _clean_up_when_terminated() -> None:
    """Else a half-written database would stay behind, under its hidden name."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def _add_backend(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--backend", type=str.lower, choices=list(databases.BACKENDS), default="lmdb"
    )
    glog.declare(parser)


def declare_convert(parser: ArgumentParser) -> None:
    parser.add_argument("root", help="what goes before each path in the list")
    parser.add_argument("list", help="a text file with a path and a label on each line")
    parser.add_argument("database", help="the folder to make")
    parser.add_argument("--gray", action="store_true")
    parser.add_argument("--shuffle", action="store_true")
    parser.add_argument("--resize_height", type=int, default=0)
    parser.add_argument("--resize_width", type=int, default=0)
    parser.add_argument("--check_size", action="store_true", help="insist that all have one size")
    parser.add_argument("--encoded", action="store_true", help="store compressed pictures")
    parser.add_argument(
        "--encode_type", type=str.lower, choices=["", *ENCODINGS], default="", metavar="png|jpg|..."
    )
    parser.add_argument(
        "--skip_unreadable", action="store_true", help="warn of a bad picture, and go on"
    )
    _add_backend(parser)


def _encoded(picture: Array, kind: str) -> bytes:
    from PIL import Image

    rgb = picture[..., 0] if picture.shape[2] == 1 else picture[..., ::-1]
    Image.fromarray(rgb).save(content := io.BytesIO(), kind, quality=95)
    return content.getvalue()


def _datum(path: str, options: Namespace) -> tuple[Datum, tuple[int, ...]]:
    with using(path) as source:
        content = pictures.read_encoded(source)
        picture = pictures.decode_as_opencv(content, not options.gray, path)
    if options.resize_height:
        picture = resize_opencv.resize(picture, options.resize_height, options.resize_width)
    if not (options.encoded or options.encode_type):
        return array_to_datum(picture.transpose(2, 0, 1)), picture.shape
    own_kind = ENCODINGS.get(source.suffix[1:].lower())
    kind = ENCODINGS.get(options.encode_type) or own_kind or "PNG"
    is_unchanged = kind == own_kind and np.array_equal(
        pictures.decode_as_opencv(content, None, path), picture
    )
    return Datum(
        data=content if is_unchanged else _encoded(picture, kind), encoded=True
    ), picture.shape


def _converted(entries: lists.LabelledList, options: Namespace) -> Iterator[databases.Record]:
    prefix, shapes = lists.prefix_of(options.root), set()
    order = np.random.default_rng().permutation(len(entries)) if options.shuffle else None
    for number in range(len(entries)):
        line, name, label = entries[number if order is None else order[number]]
        try:
            with line.blamed():
                datum, shape = _datum(prefix + name, options)
        except CaffeError as error:
            if not options.skip_unreadable:
                raise
            logger.warning("Skipping %s", error)
            continue
        shapes.add(shape)
        with line.blamed():
            require(
                not options.check_size or len(shapes) == 1, f"the sizes differ: {sorted(shapes)}"
            )
            require(
                label.is_integer() and abs(label) < 2**31,
                f"a Datum's label is an int32, not {label}",
            )
        datum.label = int(label)
        yield os.fsencode(f"{number:08d}_{name}")[:LONGEST_KEY], datum.SerializeToString()
        if (number + 1) % 1000 == 0 or number + 1 == len(entries):
            logger.info("Processed %d files.", number + 1)
    require(shapes, "no picture could be read")


def convert_imageset(options: Namespace) -> None:
    """Make a database from a list of pictures and labels."""
    glog.start(options)
    _clean_up_when_terminated()
    size = options.resize_height, options.resize_width
    require(
        size == (0, 0) or 0 < min(size) <= max(size) < 2**15,
        "give both resize_height and resize_width, from 1 to 32767",
    )
    entries = lists.LabelledList(options.list)
    logger.info("A total of %d images.", len(entries))
    with new_database(options.database, options.backend) as add:
        add(_converted(entries, options))


def declare_mean(parser: ArgumentParser) -> None:
    parser.add_argument("database")
    parser.add_argument("output", nargs="?", help="the .binaryproto to write")
    _add_backend(parser)


def compute_image_mean(options: Namespace) -> None:
    """Average the images of a database, for mean_file or mean_value."""
    glog.start(options)
    total: Array = np.empty(0)
    count = 0
    for record in databases.Database(options.database, options.backend).records():
        image, _ = records.decode(options.database, record)
        total = total if count else np.zeros(image.shape)
        with located(records.origin_of(options.database, record[0])):
            require(
                image.shape == total.shape,
                f"the image is {image.shape}, and the first {total.shape}",
            )
        total += image
        count += 1
    logger.info("Processed %d files.", count)
    if options.output:
        message = array_to_blobproto(total[None] / count)
        message.num, message.channels, message.height, message.width = message.shape.dim
        message.ClearField("shape")  # scripts read the four legacy fields
        with replacing(options.output) as partial:
            partial.write_bytes(message.SerializeToString())
    logger.info("Number of channels: %d", len(total))
    for channel, plane in enumerate(total):
        logger.info("mean_value channel [%d]: %g", channel, plane.mean() / count)


def declare_extract(parser: ArgumentParser) -> None:
    parser.add_argument("weights")
    parser.add_argument("model", help="a prototxt with a data layer")
    parser.add_argument("blobs", type=flags.comma_separated, help="names, with commas between")
    parser.add_argument(
        "databases", type=flags.comma_separated, help="a folder to make for each blob"
    )
    parser.add_argument("batches", type=flags.positive)
    parser.add_argument("backend", type=str.lower, choices=list(databases.BACKENDS))
    parser.add_argument("device", nargs="?", type=str.upper, choices=["CPU", "GPU"], default="CPU")
    parser.add_argument("device_id", nargs="?", type=int, default=0)
    glog.declare(parser)


def extract_features(options: Namespace) -> None:
    """Write chosen blobs of each sample to databases."""
    glog.start(options)
    _clean_up_when_terminated()
    require(0 < len(options.blobs) == len(options.databases), "give blobs, and a database for each")
    if options.device == "GPU":
        flags.use_gpu(options.device_id)
    net, counts = Net(options.model, TEST, weights=options.weights), [0] * len(options.blobs)
    with ExitStack() as stack:
        writers = [
            stack.enter_context(new_database(path, options.backend)) for path in options.databases
        ]
        for _ in range(options.batches):
            found = net.forward(options.blobs)
            for index, name in enumerate(options.blobs):
                values = np.atleast_1d(found[name])
                samples = values.reshape(len(values), *(*values.shape, 1, 1, 1)[1:3], -1)
                keyed = enumerate(map(array_to_datum, samples), counts[index])
                writers[index](
                    (b"%010d" % number, datum.SerializeToString()) for number, datum in keyed
                )
                counts[index] += len(samples)
    for name, count in zip(options.blobs, counts, strict=True):
        logger.info("Extracted features of %d query images for feature blob %s", count, name)
