"""SSD's tools that write small text files: `get_image_size` and `create_label_map`."""

from __future__ import annotations

import re
from argparse import ArgumentParser, Namespace
from pathlib import PurePath

from google.protobuf import text_format

from pycaffe_lite import names
from pycaffe_lite.cli import glog
from pycaffe_lite.cli.outputs import require_replaceable
from pycaffe_lite.data import lists
from pycaffe_lite.data.images import pictures
from pycaffe_lite.errors import require
from pycaffe_lite.files import replacing
from pycaffe_lite.logs import logger
from pycaffe_lite.proto.caffe_pb2 import LabelMap
from pycaffe_lite.proto.recognise import Kind


def _integer(line: lists.Line, word: str) -> int:
    with line.blamed():
        require(re.fullmatch(r"\s*-?[0-9]{1,9}\s*", word), f"expected an integer, not {word!r}")
    return int(word)


def _write(path: str, text: str) -> None:
    with replacing(path) as partial:
        partial.write_bytes(names.to_bytes(text))


def declare_sizes(parser: ArgumentParser) -> None:
    parser.add_argument("root", help="the folder of the paths in the list")
    parser.add_argument("list", help="a picture's path and its annotation's on each line")
    parser.add_argument("output", help="the text file to write")
    parser.add_argument(
        "--name_id_file", default="", help="lines of a name, and the number to write in its place"
    )
    glog.declare(parser)


def _numbers_by_name(path: str) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for line in lists.read_lines(path):
        name, number = lists.fields_of(line, 2, "a name and a number")
        with line.blamed():
            require(name not in numbers, f"{name!r} is listed twice")
        numbers[name] = _integer(line, number)
    return numbers


def get_image_size(options: Namespace) -> None:
    """List each picture's name, height and width, as DetectionOutput's name_size_file."""
    glog.start(options)
    require_replaceable(options.output, Kind.TEXT, [options.list, options.name_id_file])
    numbers = _numbers_by_name(options.name_id_file) if options.name_id_file else None
    lines = lists.read_lines(options.list)
    logger.info("A total of %d images.", len(lines))
    root = lists.prefix_of(options.root)
    rows = []
    for line in lines:
        path, _ = lists.fields_of(line, 2, "a picture's path and its annotation's")
        name = PurePath(path).stem
        with line.blamed():
            require(numbers is None or name in numbers, f"{options.name_id_file} lacks {name!r}")
            height, width, _ = pictures.read_as_opencv(root + path, color=True).shape
        rows.append(f"{name if numbers is None else numbers[name]} {height} {width}\n")
    _write(options.output, "".join(rows))
    logger.info("Processed %d files.", len(rows))


def declare_label_map(parser: ArgumentParser) -> None:
    parser.add_argument("classes", help="on each line: name [label [display name]]")
    parser.add_argument("output", help="the prototxt to write")
    parser.add_argument("--include_background", action="store_true", help="as the class 0")
    parser.add_argument("--delimiter", default=" ", help="each of these characters ends a field")
    glog.declare(parser)


def create_label_map(options: Namespace) -> None:
    """Write a LabelMap from a list of classes."""
    glog.start(options)
    require(options.delimiter, "--delimiter is empty")
    require_replaceable(options.output, Kind.TEXT, [options.classes])
    labels = LabelMap()
    if options.include_background:
        labels.item.add(name="none_of_the_above", label=0, display_name="background")
    lines = lists.read_lines(options.classes)
    delimiter = re.compile(f"[{re.escape(options.delimiter)}]")
    count = len(delimiter.split(lines[0].text))
    for line in lines:
        fields = delimiter.split(line.text)
        with line.blamed():
            require(count <= 3, f"a line has at most 3 fields, not {count}")
            require(len(fields) == count, f"{len(fields)} fields, where the first line has {count}")
            require(line.text.replace("\t", "").isprintable(), "this is not text in UTF-8")
        label = _integer(line, fields[1]) if count > 1 else len(labels.item)
        labels.item.add(name=fields[0], label=label, display_name=fields[2 if count == 3 else 0])
    _write(options.output, text_format.MessageToString(labels))
