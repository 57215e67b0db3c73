"""Reads what detection data sets say of their pictures: boxes, label maps and sizes."""

from __future__ import annotations

import codecs
import json
import math
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pycaffe_lite.data import lists
from pycaffe_lite.data.annotations import voc
from pycaffe_lite.errors import CaffeError, InvalidInputError, require
from pycaffe_lite.files import FilePath, using
from pycaffe_lite.proto import caffe_pb2, reading
from pycaffe_lite.proto.opening import opened, read_whole

MAX_BYTES = 2**24


class Size(NamedTuple):
    width: float
    height: float

    def __str__(self) -> str:
        return f"{self.width:g} x {self.height:g}"

    def transposed(self) -> Size:
        return Size(self.height, self.width)


class Object(NamedTuple):
    kind: str | int
    """A name from the label map, or a class's number."""
    box: Sequence[float]
    """In pixels."""
    is_difficult: bool = False


Found = tuple[Size | None, list[Object]]
"""The picture's size, if the file states it, and its objects."""


def read_label_map(path: FilePath) -> caffe_pb2.LabelMap:
    labels = reading.read_text(path, caffe_pb2.LabelMap())
    with using(path):
        require(labels.item, "this label map has no item")
    return labels


def labels_by_name(path: FilePath, refuses_repeats: bool) -> dict[str, int]:
    """A name may come twice only with one label, and with `refuses_repeats` not at all."""
    labels: dict[str, int] = {}
    with using(path):
        for item in read_label_map(path).item:
            if item.name in labels:
                is_harmless = labels[item.name] == item.label and not refuses_repeats
                require(is_harmless, f"the name {item.name!r} is given twice")
            labels[item.name] = item.label
    return labels


def read_names_and_sizes(path: FilePath) -> Iterator[tuple[str, int, int]]:
    for line in lists.read_lines(path):
        name, *words = lists.fields_of(line, 3, "a name, a height and a width")
        height, width = map(int, lists.numbers_in(line, words))
        with line.blamed():
            require(min(height, width) > 0, "a picture's size must be positive")
        yield name, height, width


def _number(text: object, what: str) -> float:
    require(text is not None, f"{what} is missing")
    try:
        number = float(text)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InvalidInputError(f"{what} is {reprlib.repr(text)}, which is not a finite number")
    return number


def _size_in(fields: Mapping[str, object]) -> Size | None:
    size = Size(*(_number(fields.get(side) or 0, side) for side in Size._fields))
    return size if min(size) > 0 else None


def _from_xml(content: bytes, path: str) -> Found:
    size, found = voc.parse(content)
    objects = []
    for number, fields in enumerate(found, 1):
        require(fields.get("name"), f"object {number} has no name")
        box = [_number(fields.get(name), f"object {number}'s {name}") for name in voc.CORNERS]
        objects.append(Object(fields["name"], box, fields.get("difficult") == "1"))
    return _size_in(size), objects


def _from_json(content: bytes, path: str) -> Found:
    try:
        root = json.loads(content)
        size = _size_in(root.get("image", {}))
        _require_few(len(root["annotation"]))
        objects = []
        for each in root["annotation"]:
            x, y, width, height = (_number(value, "a bbox's value") for value in each["bbox"])
            is_crowd = bool(_number(each.get("iscrowd", 0), "iscrowd"))
            name = each["category_id"]
            if isinstance(name, float) and name.is_integer():
                name = int(name)
            objects.append(Object(str(name), (x, y, x + width, y + height), is_crowd))
    except CaffeError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InvalidInputError(f"this is not an annotation in JSON: {cause}") from None
    return size, objects


def _from_text(content: bytes, path: str) -> Found:
    objects: list[Object] = []
    if not content.removeprefix(codecs.BOM_UTF8).strip():
        return None, objects
    with lists.reading(path) as lines:
        for line in lines:
            kind, *box = lists.numbers_in(line)
            with line.blamed():
                is_sound = len(box) == 4 and kind.is_integer() and abs(kind) < 2**31
                require(is_sound, "expected a class's number, xmin, ymin, xmax and ymax")
            objects.append(Object(int(kind), box))
            _require_few(len(objects))
    return None, objects


def _require_few(count: int) -> None:
    require(count <= voc.MAX_OBJECTS, f"it has over {voc.MAX_OBJECTS:,} objects")


READERS = {"xml": _from_xml, "json": _from_json, "txt": _from_text}


def read(path: str, form: str) -> Found:
    with opened(path) as file:
        return READERS[form](read_whole(file, MAX_BYTES, "an annotation"), path)
