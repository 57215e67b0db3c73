"""SSD's batches: augmented pictures, and their boxes."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pycaffe_lite.backend import rng
from pycaffe_lite.blob import checked_shape
from pycaffe_lite.data import rows
from pycaffe_lite.data.augment import colour, fitting
from pycaffe_lite.data.augment.sampling import Samplers
from pycaffe_lite.data.db import records
from pycaffe_lite.data.db.databases import Record
from pycaffe_lite.data.geometry import areas, ratio, seen_from
from pycaffe_lite.data.prefetch import Numbers
from pycaffe_lite.data.sources.base import Source
from pycaffe_lite.data.sources.database import DatabaseSource
from pycaffe_lite.data.transform import PICTURE_FIELDS, Transform
from pycaffe_lite.errors import located, require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.proto.caffe_pb2 import AnnotatedDatum, ResizeParameter

FIELDS = f"{PICTURE_FIELDS} distort_param expand_param emit_constraint"
YOLO_ROWS = 300
LEAST_EXPANSION = 0.01
# The columns of a picture's objects: class, instance, the box, and whether it is difficult.
BOX = slice(2, 6)


class _Sample(NamedTuple):
    origin: str
    image: Array
    objects: Array
    label: int


def _objects(record: AnnotatedDatum) -> Array:
    rows = [
        (group.group_label, each.instance_id, box.xmin, box.ymin, box.xmax, box.ymax, box.difficult)
        for group in record.annotation_group
        for each in group.annotation
        for box in [each.bbox]
    ]
    objects = np.array(rows, float).reshape(-1, 7)
    require(np.isfinite(objects).all(), "a box holds NaN or infinity")
    return objects


def _as_yolo_labels(objects: Array) -> Array:
    objects = objects[objects[:, -1] == 0][:YOLO_ROWS]
    near, far = objects[:, 2:4], objects[:, 4:6]
    rows = np.c_[objects[:, 0] - 1, (near + far) / 2, far - near]
    return np.pad(rows, [(0, YOLO_ROWS - len(rows)), (0, 0)])[None]


class AnnotatedSource(DatabaseSource):
    """Only the part of a picture that ends up in the window is distorted, and only the part of its
    canvas that does is made. Windows in pixels are (x1, y1, x2, y2), from the picture's corner."""

    transform_fields = FIELDS

    def __init__(
        self,
        data: caffe_pb2.DataParameter,
        param: caffe_pb2.AnnotatedDataParameter,
        transform: Transform,
    ) -> None:
        super().__init__(data, transform)
        self._param = param
        self._settings = settings = transform.param
        self._samplers = Samplers(param.batch_sampler)
        colour.check(settings.distort_param)
        require(
            1 <= settings.expand_param.max_expand_ratio <= 64, "max_expand_ratio is from 1 to 64"
        )
        require(param.yolo_data_type in (0, 1), "yolo_data_type is 0 or 1")
        require(0 <= param.yolo_data_jitter < 1, "yolo_data_jitter must be at least 0 and under 1")
        is_uneven = any(each.resize_mode == each.FIT_SMALL_SIZE for each in transform.resizes)
        is_batchable = not is_uneven or data.batch_size == 1 or all(transform.crop_shape)
        require(is_batchable, "FIT_SMALL_SIZE needs a batch_size of 1")

    def shapes(self, key: int, batch_size: int) -> list[Shape]:
        ((_, first),) = self._records([0])
        with located(self._origin(first)):
            record = records.parsed(AnnotatedDatum, first[1])
            boxes = len(_objects(record))
        self._has_boxes = record.HasField("type") or self._param.HasField("anno_type")
        pictures, labels = Source.shapes(self, key, batch_size)
        is_listed = self._has_boxes and not self._param.yolo_data_type
        return [pictures, (1, 1, max(boxes, 1), 8) if is_listed else labels]

    def _within(self, window: Array, objects: Array) -> Array:
        """The objects that are left in a window of fractions, in its units."""
        boxes = seen_from(window, objects[:, BOX])
        clipped = boxes.clip(0, 1)
        is_kept = areas(clipped) > 0
        constraint = self._settings.emit_constraint
        if constraint.emit_type == constraint.MIN_OVERLAP:
            is_kept &= ratio(areas(clipped), areas(boxes)) > constraint.emit_overlap
        elif self._settings.HasField("emit_constraint"):
            is_kept &= (np.abs(boxes[:, :2] + boxes[:, 2:] - 1) <= 1).all(axis=1)
        objects = objects[is_kept]
        objects[:, BOX] = clipped[is_kept]
        return objects

    def _canvas(self, size: Array, random: Generator) -> Array:
        """`size` is (width, height)."""
        param = self._settings.expand_param
        if param.max_expand_ratio - 1 < LEAST_EXPANSION or random.random() >= param.prob:
            return np.hstack([0, 0, size])
        whole = (size * random.uniform(1, param.max_expand_ratio)).astype(int)
        near = -(random.random(2) * (whole - size)).astype(int)
        return np.hstack([near, near + whole])

    def _window(self, objects: Array, random: Generator) -> Array | None:
        if not self._param.yolo_data_type:
            return self._samplers.pick(objects[:, BOX], random)
        sides = random.uniform(1 - self._param.yolo_data_jitter, 1, 2)
        near = random.random(2) * (1 - sides)
        return np.hstack([near, near + sides])

    def _cut(self, picture: Array, window: Array, random: Generator) -> Array:
        x1, y1, x2, y2 = window.tolist()
        part = picture[max(y1, 0) : max(y2, 0), max(x1, 0) : max(x2, 0)]
        if self._settings.HasField("distort_param") and part.size:
            part = colour.distorted(part, self._settings.distort_param, random)
        if part.shape[:2] == (y2 - y1, x2 - x1):
            return part
        self._transform.check_channels(picture.shape[2])
        mean = colour.as_bytes(np.array(self._settings.mean_value or [0]))
        canvas = np.empty(checked_shape((y2 - y1, x2 - x1, picture.shape[2])), np.uint8)
        canvas[0] = mean
        canvas[1:] = canvas[0]  # NumPy is slow to repeat a few bytes
        top, left = max(-y1, 0), max(-x1, 0)
        canvas[top : top + part.shape[0], left : left + part.shape[1]] = part
        return canvas

    def _sampled(self, picture: Array, objects: Array, random: Generator) -> tuple[Array, Array]:
        size = np.array(picture.shape[1::-1])
        pixels = self._canvas(size, random)
        whole = pixels[2:] - pixels[:2]
        if (whole != size).any():
            objects = self._within(pixels / np.tile(size, 2), objects)
        window = self._window(objects, random)
        if window is not None:
            objects = self._within(window, objects)
            near = pixels[:2] + (window[:2] * whole).astype(int)
            pixels = np.r_[near, near + ((window[2:] - window[:2]) * whole).astype(int).clip(1)]
        return self._cut(picture, pixels, random), objects

    def _sample(
        self, key: int, resize: ResizeParameter | None, given: tuple[int, Record]
    ) -> _Sample:
        number, stored = given
        origin, random = self._origin(stored), np.random.default_rng([key, number])
        with located(origin):
            record = records.parsed(AnnotatedDatum, stored[1])
            picture = records.image_of(record.datum, self._color, origin).transpose(1, 2, 0)
            require(picture.dtype == np.uint8, "its picture must hold bytes, and not floats")
            picture, objects = self._sampled(picture, _objects(record), random)
            image = self._transform.retouched(picture, resize, random).transpose(2, 0, 1)
            window = self._transform.window(image, rng.bits_at(key, number))
            values = self._transform.normalized(image, window)
        if resize:
            content = fitting.content_window(picture.shape[:2], resize)
            objects[:, BOX] = objects[:, BOX] * np.tile(content[2:] - content[:2], 2)
            objects[:, BOX] += np.tile(content[:2], 2)
        lines, columns = (
            range(n)[part] for n, part in zip(image.shape[1:], window[1:], strict=True)
        )
        corners = (
            min(columns[0], columns[-1]),
            lines[0],
            max(columns[0], columns[-1]) + 1,
            lines.stop,
        )
        shown = np.divide(corners, image.shape[:0:-1] * 2)
        objects = self._within(shown, objects)
        if columns.step < 0:
            objects[:, [2, 4]] = 1 - objects[:, [4, 2]]
        if resize:
            objects[:, BOX] = fitting.in_own_units(
                objects[:, BOX], picture.shape[:2], resize, shown
            )
        return _Sample(origin, values, objects, record.datum.label)

    def batch(self, key: int, numbers: Numbers) -> list[Array]:
        make = functools.partial(self._sample, key, self._transform.resize_for(key, numbers))
        samples = rows.made_of(self._records(numbers), len(numbers), make)
        origins, images, objects, labels = zip(*samples, strict=True)
        data = rows.stacked(images, origins)
        if not self._has_boxes:
            return [data, np.reshape(labels, (-1, 1, 1, 1))]
        if self._param.yolo_data_type:
            return [data, np.stack(list(map(_as_yolo_labels, objects)))]
        owners = np.repeat(np.arange(len(objects)), list(map(len, objects)))
        table = np.c_[owners, np.concatenate(objects)] if len(owners) else np.full((1, 8), -1.0)
        return [data, table[None, None]]
