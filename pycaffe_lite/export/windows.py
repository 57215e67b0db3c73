"""Exporters of the layers that slide a window."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from pycaffe_lite.errors import UnsupportedError
from pycaffe_lite.export.builder import FLOAT, Builder, Wire, Wires, exports
from pycaffe_lite.ir import forms
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.stock.lrn import LRN
from pycaffe_lite.layer.stock.pooling import Pooling
from pycaffe_lite.layer.stock.spp import SPP


@exports(forms.Convolution)
def convolution(onnx: Builder, form: forms.Convolution, x: Wires, shapes: Shapes) -> Wires:
    kernel, axis = form.kernel, form.axis
    if not 1 <= len(kernel) <= 3:
        raise UnsupportedError(f"ONNX Runtime convolves one to three axes, not {len(kernel)}")
    arrays = onnx.parameters(form.weights, form.epilogue.bias)
    settings = {
        "kernel_shape": kernel,
        "pads": form.pad * 2,
        "strides": form.stride,
        "dilations": form.dilation,
    }

    def convolve(image: Wire) -> Wire:
        batch = image if axis == 1 else image.reshape(-1, image.sizes(axis))
        y = onnx(
            "ConvTranspose" if form.is_transposed else "Conv",
            batch,
            *arrays,
            group=form.groups,
            **settings,
        )
        return y if axis == 1 else y.reshape(image.sizes(0, axis), y.sizes(1))

    return list(map(convolve, x))


def _padded(
    onnx: Builder, x: Wire, before: tuple[int, ...], after: tuple[int, ...], value: float = 0.0
) -> Wire:
    return onnx("Pad", x, [0, 0, *before, 0, 0, *after], value) if any(before + after) else x


def _required(form: forms.Pool | None) -> forms.Pool:
    if form is None:
        raise UnsupportedError("ONNX has no stochastic pooling")
    return form


def _pool(onnx: Builder, form: forms.Pool, x: Wire, with_mask: bool = False) -> list[Wire]:
    """Runtimes disagree on ceil_mode. Padding the far ends gives Caffe's windows at every size."""
    kernel, stride, pad = form.kernel, form.stride, form.pad
    if kernel is None:
        results = [onnx("GlobalMaxPool" if form.method == "max" else "GlobalAveragePool", x)]
        if with_mask:
            results.append(
                onnx("ArgMax", x.reshape(0, 0, -1, *[1] * (len(pad) - 1)), axis=2).cast(FLOAT)
            )
        return results
    ends = tuple(p + (s - 1) * form.rounds_up for p, s in zip(pad, stride, strict=True))
    inside = tuple(min(end, k - 1) for end, k in zip(ends, kernel, strict=True))
    pool = functools.partial(onnx.several, kernel_shape=kernel, strides=stride)
    if form.method == "max":
        results = pool("MaxPool", 1 + with_mask, x, pads=pad + inside)
        results[1:] = [
            onnx("Mod", mask, onnx("ReduceProd", x.sizes(2))).cast(FLOAT) for mask in results[1:]
        ]
    else:  # the padding counts in the divisor, and the overhang does not
        overhang = [end - p for end, p in zip(inside, pad, strict=True)]
        results = pool("AveragePool", 1, _padded(onnx, x, pad, pad), pads=[0] * len(pad) + overhang)
    if any(pad) or inside == ends:
        return results
    # With no padding, Caffe keeps a last window that lies wholly outside the image.
    missing = (x.sizes(2) + np.subtract(ends, kernel)) / stride + 1 - results[0].sizes(2)
    pads = onnx.join(*[0] * (4 + len(pad)), missing)
    return [onnx("Pad", y, pads, empty) for y, empty in zip(results, (0.0, -1.0), strict=False)]


@exports(forms.Pool)
def _pool_form(onnx: Builder, form: forms.Pool, x: Wires, shapes: Shapes) -> Wires:
    return _pool(onnx, form, x[0])


@exports(Pooling)
def _pooling(onnx: Builder, layer: Pooling, x: Wires, shapes: Shapes) -> Wires:
    """With a mask, or over other than two axes."""
    if len(shapes[0]) > 5:
        raise UnsupportedError("ONNX Runtime pools one to three axes")
    return _pool(onnx, _required(layer.window), x[0], with_mask=layer.top_count == 2)


@exports(SPP)
def _spp(onnx: Builder, layer: SPP, x: Wires, shapes: Shapes) -> Wire:
    if onnx.dynamic_size:
        raise UnsupportedError("its windows depend on the size, which therefore cannot be free")
    levels = [_pool(onnx, _required(pooler.form()), x[0])[0] for pooler in layer.poolers]
    return (
        onnx("Concat", *(onnx("Flatten", y) for y in levels), axis=1) if levels[1:] else levels[0]
    )


@exports(LRN)
def _lrn_within_channel(onnx: Builder, layer: LRN, x: Wires, shapes: Shapes) -> Wire:
    return _local_response(onnx, forms.LocalResponse(layer.size, *layer.settings), x, shapes, False)


@exports(forms.LocalResponse)
def _local_response(
    onnx: Builder, form: forms.LocalResponse, x: Wires, shapes: Shapes, across: bool = True
) -> Wire:
    size, k, alpha, beta = dataclasses.astuple(form)
    if across and len(shapes[0]) == 4 and min(alpha, beta) > 0:
        return onnx("LRN", x[0], size=size, bias=k, alpha=alpha, beta=beta)
    squares, kernel = x[0] * x[0], [size, 1 if across else size]
    squares = squares.reshape(x[0].sizes(0, 1), 1, shapes[0][1], -1) if across else squares
    mean = onnx(
        "AveragePool",
        squares,
        kernel_shape=kernel,
        pads=[n // 2 for n in kernel] * 2,
        count_include_pad=1,
    )
    if across:
        mean = mean.reshape(x[0].sizes())
    return x[0] * onnx("Pow", mean * alpha + k, -beta)
