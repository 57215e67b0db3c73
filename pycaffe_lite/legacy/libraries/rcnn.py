"""Stand-ins for the Faster R-CNN family's Cython. A box is (x1, y1, x2, y2), with both corners."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.backend.cpu import _boxes
from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array


def cpu_nms(dets: Array, thresh: float) -> list[int]:
    """The rows to keep, best first. An overlap of exactly `thresh` suppresses."""
    limit = np.float32(thresh)
    if float(limit) >= thresh:
        limit = np.nextafter(limit, np.float32(-np.inf))
    return _kept(dets, limit)


def gpu_nms(dets: Array, thresh: float, device_id: int = 0) -> list[int]:
    """As `cpu_nms`, but an overlap must exceed `thresh`."""
    return _kept(dets, np.float32(thresh))


def _kept(dets: Array, limit: np.float32) -> list[int]:
    """`limit` is the largest overlap that survives, once rounded to float32 as the originals do."""
    require(
        dets.ndim == 2 and dets.shape[1] >= 5, f"boxes with scores are (n, 5), not {dets.shape}"
    )
    # Long double has no SIMD sort, so ties fall as they did in NumPy 1.
    order = dets[:, 4].astype(np.longdouble).argsort()[::-1]
    boxes = np.ascontiguousarray(dets[order, :4], np.float64)
    rounds_down_below = (float(limit) + float(np.nextafter(limit, np.float32(np.inf)))) / 2
    kept: list[int] = order[_boxes.suppress(boxes, rounds_down_below, 1)].tolist()
    return kept


def bbox_overlaps(boxes: Array, query_boxes: Array) -> Array:
    """The intersection over the union, with a row for each box and a column for each query."""
    first = np.asarray(boxes, np.float64)[:, None]
    second = np.asarray(query_boxes, np.float64)[None]
    starts = np.maximum(first[..., :2], second[..., :2])
    ends = np.minimum(first[..., 2:4], second[..., 2:4])
    shared = (ends - starts + 1).clip(0).prod(axis=-1)
    unions = _areas(first) + _areas(second) - shared
    return np.asarray(np.divide(shared, unions, out=np.zeros_like(shared), where=shared > 0))


def _areas(boxes: Array) -> Array:
    return np.asarray((boxes[..., 2:4] - boxes[..., :2] + 1).prod(axis=-1))
