"""The ways to give a blob its first values: Caffe's seven, and two from forks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from math import isfinite, prod, sqrt
from typing import TYPE_CHECKING

import numpy as np

from pycaffe_lite.backend import rng
from pycaffe_lite.blob import Blob
from pycaffe_lite.errors import require, require_known
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.proto.caffe_pb2 import FillerParameter
from pycaffe_lite.proto.fields import assign

if TYPE_CHECKING:  # numpy.random is slow to import, and a net with weights draws nothing
    from numpy.random import Generator


def _between(values: Array, low: float, high: float, random: Generator) -> None:
    random.random(dtype=values.dtype, out=values)
    values *= high - low
    values += low


def _uniform(values: Array, param: FillerParameter, random: Generator) -> None:
    _between(values, param.min, param.max, random)


def _gaussian(values: Array, param: FillerParameter, random: Generator) -> None:
    random.standard_normal(dtype=values.dtype, out=values)
    values *= param.std
    values += param.mean
    if param.sparse >= 0:  # the mean number of non-zero weights along the first axis
        values *= random.random(values.shape, np.float32) < param.sparse / len(values)


def _positive_unitball(values: Array, param: FillerParameter, random: Generator) -> None:
    _between(values, 1, 0, random)  # never 0, so that no row can sum to it
    rows = values.reshape(len(values), -1)
    rows /= rows.sum(axis=1, keepdims=True)


def _gaussian_unitball(values: Array, param: FillerParameter, random: Generator) -> None:
    random.standard_normal(dtype=values.dtype, out=values)
    rows = values.reshape(len(values), -1)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)


def _diagonal(values: Array, param: FillerParameter, random: Generator) -> None:
    """Each channel goes to the filter of its number, times its diag_val."""
    values[...] = 0
    for index in range(min(values.shape[:2])):
        gain = param.diag_val[index] if index < len(param.diag_val) else 1
        values[index, index] = gain / prod(values.shape[2:])


def _fan(shape: Shape, param: FillerParameter) -> float:
    fan_in, fan_out = prod(shape[1:]), prod(shape[:1] + shape[2:])
    return (fan_in, fan_out, (fan_in + fan_out) / 2)[param.variance_norm]


def _xavier(values: Array, param: FillerParameter, random: Generator) -> None:
    bound = sqrt(3 / _fan(values.shape, param))
    _between(values, -bound, bound, random)


def _msra(values: Array, param: FillerParameter, random: Generator) -> None:
    random.standard_normal(dtype=values.dtype, out=values)
    values *= sqrt(2 / (_fan(values.shape, param) * (1 + param.alpha**2)))


def _bilinear(values: Array, param: FillerParameter, random: Generator) -> None:
    size = values.shape[-1]
    ramp = 1 - np.abs(np.arange(size) - (size - 1) / 2) / ((size + 1) // 2)
    values[...] = np.outer(ramp, ramp)


VARYING: dict[str, Callable[[Array, FillerParameter, Generator], None]] = {
    "uniform": _uniform,
    "gaussian": _gaussian,
    "positive_unitball": _positive_unitball,
    "xavier": _xavier,
    "msra": _msra,
    "bilinear": _bilinear,
    "gaussian_unitball": _gaussian_unitball,
    "diagonal": _diagonal,
}
TYPES = ["constant", *VARYING]
RANDOM = VARYING.keys() - {"bilinear", "diagonal"}


def _check(param: FillerParameter, shape: Shape) -> None:
    kind = param.type
    require_known("filler type", kind, TYPES)
    if param.sparse != -1:
        require(kind == "gaussian", "only the gaussian filler can be sparse")
        require(param.sparse >= 0, f"a filler's sparse cannot be {param.sparse}")
    if kind == "uniform":
        require(0 <= param.max - param.min < 3e38, "the uniform filler needs min <= max")
    if kind == "gaussian":
        require(param.std >= 0 and isfinite(param.std), f"a filler's std cannot be {param.std}")
    require(kind != "diagonal" or len(shape) >= 2, "the diagonal filler needs two axes or more")
    if kind == "bilinear":
        square = len(shape) == 4 and shape[2] == shape[3]
        require(square, f"the bilinear filler needs four axes and a square kernel, not {shape}")


def fill_on_first_use(blob: Blob, filler: FillerParameter | float) -> None:
    """Loading weights first then costs no filling. The values are decided now all the same."""
    count = blob.count
    if not isinstance(filler, FillerParameter):
        _defer(blob, functools.partial(_fill_with, float(np.float32(filler)), count))
        return
    shape = blob.shape or (1,)
    kind = filler.type
    if kind == "constant" and filler.sparse == -1:
        _defer(blob, functools.partial(_fill_with, filler.value, count))
        return
    _check(filler, shape)
    key = 0 if kind == "bilinear" else rng.next_key()
    _defer(blob, functools.partial(_fill_varying, filler.SerializeToString(), shape, key))


def _fill_varying(encoded: bytes, shape: Shape, key: int, host: Array) -> None:
    param = FillerParameter.FromString(encoded)
    with np.errstate(over="ignore", invalid="ignore"):
        VARYING[param.type](host[: prod(shape)].reshape(shape), param, np.random.default_rng(key))


def _fill_with(value: float, count: int, host: Array) -> None:
    host[:count] = value


def _defer(blob: Blob, initial: Callable[[Array], None]) -> None:
    if blob.count:
        blob._data.current, blob._data.initial = (), initial


def fill(blob: Blob, filler: str | FillerParameter = "constant", **settings: object) -> None:
    """Fill a blob's data: ``fill(blob, "gaussian", std=0.1)``. set_random_seed makes it repeat."""
    param = FillerParameter()
    if isinstance(filler, str):
        param.type = filler
    else:
        param.MergeFromString(filler.SerializeToString())
    for name, value in settings.items():
        assign(param, name, value)
    fill_on_first_use(blob, param)
    blob._data.read(None)
