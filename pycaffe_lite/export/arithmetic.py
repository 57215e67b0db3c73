"""Exporters of the layers that compute element by element, or along an axis."""

from __future__ import annotations

import functools
from math import inf

import numpy as np

from pycaffe_lite.errors import UnsupportedError
from pycaffe_lite.export.builder import END, FLOAT, Builder, Wire, Wires, exports
from pycaffe_lite.ir import forms
from pycaffe_lite.ir.formula import Formula, trace
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.stock.activations import elu
from pycaffe_lite.layer.stock.dropout import Dropout
from pycaffe_lite.layer.stock.eltwise import Eltwise
from pycaffe_lite.layer.stock.normalization import MVN
from pycaffe_lite.layer.stock.reduction import ArgMax, Reduction
from pycaffe_lite.layer.stock.scale import Bias, Broadcasting

NOMINAL_EPS = 2.0**-16


def _per_channel(values: Array, shape: Shape) -> Array:
    return values.reshape(-1, *[1] * (len(shape) - 2))


@exports(forms.Elementwise)
def _elementwise(onnx: Builder, form: forms.Elementwise, x: Wires, shapes: Shapes) -> Wires:
    if form.formula is trace(elu, 2):  # runtimes have a kernel for it
        return [onnx("Elu", x[0], alpha=form.constants[0])]
    x = list(x)
    for position in form.per_channel:
        x[position] = x[position].reshape(0, 0, *[1] * (len(form.result_shapes(shapes)[0]) - 2))
    results = onnx.traced(form.formula, *x, *form.constants)
    for index, read in enumerate(_inputs_of_results(form.formula)):
        # A result takes its shape from every input, whether or not it reads it.
        for position in sorted(set(range(len(x))) - read):
            results[index] = onnx("Expand", results[index], x[position].sizes())
        for position, constant in enumerate(form.constants, len(x)):
            if isinstance(constant, Tensor) and constant.shape and position not in read:
                results[index] = onnx("Expand", results[index], constant.shape)
    return results


def _inputs_of_results(formula: Formula) -> list[set[int]]:
    reached = [{position} for position in range(formula.arity)]
    for term in formula.terms[formula.arity :]:
        reached.append(set().union(*(reached[source] for source in term.sources)))
    return [reached[index] for index in formula.results]


@exports(forms.Sum)
def _sum(onnx: Builder, form: forms.Sum, x: Wires, shapes: Shapes) -> Wire:
    return x[0] + x[1]


@exports(forms.Activation)
def _activation(onnx: Builder, form: forms.Activation, x: Wires, shapes: Shapes) -> Wire:
    if form.is_relu:
        return onnx("Relu", x[0])
    y = x[0]
    if isinstance(form.slopes, Tensor):
        y = onnx("PRelu", y, *onnx.parameters(_per_channel(form.slopes.to_numpy(), shapes[0])))
    elif form.slopes is not None:
        y = onnx("LeakyRelu", y, alpha=float(form.slopes))
    if form.low > -inf or form.high < inf:
        y = onnx("Clip", y, *(float(b) if abs(b) < inf else None for b in (form.low, form.high)))
    return y


@exports(forms.ChannelAffine)
def _channel_affine(onnx: Builder, form: forms.ChannelAffine, x: Wires, shapes: Shapes) -> Wire:
    y = x[0]
    stages = ("Mul", "weight", form.scale, 1), ("Add", "bias", form.shift, 0)
    for kind, role, constant, neutral in stages:
        if isinstance(constant, Tensor) and constant.size > 1:
            y = onnx(kind, y, onnx.constant(_per_channel(constant.to_numpy(), shapes[0]), role))
        elif constant != neutral:
            y = onnx(kind, y, forms.values_of(constant).item())
    return y


@exports(forms.BatchNorm)
def _standardization(onnx: Builder, form: forms.BatchNorm, x: Wires, shapes: Shapes) -> Wire:
    if form.stored:
        mean, gain = form.stored_mean_and_gain()
        scale = gain * forms.values_of(form.scale)
        shift = np.resize(forms.values_of(form.shift), len(mean))
        if len(shapes[0]) < 2:
            return (x[0] - mean) * scale + shift
        # The gain holds eps already, and some runtimes replace an epsilon of 0.
        variance = np.full(len(mean), 1 - NOMINAL_EPS)
        statistics = onnx.constant(mean, "running_mean"), onnx.constant(variance, "running_var")
        arrays = *onnx.parameters(scale, shift), *statistics
        return onnx("BatchNormalization", x[0], *arrays, epsilon=NOMINAL_EPS)
    axes = [axis for axis in range(len(shapes[0])) if axis != 1]
    centred = x[0] - onnx("ReduceMean", x[0], axes=axes)
    y = centred / onnx("Sqrt", onnx("ReduceMean", centred * centred, axes=axes) + form.eps)
    return _channel_affine(onnx, forms.ChannelAffine(form.scale, form.shift), [y], shapes)


