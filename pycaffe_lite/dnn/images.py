"""cv2.dnn's helpers around a net."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite.data import _pictures
from pycaffe_lite.data.feeding import as_numbers
from pycaffe_lite.data.images import resize_opencv
from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import require_within_limits

CV_8U, CV_32F = 0, 5


def is_umat(given: object) -> bool:
    return type(given).__name__ == "UMat"  # by name, since OpenCV may not be installed


def from_mat(name: str, given: Any) -> Array:
    """Whatever OpenCV takes for an array."""
    return as_numbers(name, given.get() if is_umat(given) else given)


def thread_limit() -> int | None:
    """OpenCV's own limit. Once it is imported, it has read the variable itself."""
    if count := getattr(sys.modules.get("cv2"), "getNumThreads", None):
        return int(count())
    given = os.environ.get("OPENCV_FOR_THREADS_NUM", "")
    return int(given) if given.isdecimal() else None


def per_channel(mean: ArrayLike | None, channels: int) -> Array:
    """OpenCV's Scalar: channels that it leaves out get 0, even when it is a single number."""
    given = as_numbers("mean", 0 if mean is None else mean).ravel()[:channels]
    values = np.zeros(channels, np.float32)
    values[: len(given)] = given
    return values


def factor(scalefactor: float | None) -> np.float32:
    value = as_numbers("scalefactor", 1 if scalefactor is None else scalefactor)
    require(value.size == 1, f"scalefactor must be one number, not {scalefactor}")
    return np.float32(value.item())


def _width_and_height(size: Sequence[int] | None, picture: Array) -> list[int]:
    given = as_numbers("size", 0 if size is None else size)
    sides: list[int] = given.ravel().tolist()
    if not any(sides):
        return [picture.shape[1], picture.shape[0]]
    is_whole = all(side > 0 and side % 1 == 0 for side in sides)
    require(given.shape == (2,) and is_whole, f"size must be (width, height), not {size}")
    return list(map(int, sides))


def _fit(picture: Array, planes: Array, crop: bool, mean: Array, scale: float, swaps: bool) -> None:
    old_height, old_width, _ = picture.shape
    _, height, width = planes.shape
    zooms = height / old_height, width / old_width
    zoomed = height, width
    if crop and zoomed != (old_height, old_width):
        zoom = float(max(np.float32(width) / old_width, np.float32(height) / old_height))
        zooms = zoom, zoom
        zoomed = round(old_height * zoom), round(old_width * zoom)
        require(zoomed[0] >= height and zoomed[1] >= width, f"size {width, height} is too large")
    top = (zoomed[0] - height) // 2
    left = (zoomed[1] - width) // 2
    settings = planes, mean, scale, swaps, thread_limit() or 0
    if zoomed == (old_height, old_width):
        _pictures.to_planes(picture[top:, left:], *settings)
    else:
        steps = 1 / zooms[0], 1 / zooms[1]
        _pictures.to_planes(picture, *settings, steps, top, left)


def blobFromImages(
    images: Iterable[ArrayLike],
    scalefactor: float | None = 1.0,
    size: Sequence[int] | None = None,
    mean: ArrayLike | None = 0,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int = CV_32F,
) -> Array:
    """(N, C, H, W) of (pixel - mean) * scalefactor. `size` is (width, height)."""
    pictures = [np.atleast_3d(from_mat("the image", image)) for image in images]
    require(
        pictures and all(p.ndim == 3 and p.size for p in pictures),
        "an image is height x width x channels",
    )
    require(len({p.shape[2] for p in pictures}) == 1, "the images differ in their channels")
    width, height = _width_and_height(size, pictures[0])
    channels = pictures[0].shape[2]
    means = per_channel(mean, channels)
    scale = float(factor(scalefactor))
    shape = len(pictures), channels, height, width
    require_within_limits(shape)
    batch = np.empty(shape, np.float32)
    for index, picture in enumerate(pictures):
        _fit(resize_opencv.for_kernels(picture), batch[index], crop, means, scale, swapRB)
    return batch.astype(np.uint8) if ddepth == CV_8U else batch


def blobFromImage(
    image: ArrayLike,
    scalefactor: float | None = 1.0,
    size: Sequence[int] | None = None,
    mean: ArrayLike | None = 0,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int = CV_32F,
) -> Array:
    """As `blobFromImages`, for a batch of one."""
    return blobFromImages([image], scalefactor, size, mean, swapRB, crop, ddepth)


def NMSBoxes(
    bboxes: ArrayLike,
    scores: ArrayLike,
    score_threshold: float,
    nms_threshold: float,
    eta: float = 1.0,
    top_k: int = 0,
) -> Array:
    """The indices of the (x, y, width, height) boxes that suppression keeps, best first."""
    from pycaffe_lite.backend.cpu import _boxes
    from pycaffe_lite.layer.forks.detection.boxes import best_first

    boxes, values = (
        as_numbers("bboxes", bboxes).astype(float),
        as_numbers("scores", scores).astype(np.float32).ravel(),
    )
    require(
        boxes.size == 4 * len(values), f"{len(values)} scores do not suit boxes of {boxes.shape}"
    )
    boxes, chosen = boxes.reshape(-1, 4), np.flatnonzero(values > np.float32(score_threshold))
    boxes[:, 2:] += boxes[:, :2]
    chosen = chosen[best_first(values[chosen], top_k or -1)]
    return np.asarray(chosen[_boxes.suppress(boxes[chosen], nms_threshold, 0, eta)], np.int32)
