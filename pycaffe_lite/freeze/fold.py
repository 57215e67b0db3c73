"""Folds per-channel scales and shifts into each other, and into the weights before them."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.backend.memory import Array
from pycaffe_lite.freeze.steps import Affine, Flow, Step, Value, layer_of
from pycaffe_lite.layer.base import Layer
from pycaffe_lite.layer.forks.normalization import BN
from pycaffe_lite.layer.stock.activations import Power
from pycaffe_lite.layer.stock.convolution import Convolution
from pycaffe_lite.layer.stock.dropout import Dropout
from pycaffe_lite.layer.stock.inner_product import InnerProduct
from pycaffe_lite.layer.stock.normalization import BatchNorm
from pycaffe_lite.layer.stock.scale import Bias, Scale

ONE, ZERO = np.ones(1), np.zeros(1)


def _arrays(layer: Layer) -> list[Array]:
    return [blob.const_data.ravel().astype(float) for blob in layer.blobs]


def _scale_and_shift(layer: Layer | None) -> tuple[Array, Array] | None:
    match layer:
        case BatchNorm():
            means, variances, (weight,) = _arrays(layer)
            factor = 1 / weight if weight else 0
            gain = 1 / np.sqrt(variances * factor + layer.layer_param.batch_norm_param.eps)
            return gain, -means * factor * gain
        case BN() if not layer.uses_batch:
            scale, shift, *running = _arrays(layer)
            gain = scale / np.sqrt(running[1] + layer.eps) if running else scale
            return gain, shift - running[0] * gain if running else shift
        case Scale() | Bias() if layer.cuts in ((1, 2), (0, 0)):
            operands = [*[ONE] * isinstance(layer, Bias), *_arrays(layer), ZERO]
            return operands[0], operands[1]
        case Power() if (param := layer.layer_param.power_param).power == 1 and param.scale:
            return ONE * param.scale, ONE * param.shift
        case Dropout() if not layer.drops:
            return ONE * layer.gain, ZERO
    return None


def _as_affine(step: Step) -> Step:
    layer, wiring = layer_of(step), (step.name, step.inputs, step.outputs)
    if len(step.inputs) != 1:
        return step
    if isinstance(layer, (Convolution, InnerProduct)) and layer.axis == 1:
        bias = layer.blobs[1].const_data.ravel() if layer.blobs[1:] else ZERO
        return Affine(*wiring, layer, ONE, bias.astype(float))
    found = _scale_and_shift(layer)
    return Affine(*wiring, None, *found) if found else step


def _scale_weights(layer: Convolution | InnerProduct, scale: Array) -> None:
    """The blob is the frozen net's own copy."""
    weights = layer.blobs[0].data.reshape(layer.weights[0].data.shape)
    groups = layer.groups if isinstance(layer, Convolution) else 1
    if layer.is_transposed:
        by_output = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
        by_output *= (
            np.resize(scale, groups * weights.shape[1])
            .reshape(groups, 1, -1, 1)
            .astype(weights.dtype)
        )
    else:
        weights *= scale.reshape(-1, *[1] * (weights.ndim - 1)).astype(weights.dtype)


def fold(flow: Flow) -> None:
    uses, steps = flow.uses(), []
    makers: dict[Value, Affine] = {}
    with np.errstate(all="ignore"):
        for step in map(_as_affine, flow.steps):
            if not isinstance(step, Affine):
                steps.append(step)
                continue
            maker = makers.get(step.inputs[0])
            if maker and not step.linear and uses[step.inputs[0]] == 1:
                maker.scale, maker.shift = (
                    maker.scale * step.scale,
                    maker.shift * step.scale + step.shift,
                )
                maker.outputs, step = step.outputs, maker
            else:
                steps.append(step)
            makers[step.outputs[0]] = step
        for step in steps:
            if isinstance(step, Affine) and step.linear and (step.scale != 1).any():
                _scale_weights(step.linear, step.scale)
                step.scale = ONE
    flow.steps = steps
