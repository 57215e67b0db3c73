"""Exporters of the layers that compute element by element, or along an axis."""

from __future__ import annotations

import functools

import numpy as np

from pycaffe_lite.backend.memory import Array
from pycaffe_lite.backend.tensor import Shape
from pycaffe_lite.errors import UnsupportedError
from pycaffe_lite.export.builder import END, FLOAT, Builder, Wire, Wires, exports
from pycaffe_lite.layer.compute import Shapes
from pycaffe_lite.layer.elementwise import ElementwiseLayer
from pycaffe_lite.layer.forks.normalization import BN, Normalize
from pycaffe_lite.layer.forks.small import Axpy
from pycaffe_lite.layer.stock import activations
from pycaffe_lite.layer.stock.dropout import Dropout
from pycaffe_lite.layer.stock.eltwise import Eltwise
from pycaffe_lite.layer.stock.inner_product import InnerProduct
from pycaffe_lite.layer.stock.normalization import MVN, BatchNorm
from pycaffe_lite.layer.stock.prelu import PReLU
from pycaffe_lite.layer.stock.reduction import ArgMax, Reduction
from pycaffe_lite.layer.stock.scale import Bias, Broadcasting
from pycaffe_lite.layer.stock.softmax import Softmax


def _per_channel(values: Array, shape: Shape) -> Array:
    return values.reshape(-1, *[1] * (len(shape) - 2))


@exports(ElementwiseLayer)
def _elementwise(onnx: Builder, layer: ElementwiseLayer, x: Wires, shapes: Shapes) -> Wire:
    settings, power = layer.rule.settings, layer.layer_param.power_param
    match layer:
        case activations.ReLU():
            return onnx("LeakyRelu", x[0], alpha=settings[0]) if settings else onnx("Relu", x[0])
        case activations.Sigmoid():
            return onnx("Sigmoid", x[0])
        case activations.ELU():
            return onnx("Elu", x[0], alpha=settings[0])
        case activations.Power() if not power.power * power.scale:
            return onnx("Expand", onnx("Pow", *settings), x[0].sizes())
    return onnx.formula(layer.rule.value, x[0], *settings)[0]


@exports(Dropout)
def _dropout(onnx: Builder, layer: Dropout, x: Wires, shapes: Shapes) -> Wire:
    if layer.drops:
        raise UnsupportedError("it drops at random: export a net in the TEST phase")
    return x[0] if layer.gain == 1 else x[0] * layer.gain


@exports(PReLU)
def _prelu(onnx: Builder, layer: PReLU, x: Wires, shapes: Shapes) -> Wire:
    return onnx("PRelu", x[0], _per_channel(layer.blobs[0].const_data, shapes[0]))


@exports(Eltwise)
def _eltwise(onnx: Builder, layer: Eltwise, x: Wires, shapes: Shapes) -> Wire:
    kind = ("Mul", "Add", "Max")[layer.operation]
    if kind == "Add":
        x = [term if c == 1 else term * c for term, c in zip(x, layer.coefficients, strict=True)]
    return functools.reduce(functools.partial(onnx, kind), x)


@exports(Axpy)
def _axpy(onnx: Builder, layer: Axpy, x: Wires, shapes: Shapes) -> Wire:
    return x[0].reshape(0, 0, *[1] * (len(shapes[1]) - 2)) * x[1] + x[2]


@exports(Broadcasting)
def _scale_or_bias(onnx: Builder, layer: Broadcasting, x: Wires, shapes: Shapes) -> Wire:
    (start, stop), y = layer.cuts, x[0]
    ones = [1] * (len(shapes[0]) - stop)
    operands: list[object] = [given.reshape(*[0] * (stop - start), *ones) for given in x[1:]]
    operands += [blob.const_data.reshape((*shapes[0][start:stop], *ones)) for blob in layer.blobs]
    for kind, operand in zip(["Mul", "Add"][isinstance(layer, Bias) :], operands, strict=False):
        y = onnx(kind, y, operand)
    return y


def _standardized(onnx: Builder, x: Wire, axes: list[int], eps: float) -> Wire:
    centred = x - onnx("ReduceMean", x, axes=axes)
    return centred / onnx("Sqrt", onnx("ReduceMean", centred * centred, axes=axes) + eps)


def _all_but_channels(shape: Shape) -> list[int]:
    return [axis for axis in range(len(shape)) if axis != 1]


