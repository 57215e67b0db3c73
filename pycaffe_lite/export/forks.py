"""Exporters of the forks' rarer layers. Those of BY_PROGRAM need none of their own."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.errors import UnsupportedError
from pycaffe_lite.export import movement, programs, recurrent, windows
from pycaffe_lite.export.builder import END, EXPORTERS, FLOAT, INT, Builder, Wire, Wires, exports
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.forks.batch_norm import ScalingStandardizer
from pycaffe_lite.layer.forks.dense_block import DenseBlock
from pycaffe_lite.layer.forks.detection.region_sampling import RegionSampling
from pycaffe_lite.layer.forks.faces.products import LabelSpecificAdd, MarginInnerProduct, RowLayer
from pycaffe_lite.layer.forks.flow.correlation import Correlation
from pycaffe_lite.layer.forks.flow.inputs import Mean
from pycaffe_lite.layer.forks.flow.small import OverChannels
from pycaffe_lite.layer.forks.flow.warps import Grid, Warp
from pycaffe_lite.layer.forks.normalization import FeatureNormalize
from pycaffe_lite.layer.forks.rearranging import Mirroring
from pycaffe_lite.layer.forks.sequences.decoding import CTCGreedyDecoder
from pycaffe_lite.layer.forks.sequences.lstm import ContinuationIndicator, Convert, Lstm
from pycaffe_lite.layer.forks.small import Insanity, MaskPooling
from pycaffe_lite.layer.forks.volumes import NdConvolution, Pooling3D
from pycaffe_lite.layer.parts.resampler import ResamplingLayer
from pycaffe_lite.layer.stock.pooling import Pooling

BY_PROGRAM = (
    ContinuationIndicator,
    Correlation,
    DenseBlock,
    Grid,
    Insanity,
    LabelSpecificAdd,
    MarginInnerProduct,
    Mean,
    OverChannels,
    RegionSampling,
    ResamplingLayer,
    RowLayer,
    ScalingStandardizer,
    Warp,
)
for _cls in BY_PROGRAM:
    exports(_cls)(programs.by_program)


@exports(Mirroring)
def _mirrored(onnx: Builder, layer: Mirroring, x: Wires, shapes: Shapes) -> Wire:
    count = len(layer.axes)
    ends = [-1] * count, [-END] * count
    return onnx("Slice", x[0], *ends, layer.axes, [-1] * count) if count else onnx("Identity", x[0])


@exports(Convert)
def _convert(onnx: Builder, layer: Convert, x: Wires, shapes: Shapes) -> Wires:
    """With its flags."""
    y = movement.permute(onnx, layer.permutation, x, shapes)
    later = onnx("Min", onnx.counting(x[0].sizes(len(shapes[0]) - 1)), 1).cast(FLOAT)
    return [y, onnx("Expand", later.reshape(-1, 1), y.sizes(0, 2))]


@exports(MaskPooling)
def _masked(onnx: Builder, layer: MaskPooling, x: Wires, shapes: Shapes) -> Wire:
    return x[0] * (x[1] if shapes[0][2:] == shapes[1][2:] else x[1].reshape(0, 1, x[0].sizes(2)))


@exports(FeatureNormalize)
def _normalized(onnx: Builder, layer: FeatureNormalize, x: Wires, shapes: Shapes) -> Wires:
    norm = onnx("ReduceL1" if layer.is_l1 else "ReduceSumSquare", x[0], axes=[1]) + layer.eps
    norm = norm if layer.is_l1 else onnx("Sqrt", norm)
    rank = len(shapes[0])
    results = zip([x[0] / norm, norm], layer.resolved_for(shapes)[1], strict=True)
    return [y.reshape(*[0] * rank, *shape[rank:]) for y, shape in results][: layer.top_count]


@exports(NdConvolution)
def _nd_convolution(onnx: Builder, layer: NdConvolution, x: Wires, shapes: Shapes) -> Wire:
    (y,) = windows.convolution(onnx, layer.convolution(), x, shapes)
    ones = [axis for axis, size in enumerate(layer.whole_shape) if size == 1 and axis > 1]
    return onnx("Squeeze", y, ones) if ones else y


@exports(Pooling3D)
def _pooling_3d(onnx: Builder, layer: Pooling3D, x: Wires, shapes: Shapes) -> Wire | Wires:
    results = EXPORTERS[Pooling](onnx, layer, x, shapes)
    window = layer.window
    if not (window and layer.keeps_last_window):
        return results
    assert window.kernel and not isinstance(results, Wire)
    spare = 2 * np.array(window.pad) - window.kernel + window.stride - 1
    missing = (x[0].sizes(2) + spare) / window.stride + 1 - results[0].sizes(2)
    return onnx("Pad", results[0], onnx.join(*[0] * 7, missing))


@exports(Lstm)
def _lstm(onnx: Builder, layer: Lstm, x: Wires, shapes: Shapes) -> Wires:
    size = x[0].sizes(0, 2)
    flags = x[1].reshape(size) if x[1:] else onnx("Expand", 1.0, size)
    flags.axes = x[0].axes and x[0].axes[:2]
    return recurrent.recurrent(onnx, layer, [x[0], flags], shapes)


@exports(CTCGreedyDecoder)
def _decoded(onnx: Builder, layer: CTCGreedyDecoder, x: Wires, shapes: Shapes) -> Wire:
    if x[1:]:
        raise UnsupportedError(
            "with labels it is a measure of accuracy, and those are not exported"
        )
    best = onnx("Transpose", onnx("ArgMax", x[0].reshape(0, 0, -1), axis=2, keepdims=0)).cast(FLOAT)
    is_kept = onnx.formula(lambda best, blank: best != blank, best, layer.blank)[0]
    if layer.layer_param.ctc_decoder_param.ctc_merge_repeated:
        before = onnx("Pad", best.cut(1, 0, -1), [0, 1, 0, 0], -1.0)
        is_kept = is_kept * onnx.formula(lambda best, before: best != before, best, before)[0]
    # What is not kept goes to a first column, which is then cut off.
    places = (onnx("CumSum", is_kept, 1) * is_kept).cast(INT)
    blank = onnx("Expand", -1.0, best.sizes() + np.array([0, 1]))
    return onnx("ScatterElements", blank, places, best, axis=1).cut(1, 1).reshape(0, 0, 1, 1)
