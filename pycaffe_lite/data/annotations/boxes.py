"""Places an annotation's boxes on its picture, as fractions of the upright picture's sides."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pycaffe_lite.data.annotations import formats
from pycaffe_lite.data.annotations.formats import Object, Size
from pycaffe_lite.data.images import pictures
from pycaffe_lite.errors import InvalidInputError, require, suggestion
from pycaffe_lite.files import using
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.logs import logger
from pycaffe_lite.proto import caffe_pb2

FRAMES = "upright", "stored"
"""A labelling tool shows a photo as its EXIF orientation says, or else as it is stored."""
MAX_CORNER = 1e6  # in picture sides


def _could_show(size: Size, stated: Size | None, objects: Sequence[Object]) -> bool:
    """Whether the labelling tool can have shown a picture of this size, or a scaled copy."""
    if stated:
        return bool(np.sign(stated.width - stated.height) == np.sign(size.width - size.height))
    return all(each.box[2] <= size.width and each.box[3] <= size.height for each in objects)


def _frame_of(sizes: dict[str, Size], stated: Size | None, objects: Sequence[Object]) -> str:
    possible = [frame for frame in FRAMES if _could_show(sizes[frame], stated, objects)]
    require(
        len(possible) == 1,
        "its picture has an EXIF orientation, and nothing shows whether the boxes follow that. "
        "Give --box_frame=upright if the labelling tool showed the picture upright, "
        "or else --box_frame=stored",
    )
    return possible[0]


def _as_fractions(box: Sequence[float], size: Size, name: str) -> Array:
    left, top, right, bottom = box
    described = f"{name} {list(box)}"
    require(
        not 0 < max(box) < 2 or min(size) <= 2,
        f"{described} holds fractions, as YOLO's files do: give xmin, ymin, xmax, ymax in pixels",
    )
    require(left <= right and top <= bottom, f"{described} ends before it starts")
    corners = np.array([value / side for value, side in zip(box, size * 2, strict=True)])
    is_near = corners[:2].max() <= 1 and corners[2:].min() >= 0 and abs(corners).max() < MAX_CORNER
    require(is_near, f"{described} lies outside the picture of {size}")
    return corners


def _turned(corners: Array, orientation: int) -> Array:
    transposes, down, across = pictures.TURNS[orientation]
    xs, ys = corners[0::2], corners[1::2]
    if transposes:
        xs, ys = ys, xs
    if across < 0:
        xs = 1 - xs[::-1]
    if down < 0:
        ys = 1 - ys[::-1]
    return np.array([xs[0], ys[0], xs[1], ys[1]])


class Annotator:
    """`frame` is one of FRAMES, or None to tell it from each annotation."""

    def __init__(self, form: str, labels: dict[str, int], frame: str | None) -> None:
        self._form, self._labels, self._frame = form, labels, frame

    def annotate(
        self, record: caffe_pb2.AnnotatedDatum, path: str, size: Size, orientation: int
    ) -> None:
        """`size` is the upright picture's. Groups are in the order of their first objects."""
        groups: dict[int, caffe_pb2.AnnotationGroup] = {}
        with using(path):
            stated, objects = formats.read(path, self._form)
            if not objects:
                return
            frame, measure = self._measure(path, size, orientation, stated, objects)
            for number, (kind, box, is_difficult) in enumerate(objects, 1):
                label = self._label_of(kind)
                corners = _as_fractions(box, measure, f"object {number}'s box")
                if corners.min() < 0 or corners.max() > 1:
                    logger.warning("%s: object %d's box reaches outside the picture", path, number)
                if frame == "stored":
                    corners = _turned(corners, orientation)
                if label not in groups:
                    groups[label] = record.annotation_group.add(group_label=label)
                added = groups[label].annotation.add(instance_id=len(groups[label].annotation))
                added.bbox.xmin, added.bbox.ymin, added.bbox.xmax, added.bbox.ymax = corners
                added.bbox.difficult = is_difficult

    def _measure(
        self, path: str, size: Size, orientation: int, stated: Size | None, objects: list[Object]
    ) -> tuple[str, Size]:
        """The frame that the boxes were drawn in, and its size."""
        transposes, _, _ = pictures.TURNS[orientation]
        sizes = {"upright": size, "stored": size.transposed() if transposes else size}
        frame = "upright"
        if orientation != pictures.UPRIGHT:
            frame = self._frame or _frame_of(sizes, stated, objects)
        if stated is None or stated in sizes.values():
            return frame, sizes[frame]
        require(
            stated != size.transposed(),
            f"it gives the size {stated}, and its picture is {size}: "
            "the picture was turned after it was labelled, or width and height are swapped",
        )
        logger.warning("%s gives the size %s, and its picture is %s", path, stated, sizes[frame])
        return frame, stated

    def _label_of(self, kind: str | int) -> int:
        if isinstance(kind, int):
            return kind
        if kind not in self._labels:
            raise InvalidInputError(f"the label map lacks {kind!r}{suggestion(kind, self._labels)}")
        return self._labels[kind]
