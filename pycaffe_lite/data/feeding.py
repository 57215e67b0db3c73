"""Checks the arrays that a caller hands to a net, and cuts them into batches."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite.errors import InvalidInputError, InvalidTypeError, require, suggestion
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape


def as_numbers(name: str, given: ArrayLike) -> Array:
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise InvalidInputError(f"{name!r} is not an array: {error}") from None
    if array.dtype.kind not in "fiub":
        raise InvalidTypeError(f"{name!r} must hold real numbers, not {array.dtype}")
    return array


def require_names(given: Collection[str], wanted: Collection[str], kind: str) -> None:
    if set(given) != set(wanted):
        hints = "".join(suggestion(name, wanted) for name in given if name not in wanted)
        raise InvalidInputError(
            f"got {list(given)}, but the net's {kind} are {list(wanted)}{hints}"
        )


def layout_hint(given: Shape, wanted: Shape) -> str:
    if len(given) >= 3 and len(wanted) == 4 and given[-1] == wanted[1] != given[-3]:
        return ": it looks like height x width x channels, and Caffe takes (N, C, H, W)"
    return ""


def fitted(name: str, given: ArrayLike, shape: Shape) -> Array:
    """As in pycaffe, the batch must match, and NumPy's rules of assignment do the rest."""
    array = as_numbers(name, given)
    if array.shape == shape or (array.size == 1 and not shape):
        return array
    if array.shape[:1] == shape[:1]:
        if [size for size in array.shape if size != 1] == [size for size in shape if size != 1]:
            return array.reshape(shape)
        spread = np.empty(shape, array.dtype)
        with suppress(ValueError):
            spread[...] = array
            return spread
    hint = layout_hint(array.shape, shape) or f": call net.blobs[{name!r}].reshape first"
    raise InvalidInputError(f"{name!r} has the shape {array.shape}, not {shape}{hint}")


def sample_count(arrays: Mapping[str, Array]) -> int:
    lengths = {name: len(array) if array.ndim else 0 for name, array in arrays.items()}
    require(len(set(lengths.values())) == 1, f"the arrays need one length, and have {lengths}")
    return next(iter(lengths.values()))


def batches(arrays: Mapping[str, Array], size: int) -> Iterator[dict[str, Array]]:
    """The last batch is filled up with zeros."""

    def padded(part: Array) -> Array:
        missing = size - len(part)
        return np.pad(part, [(0, missing)] + [(0, 0)] * (part.ndim - 1)) if missing else part

    require(size, "the net's batch size is 0")
    for start in range(0, sample_count(arrays), size):
        yield {name: padded(array[start : start + size]) for name, array in arrays.items()}


def joined(parts: list[Array], batch: int, samples: int) -> Array:
    """Results with a batch axis lose their padding; a scalar gives one value for each batch."""
    if not parts:
        return np.empty(0, np.float32)
    if not parts[0].ndim:
        return np.stack(parts)
    rows, is_per_sample = np.concatenate(parts), all(len(part) % batch == 0 for part in parts)
    return rows[: len(rows) * samples // (len(parts) * batch)] if is_per_sample else rows
