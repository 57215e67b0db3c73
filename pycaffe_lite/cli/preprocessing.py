"""The mean and scale of `run`: the flags', or else those of the caffemodel's own data layer."""

from __future__ import annotations

import os
from argparse import Namespace
from pathlib import Path, PureWindowsPath

import numpy as np
from google.protobuf.message import DecodeError

from pycaffe_lite.cli.pixels import Pixels, read_mean
from pycaffe_lite.errors import CaffeError, InvalidInputError, located, require
from pycaffe_lite.graph.rules import is_included
from pycaffe_lite.ir.forms import ChannelAffine
from pycaffe_lite.layer.overrides import form_of
from pycaffe_lite.layer.stock.scale import Broadcasting
from pycaffe_lite.logs import logger
from pycaffe_lite.names import as_path
from pycaffe_lite.net import Net
from pycaffe_lite.proto.caffe_pb2 import TEST, LayerParameter, NetState
from pycaffe_lite.proto.outline import outline_of
from pycaffe_lite.proto.weights import StoredLayer

UNTRANSFORMED_TYPES = "DummyData", "HDF5Data", "Input"  # these do not read transform_param


def pixels_for(
    name: str, net: Net, stored: list[StoredLayer], weights: str, options: Namespace
) -> Pixels:
    """For the input of this name. `weights` is the file that `stored` came from."""
    pixels = Pixels(options)
    if options.mean is not None and options.scale is not None:
        return pixels
    try:
        source = _data_layer(name, net, list(map(outline_of, stored)))
        used = _apply(source, pixels, weights, options) if source else []
        if used:
            pixels.mean_for(net.blobs[name].shape)
    except (CaffeError, DecodeError) as error:
        with located(weights):
            raise InvalidInputError(
                f"cannot apply the preprocessing that it holds for {name!r} ({error}): "
                "give --mean and --scale, which are 0 and 1 for none"
            ) from None
    if source and used:
        pixels.stored_flags = " ".join(used)
        logger.warning(
            "%r gets %s, from layer %r of %s", name, pixels.stored_flags, source.name, weights
        )
    return pixels


def _transform_of(layer: LayerParameter) -> tuple[object, ...]:
    """Empty if the layer leaves its data as it is."""
    param = layer.transform_param
    has_mean = param.mean_file or any(param.mean_value) or "mean" in layer.python_param.param_str
    if layer.bottom or layer.type in UNTRANSFORMED_TYPES or not (has_mean or param.scale != 1):
        return ()
    return param.mean_file, tuple(param.mean_value), param.scale


def _data_layer(name: str, net: Net, layers: list[LayerParameter]) -> LayerParameter | None:
    """The one whose mean and scale belong to this input, if any."""
    if not any(map(_transform_of, layers)):
        return None
    makers = [each for each in layers if name in each.top and name not in each.bottom]
    require(not any(each.bottom for each in makers), "other layers came before this input")
    if not makers:
        made = {top for each in layers for top in each.top}
        if made.intersection(net.inputs):
            return None
        require(len(net.inputs) == 1, "its data layers name their tops differently")
        makers = list(filter(_transform_of, layers))
    elif all(each.top[0] != name for each in makers):  # such as the labels
        return None
    makers = [each for each in makers if is_included(each, NetState(phase=TEST))] or makers
    require(len(set(map(_transform_of, makers))) == 1, "its data layers disagree")
    if not _transform_of(makers[0]):
        return None
    require(makers[0].type != "Python", f"the Python layer {makers[0].name!r} did it")
    _refuse_added_normalisation(name, net, {each.name for each in layers})
    return makers[0]


def _refuse_added_normalisation(name: str, net: Net, trained: set[str]) -> None:
    for node in net._graph.nodes:
        is_affine = isinstance(form_of(node.layer), ChannelAffine)
        is_affine |= isinstance(node.layer, Broadcasting)  # such as the Bias of a mean picture
        is_added = is_affine and node.name not in trained
        is_first = name in node.message.bottom
        require(not (is_added and is_first), f"the deploy file's {node.name!r} may do it already")


def _apply(source: LayerParameter, pixels: Pixels, weights: str, options: Namespace) -> list[str]:
    """Returns the flags that would do the same."""
    param = source.transform_param
    used = []
    if options.mean is None and param.mean_file:
        path = _mean_file(param.mean_file, weights)
        pixels.mean = read_mean(path)
        used.append(f"--mean {path}")
    elif options.mean is None and any(param.mean_value):
        pixels.mean = np.array(param.mean_value)
        used.append("--mean " + ",".join(map(str, pixels.mean.astype(np.float32))))
    if options.scale is None and param.scale != 1:
        require(param.scale and np.isfinite(param.scale), f"its scale is {param.scale}")
        pixels.scale = param.scale
        used.append(f"--scale {np.float32(param.scale)!s}")
    return used


def _mean_file(written: str, weights: str) -> str:
    """Where training found it, or else beside the weights."""
    path = as_path(written)
    beside = str(Path(weights).parent / PureWindowsPath(path).name)
    for candidate in path, beside:
        if os.path.isfile(candidate):
            return candidate
    raise InvalidInputError(f"there is no mean file {path}")
