"""Reads what detection data sets say of their pictures: boxes, label maps and sizes."""

from __future__ import annotations

import json
import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pycaffe_lite.backend.tensor import Shape
from pycaffe_lite.data import bounded, lists
from pycaffe_lite.errors import CaffeError, InvalidInputError, require, suggestion
from pycaffe_lite.files import FilePath, using
from pycaffe_lite.proto import caffe_pb2, reading
from pycaffe_lite.proto.opening import read_whole

MOST_BYTES = 2**26
CORNERS = "xmin", "ymin", "xmax", "ymax"

logger = logging.getLogger(__name__)


class Object(NamedTuple):
    kind: str | int
    """A name from the label map, or a class's number."""
    box: Sequence[float]
    """In pixels."""
    is_difficult: bool = False


Found = tuple[Sequence[float], list[Object]]
"""The picture's width and height, or zeros if the file does not say; and its objects."""


def read_label_map(path: FilePath) -> caffe_pb2.LabelMap:
    labels = reading.read_text(path, caffe_pb2.LabelMap())
    with using(path):
        require(labels.item, "this label map has no item")
    return labels


def labels_by_name(path: FilePath, refuses_repeats: bool) -> dict[str, int]:
    items = read_label_map(path).item
    with using(path):
        for name, count in Counter(item.name for item in items).items():
            require(count == 1 or not refuses_repeats, f"the name {name!r} is given {count} times")
    return {item.name: item.label for item in items}


def read_names_and_sizes(path: FilePath) -> Iterator[tuple[str, int, int]]:
    for line in lists.read_lines(path):
        name, *words = lists.fields_of(line, 3, "a name, a height and a width")
        height, width = map(int, lists.numbers_in(line, words))
        with line.blamed():
            require(min(height, width) > 0, "a picture's size must be positive")
        yield name, height, width


def _number(text: object, what: str) -> float:
    try:
        number = float(text)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        number = math.nan
    require(text is not None, f"{what} is missing")
    require(math.isfinite(number), f"{what} is {text!r}, which is not a number")
    return number


def _from_xml(content: bytes, path: str) -> Found:
    from xml.etree import ElementTree

    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InvalidInputError(f"this is not sound XML: {error}") from None
    require(root.tag == "annotation", f"expected <annotation>, and found <{root.tag}>")
    size = [_number(root.findtext(f"size/{side}") or 0, side) for side in ("width", "height")]
    objects = []
    for number, each in enumerate(root.findall("object"), 1):
        name = (each.findtext("name") or "").strip()
        require(name, f"object {number} has no name")
        box = [_number(each.findtext(f"bndbox/{n}"), f"object {number}'s {n}") for n in CORNERS]
        objects.append(Object(name, box, (each.findtext("difficult") or "").strip() == "1"))
    return size, objects


def _from_json(content: bytes, path: str) -> Found:
    try:
        root = json.loads(content)
        size = [_number(root.get("image", {}).get(side, 0), side) for side in ("width", "height")]
        objects = []
        for each in root["annotation"]:
            x, y, width, height = (_number(value, "a bbox's value") for value in each["bbox"])
            box = x, y, x + width, y + height
            objects.append(Object(str(each["category_id"]), box, bool(int(each.get("iscrowd", 0)))))
    except CaffeError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InvalidInputError(f"this is not an annotation in JSON: {cause}") from None
    return size, objects


def _from_text(content: bytes, path: str) -> Found:
    objects = []
    for line in lists.read_lines(path) if content.strip() else ():
        kind, *box = lists.numbers_in(line)
        with line.blamed():
            is_sound = len(box) == 4 and kind.is_integer() and abs(kind) < 2**31
            require(is_sound, "expected a class's number, xmin, ymin, xmax and ymax")
        objects.append(Object(int(kind), box))
    return (0, 0), objects


READERS = {"xml": _from_xml, "json": _from_json, "txt": _from_text}


def annotate(
    record: caffe_pb2.AnnotatedDatum, path: str, form: str, size: Shape, labels: dict[str, int]
) -> None:
    """`size` is the picture's (width, height). Groups are in the order of their first objects."""
    groups: dict[int, caffe_pb2.AnnotationGroup] = {}
    with using(path) as source:
        with bounded.reading(source) as file:
            content = read_whole(file, MOST_BYTES, "an annotation")
        stated, objects = READERS[form](content, path)
        if min(stated) > 0 and tuple(stated) != size:
            logger.warning("%s gives the size %s, and its picture is %s", path, stated, size)
        for number, (kind, box, is_difficult) in enumerate(objects, 1):
            if isinstance(kind, str):
                require(kind in labels, f"the label map lacks {kind!r}{suggestion(kind, labels)}")
                kind = labels[kind]
            is_sound = box[0] <= box[2] and box[1] <= box[3] and max(map(abs, box)) < 1e9
            require(is_sound, f"object {number}'s box {list(box)} ends before it starts")
            corners = np.divide(box, np.tile(stated if min(stated) > 0 else size, 2))
            if corners.min() < 0 or corners.max() > 1:
                logger.warning("%s: object %d's box reaches outside the picture", path, number)
            if kind not in groups:
                groups[kind] = record.annotation_group.add(group_label=kind)
            added = groups[kind].annotation.add(instance_id=len(groups[kind].annotation))
            added.bbox.xmin, added.bbox.ymin, added.bbox.xmax, added.bbox.ymax = corners
            added.bbox.difficult = is_difficult
