"""Sources of pictures whose labels are pictures too: SegNet's, DeepLab's and HED's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from pycaffe_lite.data import lists
from pycaffe_lite.data.images import labels
from pycaffe_lite.data.images.resize_opencv import resize_by
from pycaffe_lite.data.sources.listed import ListSource, random_bits
from pycaffe_lite.data.transform import Transform, window_in
from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.proto import caffe_pb2

TWO_PATHS = "a picture's path and its label's"


def _planes(picture: Array) -> Array:
    return picture.transpose(2, 0, 1)


def _require_same_size(picture: Array, label: Array) -> None:
    sizes = picture.shape[:2], label.shape[:2]
    require(sizes[0] == sizes[1], f"the picture is {sizes[0]}, and its label {sizes[1]}")


def _require_same_orientation(picture: Array, label: Array) -> None:
    """A resize would hide that EXIF has turned only one of the two."""
    if label.shape[:2] == picture.shape[1::-1]:
        _require_same_size(picture, label)


def _in_pairs(lines: list[lists.Line]) -> list[lists.Line]:
    """Any white space parts the paths, so a pair may span lines."""
    words = [line._replace(text=word) for line in lines for word in line.text.split()]
    with words[-1].blamed():
        require(len(words) % 2 == 0, "the last picture has no label")
    return [
        a._replace(text=f"{a.text} {b.text}") for a, b in zip(words[::2], words[1::2], strict=True)
    ]


class DenseImageSource(ListSource):
    """Its own mirror and crop are random in TEST too."""

    def __init__(self, param: caffe_pb2.DenseImageDataParameter, transform: Transform) -> None:
        super().__init__(param, transform, _in_pairs(lists.read_lines(param.source)))
        transform.warn_of_unused("")
        is_plain = not (transform.mirror or any(transform.crop_shape))
        require(
            is_plain, "give mirror and the crop in dense_image_data_param, so that labels follow"
        )
        self._crop = param.crop_height, param.crop_width
        require(all(self._crop) or not any(self._crop), "give both crop_height and crop_width")
        factor = param.label_divide_factor
        can_divide = 0 < factor <= min(self.size) and not any(self._crop)
        require(factor == 1 or can_divide, "label_divide_factor needs a new size, and no crop")

    def sample(self, line: lists.Line, random: Generator) -> Sequence[Array]:
        names = line.text.split()
        picture = self.read(names[0], self.param.is_color)
        label = labels.read_classes(self.path_of(names[1]))
        if all(self.size):
            _require_same_orientation(picture, label)
            picture = self.resized(picture)
            height, width = (side // self.param.label_divide_factor for side in self.size)
            label = resize_by("NEAREST", label, height, width)
        else:
            _require_same_size(picture, label)
        bits = random_bits(random)
        image, classes = (
            planes[window_in(planes.shape, self._crop, True, self.param.mirror, bits)]
            for planes in map(_planes, (picture, label))
        )
        return self.transform.normalized(image), classes


class SegmentationSource(ListSource):
    def __init__(self, param: caffe_pb2.ImageDataParameter, transform: Transform) -> None:
        super().__init__(param, transform, lists.read_lines(param.source))
        transform.warn_of_unused("scale_factors")
        require(transform.mean_image is None, "it takes mean_value, and no mean_file")
        factors = transform.param.scale_factors
        require(all(0 < factor <= 64 for factor in factors), "scale_factors must be from 0 to 64")

    def _pair(self, line: lists.Line) -> tuple[Array, Array]:
        param = self.param
        if param.label_type == param.NONE:
            name, value = line.text.split()[0], param.ignore_label
        else:
            name, value = lists.fields_of(line, 2, "a picture's path and its label")
        original = self.read(name, param.is_color)
        picture = self.resized(original)
        if param.label_type != param.PIXEL:
            (number,) = lists.numbers_in(line, [value])
            return picture, np.full((*picture.shape[:2], 1), number)
        label = labels.read_classes(self.path_of(value))
        if all(self.size):
            _require_same_orientation(original, label)
            label = resize_by("NEAREST", label, *self.size)
        _require_same_size(picture, label)
        return picture, label

    def sample(self, line: lists.Line, random: Generator) -> Sequence[Array]:
        transform, (picture, label) = self.transform, self._pair(line)
        size = picture.shape[:2]
        if factors := transform.param.scale_factors:
            factor = np.float32(factors[int(random.integers(len(factors)))])
            height, width = (max(int(np.float32(side) * factor), 1) for side in size)
            picture = resize_by("LINEAR", picture, height, width)
            label = resize_by("NEAREST", label, height, width)
        # The padding is the mean, and so 0 once that is taken off.
        room = np.subtract(transform.crop_shape, picture.shape[:2]).clip(0)
        pads = [(0, 0), (0, room[0]), (0, room[1])]
        image = np.pad(transform.normalized(_planes(picture)), pads)
        classes = np.pad(_planes(label).astype("f"), pads, constant_values=self.param.ignore_label)
        window = transform.window(image, random_bits(random))
        shown = np.minimum(size, image[window].shape[1:])
        return image[window], classes[window], shown.reshape(1, 1, 2)


class EdgeSource(ListSource):
    """A label of 128 or more is 1. Any other is 0 for HED, and its part of 255 for RCF."""

    def __init__(
        self, param: caffe_pb2.ImageDataParameter, transform: Transform, is_rcf: bool
    ) -> None:
        super().__init__(param, transform, lists.read_lines(param.source))
        self._is_rcf = is_rcf
        transform.warn_of_unused("")

    def sample(self, line: lists.Line, random: Generator) -> Sequence[Array]:
        names = lists.fields_of(line, 2, TWO_PATHS)
        picture = self.read(names[0], self.param.is_color)
        label = labels.read_edges(self.path_of(names[1]))
        _require_same_orientation(picture, label)
        picture, label = self.resized(picture), self.resized(label)
        _require_same_size(picture, label)
        window = self.transform.window(_planes(picture), random_bits(random))
        edges = _planes(label)[window]
        faint = edges / np.float32(255) if self._is_rcf else np.float32(0)
        targets = np.where(edges >= 128, np.float32(1), faint)
        return self.transform.normalized(_planes(picture), window), targets
