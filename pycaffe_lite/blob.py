"""Blob: an array of values and an array of their gradients."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from math import prod
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from pycaffe_lite.backend import eager
from pycaffe_lite.backend.interop import DeviceArray
from pycaffe_lite.backend.mode import device_view
from pycaffe_lite.errors import InvalidInputError, InvalidTypeError, OutOfRangeError, require
from pycaffe_lite.ir.formula import magnitude, square
from pycaffe_lite.ir.memory import Array, DType, Memory
from pycaffe_lite.ir.tensor import Shape, Tensor, require_within_limits
from pycaffe_lite.proto import arrays
from pycaffe_lite.proto.caffe_pb2 import BlobProto

Sizes = SupportsIndex | Iterable[SupportsIndex]
Stamp = list[object]
DTYPES = np.dtype(np.float32), np.dtype(np.float64)


def checked_dtype(dtype: DTypeLike) -> DType:
    try:
        if dtype is not None and (checked := np.dtype(dtype)) in DTYPES:
            return checked
    except TypeError:
        pass
    raise InvalidTypeError(f"dtype must be float32 or float64, not {dtype!r}")


def checked_shape(sizes: tuple[Any, ...]) -> Shape:
    """Sizes given one by one, or as one sequence."""
    try:
        is_sequence = len(sizes) == 1 and (type(sizes[0]) is tuple or np.iterable(sizes[0]))
        shape = tuple(map(operator.index, sizes[0] if is_sequence else sizes))
    except TypeError:
        raise InvalidTypeError(f"a shape is made of whole numbers, not {sizes!r}") from None
    if shape and min(shape) < 0:
        raise InvalidInputError(f"the shape {shape} has a negative size")
    require_within_limits(shape)
    return shape


def stamp_of(*blobs: Blob) -> Stamp:
    """Equal to an earlier one as long as no blob has changed its shape or its memory.

    Whatever is made from blobs, such as a program, keeps one to tell when it is out of date.
    """
    return [blob._layout for blob in blobs]


class Blob:
    """Memory is allocated on first use, and a view of it outlives any change to the blob."""

    __slots__ = ("__dict__", "__weakref__", "_count", "_data", "_diff", "_layout", "_shape")

    def __init__(self, *shape: Sizes, dtype: DTypeLike = np.float32) -> None:
        dtype = checked_dtype(dtype)
        self._shape: Shape = checked_shape(shape) if shape else ()
        self._count = prod(self._shape) if shape else 0
        self._replace_memory(dtype)

    def __repr__(self) -> str:
        return f"Blob({self._shape}, dtype={self.dtype})"

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return super().__reduce_ex__(2)  # the older protocols can carry slots only in this form

    def _replace_memory(self, dtype: DType) -> None:
        self._data, self._diff = Memory(self._count, dtype), Memory(self._count, dtype)
        self._layout = object()  # see stamp_of

    def _retype(self, dtype: DType) -> None:
        if dtype != self._data.dtype:
            self._replace_memory(dtype)

    def _copy(self, data: Memory | None = None) -> Blob:
        """A blob of this shape, with this data or else a copy of ours."""
        copied = Blob(self._array_shape, dtype=self.dtype)
        copied._data = data or self._data.copy()
        return copied

    def _tensor(self, diff: bool = False) -> Tensor:
        return Tensor(self._diff if diff else self._data, self._array_shape)

    @property
    def _array_shape(self) -> Shape:
        return self._shape if self._count or self._shape else (0,)

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._shape

    @property
    def count(self) -> int:
        """The number of elements. `Blob()` has none."""
        return self._count

    @property
    def num_axes(self) -> int:
        """The length of `shape`."""
        return len(self._shape)

    @property
    def dtype(self) -> DType:
        """float32 or float64."""
        return self._data.dtype

    def _legacy_size(self, axis: int) -> int:
        if len(self._shape) > 4:
            raise OutOfRangeError(
                f"num, channels, height and width need four axes at most, not {self._shape}"
            )
        return self._shape[axis] if axis < len(self._shape) else 1

    @property
    def num(self) -> int:
        """The size of axis 0. This and the next three need four axes at most."""
        return self._legacy_size(0)

    @property
    def channels(self) -> int:
        """The size of axis 1, or 1 if there is none."""
        return self._legacy_size(1)

    @property
    def height(self) -> int:
        """The size of axis 2, or 1 if there is none."""
        return self._legacy_size(2)

    @property
    def width(self) -> int:
        """The size of axis 3, or 1 if there is none."""
        return self._legacy_size(3)

    def offset(self, *indices: Sizes) -> int:
        """Where an element lies in the flat data. Indices that are left out are 0."""
        index = np.ravel(np.array(indices, np.int64)).tolist()
        shape = self._shape + (1,) * (min(len(index), 4) - len(self._shape))
        if len(index) > len(shape) or not all(
            0 <= i < n for i, n in zip(index, shape, strict=False)
        ):
            raise OutOfRangeError(f"the index {tuple(index)} is outside the shape {self._shape}")
        return sum(i * prod(shape[axis + 1 :]) for axis, i in enumerate(index))

    def reshape(self, *shape: Sizes) -> None:
        """The contents survive unless the blob outgrows its memory."""
        checked = checked_shape(shape)
        if checked == self._shape and (checked or self._count):
            return
        # The shape comes last, so that an interrupt here cannot leave it without its memory.
        count = prod(checked)
        self._layout = object()
        self._shape = (0,)
        self._count = 0
        if not self._data.suits(count):
            self._data = Memory(count, self.dtype)
        if not self._diff.suits(count):
            self._diff = Memory(count, self.dtype)
        self._shape, self._count = checked, count

    def reshape_like(self, other: Blob) -> None:
        """Take the other blob's shape."""
        self.reshape(other._array_shape)

    def _host_view(self, memory: Memory, writable: bool) -> Array:
        if not writable:
            memory.read(None)
        elif memory.current != (None,):
            memory.modify(None)
        view = memory.host[: self._count].reshape(self._array_shape)
        if not writable:
            view.flags.writeable = False
        return view

    @property
    def data(self) -> Array:
        """A writable NumPy view of the values. In GPU mode, take it again after each pass."""
        return self._host_view(self._data, True)

    @property
    def diff(self) -> Array:
        """As `data`, for the gradient."""
        return self._host_view(self._diff, True)

    @property
    def const_data(self) -> Array:
        """A read-only view, which leaves the GPU's copy valid."""
        return self._host_view(self._data, False)

    @property
    def const_diff(self) -> Array:
        """As `const_data`, for the gradient."""
        return self._host_view(self._diff, False)

    @property
    def gpu_data(self) -> DeviceArray:
        """A writable view for CuPy or PyTorch, through `__cuda_array_interface__`."""
        return device_view(self._tensor(), True)

    @property
    def gpu_diff(self) -> DeviceArray:
        """As `gpu_data`, for the gradient."""
        return device_view(self._tensor(diff=True), True)

    @property
    def const_gpu_data(self) -> DeviceArray:
        """A read-only device view, which leaves the host's copy valid."""
        return device_view(self._tensor(), False)

    @property
    def const_gpu_diff(self) -> DeviceArray:
        """As `const_gpu_data`, for the gradient."""
        return device_view(self._tensor(diff=True), False)

    def asum_data(self) -> float:
        """The sum of the data's absolute values."""
        return eager.total(magnitude, self._tensor())

    def asum_diff(self) -> float:
        """The sum of the diff's absolute values."""
        return eager.total(magnitude, self._tensor(diff=True))

    def sumsq_data(self) -> float:
        """The sum of the data's squares."""
        return eager.total(square, self._tensor())

    def sumsq_diff(self) -> float:
        """The sum of the diff's squares."""
        return eager.total(square, self._tensor(diff=True))

    def scale_data(self, factor: float) -> None:
        """data *= factor"""
        eager.scale(self._tensor(), float(factor))

    def scale_diff(self, factor: float) -> None:
        """diff *= factor"""
        eager.scale(self._tensor(diff=True), float(factor))

    def update(self) -> None:
        """data -= diff"""
        data = self._tensor()
        eager.assign(data, lambda x, dx: x - dx, data, self._tensor(diff=True))

    def copy_from(self, other: Blob, diff: bool = False, reshape: bool = False) -> None:
        """Copy the other blob's data, or with `diff` its diff."""
        if reshape:
            self.reshape_like(other)
        require(
            self._array_shape == other._array_shape,
            f"cannot copy shape {other.shape} into {self.shape} without reshape=True",
        )
        if self.dtype == other.dtype:
            eager.assign(self._tensor(diff), lambda x: x, other._tensor(diff))
        elif diff:
            self.diff[...] = other.const_diff
        else:
            self.data[...] = other.const_data

    def _check_shareable(self, other: Blob) -> None:
        if (self._count, self.dtype) != (other._count, other.dtype):
            raise InvalidInputError(f"{self} cannot share memory with {other}")

    def share_data(self, other: Blob) -> None:
        """Use the other blob's data from now on. The counts must be equal."""
        self._check_shareable(other)
        if self._data is not other._data:
            self._data, self._layout = other._data, object()

    def share_diff(self, other: Blob) -> None:
        """As `share_data`, for the gradient."""
        self._check_shareable(other)
        if self._diff is not other._diff:
            self._diff, self._layout = other._diff, object()

    def _load(self, values: Array) -> None:
        """Replace the data, without first filling or fetching what was there."""
        self._data.overwrite(None)
        with np.errstate(over="ignore", invalid="ignore"):
            self.data[...] = values.reshape(self._array_shape)

    def to_proto(self, diff: bool = False) -> BlobProto:
        """A BlobProto of the data, and with `diff` of the gradient too."""
        return arrays.to_message(self.const_data, self.const_diff if diff else None)

    @classmethod
    def from_proto(cls, message: BlobProto, dtype: DTypeLike | None = None) -> Blob:
        """By default the dtype is float64 if the message holds doubles, else float32."""
        stored = arrays.from_message(message)
        if dtype is None:
            dtype = np.promote_types(stored.data.dtype, np.float32)
        blob = cls(stored.shape, dtype=dtype)
        if stored.data.size:
            blob._load(stored.values())
        if stored.diff is not None:
            blob.diff[...] = stored.shaped(stored.diff)
        return blob

    def shape_equals(self, message: BlobProto) -> bool:
        """A legacy 4-D shape equals ours padded with ones in front."""
        return arrays.shape_of(message).fits(self._shape)
