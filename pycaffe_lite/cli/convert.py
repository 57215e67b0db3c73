"""`convert_imageset` and SSD's `convert_annoset`: databases from lists of pictures."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from google.protobuf.message import Message

from pycaffe_lite.cli import glog
from pycaffe_lite.cli.datasets import add_backend, clean_up_when_terminated
from pycaffe_lite.data import lists
from pycaffe_lite.data.annotations import boxes, formats
from pycaffe_lite.data.db import databases
from pycaffe_lite.data.db.writing import new_database
from pycaffe_lite.data.images import pictures, resize_opencv
from pycaffe_lite.errors import CaffeError, MissingFileError, require
from pycaffe_lite.files import using
from pycaffe_lite.io import array_to_datum
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.logs import logger
from pycaffe_lite.proto.caffe_pb2 import AnnotatedDatum, Datum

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

Made = tuple[Message, Shape]
"""A record, and its picture's shape."""


def declare_imageset(parser: ArgumentParser) -> None:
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
    add_backend(parser)


class _Annotated(NamedTuple):
    line: lists.Line
    path: str
    annotation: str


Entry = TypeVar("Entry", lists.Labelled, _Annotated)


def declare_annoset(parser: ArgumentParser) -> None:
    declare_imageset(parser)
    parser.add_argument(
        "--anno_type",
        choices=["classification", "detection"],
        default="classification",
        help="for detection, each line has an annotation's path in place of a label",
    )
    parser.add_argument("--label_type", choices=list(formats.READERS), default="xml")
    parser.add_argument("--label_map_file", default="", help="a prototxt of a LabelMap")
    parser.add_argument(
        "--check_label",
        action="store_true",
        help="refuse a repeated name even if its label is the same",
    )
    parser.add_argument(
        "--allow_missing_annotations",
        action="store_true",
        help="give no boxes to a picture whose annotation does not exist",
    )
    parser.add_argument(
        "--box_frame",
        choices=boxes.FRAMES,
        help="how the labelling tool showed photos that have an EXIF orientation",
    )
    parser.add_argument("--min_dim", type=int, default=0, help="enlarge a shorter side to this")
    parser.add_argument("--max_dim", type=int, default=0, help="then shrink a longer side to this")


def _new_size(size: Shape, options: Namespace) -> Shape:
    if options.resize_height:
        return options.resize_height, options.resize_width
    zoom = max(getattr(options, "min_dim", 0) / min(size), 1)
    if longest := getattr(options, "max_dim", 0):
        zoom = min(zoom, longest / max(size))
    return tuple(max(round(side * zoom), 1) for side in size)


def _read(path: str) -> bytes:
    with using(path) as source:
        return pictures.read_encoded(source)


def _datum(path: str, content: bytes, options: Namespace) -> tuple[Datum, Shape, Shape]:
    """Also the picture's shape as it was, and as it is stored."""
    with using(path) as source:
        original = pictures.decode_as_opencv(content, not options.gray, path)
        height, width = _new_size(original.shape[:2], options)
        picture = resize_opencv.resize(original, height, width)
    if not (options.encoded or options.encode_type):
        return array_to_datum(picture.transpose(2, 0, 1)), original.shape, picture.shape
    own_kind = ENCODINGS.get(source.suffix[1:].lower())
    kind = ENCODINGS.get(options.encode_type) or own_kind or "PNG"
    if kind != own_kind or not np.array_equal(
        pictures.decode_as_opencv(content, None, path), picture
    ):
        content = pictures.encode(picture, kind)
    return Datum(data=content, encoded=True), original.shape, picture.shape


def _labelled(entry: lists.Labelled, root: str, options: Namespace) -> tuple[Datum, Shape]:
    label = entry.label
    require(label.is_integer() and abs(label) < 2**31, f"a Datum's label is an int32, not {label}")
    path = root + entry.path
    datum, _, shape = _datum(path, _read(path), options)
    datum.label = int(label)
    return datum, shape


def _records(
    entries: Sequence[Entry], make: Callable[[Entry], Made], options: Namespace
) -> Iterator[databases.Record]:
    shapes = set()
    order = np.random.default_rng().permutation(len(entries)) if options.shuffle else None
    for number in range(len(entries)):
        entry = entries[number if order is None else order[number]]
        try:
            with entry.line.blamed():
                record, shape = make(entry)
        except CaffeError as error:
            if not options.skip_unreadable:
                raise
            logger.warning("Skipping %s", error)
            continue
        shapes.add(shape)
        with entry.line.blamed():
            is_even = not options.check_size or len(shapes) == 1
            require(is_even, f"the sizes differ: {sorted(shapes)[:2]}")
        yield os.fsencode(f"{number:08d}_{entry.path}")[:LONGEST_KEY], record.SerializeToString()
        if (number + 1) % 1000 == 0 or number + 1 == len(entries):
            logger.info("Processed %d files.", number + 1)
    require(shapes, "no picture could be read")


def _start(options: Namespace) -> str:
    """Returns what goes before each path."""
    glog.start(options)
    clean_up_when_terminated()
    size = options.resize_height, options.resize_width
    require(
        size == (0, 0) or 0 < min(size) <= max(size) < 2**15,
        "give both resize_height and resize_width, from 1 to 32767",
    )
    return lists.prefix_of(options.root)


def _write(entries: Any, make: Callable[[Any], Made], options: Namespace) -> None:
    logger.info("A total of %d images.", len(entries))
    with new_database(options.database, options.backend) as add:
        add(_records(entries, make, options))


def convert_imageset(options: Namespace) -> None:
    """Make a database from a list of pictures and labels."""
    root = _start(options)
    _write(lists.LabelledList(options.list), lambda each: _labelled(each, root, options), options)


def _annotated(datum: Datum, shape: Shape) -> AnnotatedDatum:
    """SSD's data layer reads the size even of an encoded picture from its Datum."""
    datum.height, datum.width, datum.channels = shape
    return AnnotatedDatum(datum=datum)


def convert_annoset(options: Namespace) -> None:
    """Make a database for SSD, from a list of pictures and their annotations."""
    root = _start(options)
    require(
        min(options.min_dim, options.max_dim) >= 0
        and max(options.min_dim, options.max_dim) < 2**15,
        "min_dim and max_dim must be from 0 to 32767",
    )

    def classified(entry: lists.Labelled) -> Made:
        datum, shape = _labelled(entry, root, options)
        return _annotated(datum, shape), shape

    if options.anno_type == "classification":
        _write(lists.LabelledList(options.list), classified, options)
        return
    require(options.label_map_file or options.label_type == "txt", "give a --label_map_file")
    labels = {}
    if options.label_map_file:
        labels = formats.labels_by_name(options.label_map_file, options.check_label)
    annotator = boxes.Annotator(options.label_type, labels, options.box_frame)

    def with_boxes(entry: _Annotated) -> Made:
        content = _read(root + entry.path)
        datum, (height, width, _), shape = _datum(root + entry.path, content, options)
        datum.label = -1
        record = _annotated(datum, shape)
        record.type = record.BBOX
        path = root + entry.annotation
        if os.path.lexists(path):
            size = formats.Size(width, height)
            annotator.annotate(record, path, size, pictures.orientation_of(content))
        elif not options.allow_missing_annotations:
            raise MissingFileError(
                f"there is no annotation {path}. If such pictures are meant to have no boxes, "
                "give --allow_missing_annotations"
            )
        return record, shape

    what = "a picture's path and its annotation's"
    lines = lists.read_lines(options.list)
    _write(
        [_Annotated(line, *lists.fields_of(line, 2, what)) for line in lines], with_boxes, options
    )