@exports(BatchNorm)
def _batch_norm(onnx: Builder, layer: BatchNorm, x: Wires, shapes: Shapes) -> Wire:
    eps = layer.layer_param.batch_norm_param.eps
    if not layer.uses_stored:
        return _standardized(onnx, x[0], _all_but_channels(shapes[0]), eps)
    means, variances, weight = (blob.const_data.ravel() for blob in layer.blobs)
    factor, ones = 1 / weight[0] if weight[0] else 0.0, np.ones(len(means))
    return onnx(
        "BatchNormalization", x[0], ones, 0 * ones, means * factor, variances * factor, epsilon=eps
    )


@exports(BN)
def _bn(onnx: Builder, layer: BN, x: Wires, shapes: Shapes) -> Wire:
    y, arrays = x[0], [blob.const_data.ravel() for blob in layer.blobs]
    if layer.uses_batch:
        y = _standardized(onnx, y, _all_but_channels(shapes[0]), layer.eps)
    elif layer.keeps_statistics:
        return onnx("BatchNormalization", y, *arrays, epsilon=layer.eps)
    return y * _per_channel(arrays[0], shapes[0]) + _per_channel(arrays[1], shapes[0])


@exports(MVN)
def _mvn(onnx: Builder, layer: MVN, x: Wires, shapes: Shapes) -> Wire:
    param, rank = layer.layer_param.mvn_param, max(len(shapes[0]), 4)
    y, axes = (
        x[0].reshape(x[0].sizes(), *[1] * (rank - len(shapes[0]))),
        list(range(layer.axis, rank)),
    )
    y = y - onnx("ReduceMean", y, axes=axes)
    if not param.normalize_variance:
        return y
    return y / (onnx("Sqrt", onnx("ReduceMean", y * y, axes=axes)) + param.eps)


@exports(Normalize)
def _normalize(onnx: Builder, layer: Normalize, x: Wires, shapes: Shapes) -> Wire:
    param = layer.layer_param.norm_param
    total = onnx(
        "ReduceSumSquare", x[0], axes=range(1, len(shapes[0]) if param.across_spatial else 2)
    )
    return (
        x[0] / onnx("Sqrt", total + param.eps) * _per_channel(layer.blobs[0].const_data, shapes[0])
    )


@exports(Softmax)
def _softmax(onnx: Builder, layer: Softmax, x: Wires, shapes: Shapes) -> Wire:
    return onnx("Softmax", x[0], axis=layer.axis)


@exports(InnerProduct)
def _inner_product(onnx: Builder, layer: InnerProduct, x: Wires, shapes: Shapes) -> Wire:
    rows, arrays = onnx("Flatten", x[0], axis=layer.axis), (pair.data for pair in layer.weights)
    y = onnx("Gemm", rows, *arrays, transB=int(not layer.is_transposed))
    return y if layer.axis == 1 else y.reshape(x[0].sizes(0, layer.axis), -1)


@exports(Reduction)
def _reduction(onnx: Builder, layer: Reduction, x: Wires, shapes: Shapes) -> Wire:
    param, axes = layer.layer_param.reduction_param, list(range(layer.axis, len(shapes[0])))
    (terms,) = onnx.formula(layer.term, x[0])
    if param.operation == param.MEAN:
        return onnx("ReduceMean", terms, axes=axes, keepdims=0) * param.coeff
    return onnx("ReduceSum", terms, axes, keepdims=0) * param.coeff


@exports(ArgMax)
def _argmax(onnx: Builder, layer: ArgMax, x: Wires, shapes: Shapes) -> Wire:
    param, axis = layer.layer_param.argmax_param, layer.cuts[0]
    scores = x[0] if param.HasField("axis") else onnx("Flatten", x[0])
    backwards = onnx("Slice", scores, [-1], [-END], [axis], [-1])  # TopK gives a tie to the first
    values, places = onnx.several("TopK", 2, backwards, [param.top_k], axis=axis)
    indices = (scores.sizes(axis, axis + 1) - 1 - places).cast(FLOAT)
    if param.HasField("axis"):
        return values if param.out_max_val else indices
    both = onnx("Concat", indices, *[values] * param.out_max_val, axis=1)
    return both.reshape(0, -1, param.top_k, *[1] * (len(shapes[0]) - 3))
