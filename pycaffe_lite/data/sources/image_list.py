"""ImageData's batches: the pictures that a list names."""

from __future__ import annotations

import os

from pycaffe_lite.data import lists
from pycaffe_lite.data.images import pictures, resize_opencv
from pycaffe_lite.data.prefetch import Numbers
from pycaffe_lite.data.sources.base import ListOrder, Source, new_size
from pycaffe_lite.data.transform import PICTURE_FIELDS, Transform
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.proto.caffe_pb2 import ImageDataParameter


class ImageListSource(Source):
    def __init__(self, param: ImageDataParameter, transform: Transform) -> None:
        self._size = new_size(param)
        transform.warn_of_unused(PICTURE_FIELDS)
        self._param, self._transform = param, transform
        self._entries = lists.LabelledList(param.source)
        self._folder, self._prefix = os.getcwd(), lists.prefix_of(param.root_folder)
        self._order = ListOrder(len(self._entries), param.shuffle, param.rand_skip)

    def _decode(self, entry: lists.Labelled) -> tuple[Array, float]:
        with entry.line.blamed():
            path = os.path.join(self._folder, self._prefix + entry.path)
            picture = pictures.read_as_opencv(path, self._param.is_color)
        if all(self._size):
            picture = resize_opencv.resize(picture, *self._size)
        return picture.transpose(2, 0, 1), entry.label

    def _origin(self, entry: lists.Labelled) -> str:
        return f"{self._param.source}, line {entry.line.number}: {entry.path}"

    def batch(self, key: int, numbers: Numbers) -> list[Array]:
        samples = ((number, self._entries[self._order.index(key, number)]) for number in numbers)
        return self._transform.batch(samples, numbers, key, self._decode, self._origin)
