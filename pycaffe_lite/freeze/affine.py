"""The operations of an Affine step, in either layout."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from math import inf, prod
from typing import Any

import numpy as np

from pycaffe_lite.backend import formula, ops
from pycaffe_lite.backend.memory import Array, DType
from pycaffe_lite.backend.ops import Direction, Windows
from pycaffe_lite.backend.program import Program
from pycaffe_lite.backend.tensor import Tensor
from pycaffe_lite.freeze.steps import Activation, Affine
from pycaffe_lite.layer.stock.activations import leaky
from pycaffe_lite.layer.stock.convolution import Convolution
from pycaffe_lite.layer.stock.inner_product import InnerProduct

MOST_TAPS = 4096
MOST_PHASES = 64

_STAGES: dict[str, Callable[[formula.Value, formula.Value], formula.Value]] = {
    "scale": lambda x, scale: x * scale,
    "shift": lambda x, shift: x + shift,
    "residual": lambda x, other: x + other,
    "slopes": leaky,
    "low": formula.maximum,
    "high": formula.minimum,
}


@functools.cache
def _chain(stages: tuple[str, ...]) -> formula.Function:
    def apply(x: formula.Value, *operands: formula.Value) -> formula.Value:
        for stage, operand in zip(stages, operands, strict=True):
            x = _STAGES[stage](x, operand)
        return x

    return apply


def _once(step: Affine, name: str, make: Callable[[], Any]) -> Any:
    if name not in step.prepared:
        with np.errstate(over="ignore"):
            step.prepared[name] = make()
    return step.prepared[name]


def describe_finish(
    program: Program,
    step: Affine,
    x: Tensor,
    y: Tensor,
    residual: Tensor | None,
    shifts: bool = True,
) -> None:
    """All that follows the linear layer, as one pass."""
    slopes, low, high = step.activation or Activation()

    def operand(name: str, values: Array) -> Tensor | float:
        if len(values) == 1:
            return float(values[0])
        tensor: Tensor = _once(step, name, lambda: Tensor.holding(values, y.dtype))
        return tensor.reshape(len(values), *[1] * (len(y.shape) - 2))

    stages = {
        "scale": operand("scale", step.scale) if (step.scale != 1).any() else None,
        "shift": operand("shift", step.shift) if shifts and step.shift.any() else None,
        "residual": residual,
        "slopes": None if slopes is None else operand("slopes", slopes),
        "low": low if low > -inf else None,
        "high": high if high < inf else None,
    }
    present = {name: each for name, each in stages.items() if each is not None}
    if present or x != y:
        program.map(y, _chain(tuple(present)), x, *present.values())


def describe_planar(
    program: Program,
    step: Affine,
    layer: Convolution | InnerProduct,
    x: Tensor,
    y: Tensor,
    residual: Tensor | None,
    adds_bias_itself: bool,
) -> None:
    """Where a kernel does not add the bias itself, the bias joins the pass that follows."""
    weights, bias = layer.weights[0].data, None
    if adds_bias_itself:
        bias = _once(
            step, "bias", lambda: Tensor.holding(np.resize(step.shift, y.shape[1]), y.dtype)
        )
    if isinstance(layer, InnerProduct):
        program.matmul(y, x.grouped(1), weights if layer.is_transposed else weights.T, bias)
    else:
        direction = Direction.TO_IMAGE if layer.is_transposed else Direction.TO_OUTPUT
        program.add(layer.convolve_op(direction, x, weights, y, bias))
    describe_finish(program, step, y, y, residual, shifts=not adds_bias_itself)


def has_packed_form(layer: Convolution, channels: int, outputs: int) -> bool:
    windows = layer.windows
    if not 1 <= len(windows.kernel) <= 3 or windows.taps > MOST_TAPS:
        return False
    is_narrow = layer.groups > 1 and min(channels, outputs) < 4 * layer.groups
    if layer.is_transposed:
        return (
            layer.groups == 1
            and prod(windows.dilation) == 1
            and prod(windows.stride) <= MOST_PHASES
        )
    return not is_narrow or layer.groups == channels == outputs


def _filters(
    step: Affine, weights: Tensor, groups: int, dtype: DType, activates: bool
) -> ops.Filters:
    slopes, low, high = (step.activation if activates else None) or Activation()
    bias, slope = (
        None if v is None else Tensor.holding(np.resize(v, weights.shape[0]), dtype)
        for v in (step.shift, slopes)
    )
    assert bias
    return ops.Filters(weights, groups, bias, slope, low, high)


def describe_packed(
    program: Program,
    step: Affine,
    layer: Convolution,
    x: Tensor,
    y: Tensor,
    residual: Tensor | None,
) -> None:
    if layer.is_transposed:
        _describe_transposed(program, step, layer, x, y, residual)
        return
    filters = _once(
        step, "filters", lambda: _filters(step, layer.weights[0].data, layer.groups, y.dtype, True)
    )
    program.add(ops.PackedConvolve(x, y, layer.windows, filters, residual))


def _phase_weights(layer: Convolution) -> Tensor:
    """From (channels, outputs, *kernel) to (phases * outputs, channels, *reversed taps)."""
    weights, (_, kernel, _, stride, _) = layer.blobs[0].const_data, layer.windows
    weights, axes = weights.reshape(layer.weights[0].data.shape), range(len(kernel))
    weights = np.pad(
        weights, [(0, 0), (0, 0), *((0, -k % s) for k, s in zip(kernel, stride, strict=True))]
    )
    taps = [size // s for size, s in zip(weights.shape[2:], stride, strict=True)]
    split = weights.reshape(*weights.shape[:2], *itertools.chain(*zip(taps, stride, strict=True)))
    split = np.flip(split, tuple(2 + 2 * axis for axis in axes))
    ordered = split.transpose(
        *(3 + 2 * axis for axis in axes), 1, 0, *(2 + 2 * axis for axis in axes)
    )
    return Tensor.holding(ordered, weights.dtype).reshape(
        prod(stride) * weights.shape[1], len(weights), *taps
    )


def _describe_transposed(
    program: Program,
    step: Affine,
    layer: Convolution,
    x: Tensor,
    y: Tensor,
    residual: Tensor | None,
) -> None:
    """Output q * stride + r - pad is phase r of an ordinary convolution at q.

    All phases are computed as its channels, and then interleaved, so nothing is scattered.
    """
    filters = _once(
        step, "filters", lambda: _filters(step, _phase_weights(layer), 1, y.dtype, residual is None)
    )
    _, _, pad, stride, ones = layer.windows
    taps, outputs = filters.weights.shape[2:], y.shape[1]
    skipped = [
        p // s for p, s in zip(pad, stride, strict=True)
    ]  # these q fall wholly in the padding
    windows = Windows(
        x.shape[2:], taps, tuple(t - 1 - n for t, n in zip(taps, skipped, strict=True)), ones, ones
    )
    phases = y
    if prod(stride) > 1:
        phases = Tensor.channels_last(
            (x.shape[0], filters.weights.shape[0], *windows.grid), y.dtype
        )
    program.add(ops.PackedConvolve(x, phases, windows, filters))
    for number, phase in enumerate(
        itertools.product(*map(range, stride)) if phases is not y else ()
    ):
        firsts = [(r - p) % s for r, p, s in zip(phase, pad, stride, strict=True)]
        target = y[
            (
                slice(None),
                slice(None),
                *(slice(f, None, s) for f, s in zip(firsts, stride, strict=True)),
            )
        ]
        starts = [(f + p) // s - n for f, p, s, n in zip(firsts, pad, stride, skipped, strict=True)]
        region = (
            slice(start, start + n) for start, n in zip(starts, target.shape[2:], strict=True)
        )
        program.copy(
            target, phases[(slice(None), slice(number * outputs, (number + 1) * outputs), *region)]
        )
    if residual is not None:
        describe_finish(program, step, y, y, residual, shifts=False)