@exports(Dropout)
def _dropout(onnx: Builder, layer: Dropout, x: Wires, shapes: Shapes) -> Wire:
    raise UnsupportedError("it drops at random: export a net in the TEST phase")


@exports(Eltwise)
def _eltwise(onnx: Builder, layer: Eltwise, x: Wires, shapes: Shapes) -> Wire:
    kind = ("Mul", "Add", "Max")[layer.operation]
    if kind == "Add":
        x = [term if c == 1 else term * c for term, c in zip(x, layer.coefficients, strict=True)]
    return functools.reduce(functools.partial(onnx, kind), x)


@exports(Broadcasting)
def _scale_or_bias(onnx: Builder, layer: Broadcasting, x: Wires, shapes: Shapes) -> Wire:
    start, stop = layer.cuts
    spanned = shapes[0][start:stop]
    ones = [1] * (len(shapes[0]) - stop)
    operands = []
    if x[1:] and shapes[1][: len(spanned)] == spanned:
        operands.append(x[1].reshape(*[0] * len(spanned), *ones))
    elif x[1:]:  # dnn's Scale takes any shape of the right count
        operands.append(x[1].reshape(x[0].sizes(start, stop), *ones))
    stages = [("Mul", "weight"), ("Add", "bias")][isinstance(layer, Bias) :]
    for blob, (_, role) in zip(layer.blobs, stages[len(operands) :], strict=False):
        operands.append(onnx.constant(blob.const_data.reshape((*spanned, *ones)), role))
    y = x[0]
    for (kind, _), operand in zip(stages, operands, strict=False):
        y = onnx(kind, y, operand)
    return y


@exports(MVN)
def _mvn(onnx: Builder, layer: MVN, x: Wires, shapes: Shapes) -> Wire:
    param, rank = layer.layer_param.mvn_param, max(len(shapes[0]), 4)
    axes = list(range(layer.axis, rank))
    y = x[0]
    if added := rank - len(shapes[0]):
        y = y.reshape(*[0] * len(shapes[0]), *[1] * added)
    y = y - onnx("ReduceMean", y, axes=axes)
    if not param.normalize_variance:
        return y
    return y / (onnx("Sqrt", onnx("ReduceMean", y * y, axes=axes)) + param.eps)


@exports(forms.Normalize)
def _normalize(onnx: Builder, form: forms.Normalize, x: Wires, shapes: Shapes) -> Wire:
    axes = range(1, len(shapes[0]) if form.is_over_samples else 2)
    total = onnx("ReduceSumSquare", x[0], axes=axes)
    (scales,) = onnx.parameters(_per_channel(form.scale.to_numpy(), shapes[0]))
    return x[0] / onnx("Sqrt", total + form.eps) * scales


@exports(forms.Softmax)
def _softmax(onnx: Builder, form: forms.Softmax, x: Wires, shapes: Shapes) -> Wire:
    return onnx("Softmax", x[0], axis=form.axis)


@exports(forms.Dense)
def _dense(onnx: Builder, form: forms.Dense, x: Wires, shapes: Shapes) -> Wire:
    rows = onnx("Flatten", x[0], axis=form.axis)
    arrays = onnx.parameters(form.weights, form.epilogue.bias)
    y = onnx("Gemm", rows, *arrays, transB=int(not form.is_transposed))
    if form.axis == 0:
        return y.reshape(-1)
    return y if form.axis == 1 else y.reshape(-1, x[0].sizes(1, form.axis), form.filters)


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
    if param.top_k == 1 and param.HasField("axis") and not param.out_max_val:
        return onnx("ArgMax", scores, axis=axis, select_last_index=1).cast(FLOAT)
    backwards = onnx("Slice", scores, [-1], [-END], [axis], [-1])  # TopK gives a tie to the first
    values, places = onnx.several("TopK", 2, backwards, [param.top_k], axis=axis)
    indices = (scores.sizes(axis, axis + 1) - 1 - places).cast(FLOAT)
    if param.HasField("axis"):
        return values if param.out_max_val else indices
    both = onnx("Concat", indices, *[values] * param.out_max_val, axis=1)
    return both.reshape(0, -1, param.top_k, *[1] * (len(shapes[0]) - 3))
