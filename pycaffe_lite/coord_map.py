"""Relates the spatial coordinates of two tops of a NetSpec, to crop one to the other.

A map (axis, scale, shift) takes a bottom's coordinate x to its top's, scale * x + shift, on the
axes after `axis`. An axis of None goes with any other.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from pycaffe_lite.errors import CaffeError, InvalidInputError
from pycaffe_lite.ir.coordinates import KEPT, CoordinateMap
from pycaffe_lite.layer.overrides import computer_of
from pycaffe_lite.layer.registry import create_layer, layer_type_list
from pycaffe_lite.net_spec import Function, Top, layers

__all__ = [
    "PASS_THROUGH_LAYERS",
    "AxisMismatchException",
    "UndefinedMapException",
    "compose",
    "conv_params",
    "coord_map",
    "coord_map_from_to",
    "crop",
    "crop_params",
    "inverse",
]

Map = tuple[int | None, Any, Any]
IDENTITY: Map = None, 1, 0
# As in pycaffe, for scripts that add types of their own. Of any other type, the layer is asked.
PASS_THROUGH_LAYERS = """
    AbsVal BatchNorm Bias BNLL Clip Dropout Eltwise ELU Exp Log LRN MVN Power PReLU ReLU Scale
    Sigmoid Split Swish TanH Threshold""".split()


class UndefinedMapException(CaffeError, RuntimeError):
    """A layer, or a path, that does not keep spatial coordinates."""


class AxisMismatchException(InvalidInputError):
    """Two maps whose spatial axes start at different places."""


class _CannotCrop(InvalidInputError, AssertionError):
    """pycaffe asserted these conditions."""


def conv_params(fn: Function) -> tuple[int, Any, Any, Any]:
    """The channel axis, and the stride, dilated kernel size and pad of a layer with windows."""
    given = {
        **fn.params,
        **fn.params.get("convolution_param", {}),
        **fn.params.get("pooling_param", {}),
    }

    def sizes(name: str, default: int) -> Any:
        prefix = name.removesuffix("_size")
        if f"{prefix}_h" in given or f"{prefix}_w" in given:
            return np.array([given.get(f"{prefix}_{side}", default) for side in "hw"])
        return np.atleast_1d(given.get(name, default))

    if not sizes("kernel_size", 0).all():
        raise UndefinedMapException(f"this {fn.type_name} has no kernel size")
    extent = (sizes("kernel_size", 0) - 1) * sizes("dilation", 1) + 1
    return given.get("axis", 1), sizes("stride", 1), extent, sizes("pad", 0)


def crop_params(fn: Function) -> tuple[int, Any]:
    """The first cropped axis, and the offsets."""
    given = {**fn.params, **fn.params.get("crop_param", {})}
    return given.get("axis", 2), np.atleast_1d(given.get("offset", 0))


def _stated_map(fn: Function) -> CoordinateMap:
    if fn.type_name in PASS_THROUGH_LAYERS:
        return KEPT
    computer = None
    complaint = f"{fn.type_name} does not keep spatial coordinates"
    try:
        if fn.type_name != "Python" and fn.type_name in layer_type_list() and fn.inputs:
            settings = fn.params | {"bottom": [""] * len(fn.inputs)}
            computer = computer_of(create_layer(fn.type_name, **settings))
        if computer and (stated := computer.coordinate_map()):
            return stated
    except InvalidInputError as error:
        complaint = f"this {fn.type_name} has no map: {error}"
    raise UndefinedMapException(complaint)


def coord_map(fn: Function) -> Map:
    """The map from a layer's bottom to its top."""
    return _stated_map(fn)[:3]


def compose(base_map: Map, next_map: Map) -> Map:
    """The map that applies `next_map`, and then `base_map`."""
    (axis, scale, shift), (other_axis, inner_scale, inner_shift) = base_map, next_map
    if len({axis, other_axis} - {None}) > 1:
        raise AxisMismatchException(f"spatial axes start after both {axis} and {other_axis}")
    return other_axis if axis is None else axis, scale * inner_scale, scale * inner_shift + shift


def inverse(coord_map: Map) -> Map:
    """The map in the other direction."""
    axis, scale, shift = coord_map
    return axis, 1 / scale, -shift / scale


def _ancestors(top: Top) -> Iterator[tuple[Top, Map]]:
    """The tops that lead to `top` through spatial layers, with their maps; nearest first."""
    maps, queue = {top: IDENTITY}, [top]
    for current in queue:
        yield current, maps[current]
        try:
            stated = _stated_map(current.fn)
        except UndefinedMapException:
            continue
        for bottom in current.fn.inputs[stated.bottoms]:
            if bottom not in maps:
                maps[bottom] = compose(maps[current], stated[:3])
                queue.append(bottom)


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """The map between two tops, through an ancestor that they share."""
    sources = dict(_ancestors(top_from))
    for ancestor, onward in _ancestors(top_to):
        if ancestor in sources:
            return compose(onward, inverse(sources[ancestor]))
    raise UndefinedMapException("no path of spatial layers connects these tops")


def crop(top_from: Top, top_to: Top) -> Any:
    """A Crop layer that aligns `top_from` with `top_to`."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offset = -np.atleast_1d(shift)
    if not np.allclose(scale, 1):
        raise _CannotCrop(f"scale mismatch on crop: the tops differ by {scale}")
    if (offset < -1e-9).any():
        raise _CannotCrop(f"cannot crop negative offset {offset}: pad an earlier layer")
    if not np.allclose(offset, offset.round()):
        raise _CannotCrop(f"cannot crop noninteger offset {offset}")
    first_axis = 2 if axis is None else axis + 1
    return layers.Crop(top_from, top_to, axis=first_axis, offset=offset.round().astype(int))
