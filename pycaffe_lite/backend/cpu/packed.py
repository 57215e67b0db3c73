"""Plans the channels-last float32 kernels of pyx/simd/packed."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, prod

from pycaffe_lite.backend import ops
from pycaffe_lite.backend.base import Step
from pycaffe_lite.backend.cpu import packed_costs as costs
from pycaffe_lite.backend.cpu._tuned import PackedStep, PackingStep
from pycaffe_lite.backend.cpu.machine import (
    Choices,
    address_of,
    ceil_div,
    even_block,
    get_num_threads,
)
from pycaffe_lite.backend.cpu.packed_costs import Problem
from pycaffe_lite.backend.memory import Array, host_zeros
from pycaffe_lite.backend.ops import Windows
from pycaffe_lite.backend.tensor import Shape, Tensor

KINDS = "weighted", "max", "average", "lrn", "strips"
PINNED_POINTS = {"direct": 0, "winograd4": 4, "winograd6": 6}
VALUES_PER_TASK = 40_000

Plan = dict[str, object]


def _pitch(tensor: Tensor | None) -> int:
    """From one pixel to the next."""
    if tensor is None:
        return 0
    axes = [
        (tensor.shape[0], tensor.strides[0]),
        *zip(tensor.shape[2:], tensor.strides[2:], strict=True),
    ]
    return next((stride for size, stride in reversed(axes) if size > 1), tensor.shape[1])


def plain_plan(
    windows: Windows, grid: Shape, images: int, groups: int, channels: int, filters: int
) -> Plan:
    ones, zeros = (1,) * (3 - len(grid)), (0,) * (3 - len(grid))
    return {
        "images": images,
        "groups": groups,
        "channels": channels,
        "filters": filters,
        "input": ones + windows.image,
        "output": ones + grid,
        "kernel": ones + windows.kernel,
        "stride": ones + windows.stride,
        "pad": zeros + windows.pad,
        "dilation": ones + windows.dilation,
        "input_pitch": groups * channels,
        "output_pitch": groups * filters,
        "residual_pitch": 0,
        "points": 0,
        "image_block": images,
        "row_block": 1,
        "panel_block": 1,
        "depth_block": 1,
        "parts": 1,
        "is_pointwise": windows.is_pointwise,
        "shares_transform": False,
        "transposed": False,
        "kind": 0,
        "low": -inf,
        "high": inf,
        "lrn": (0, 0, 0),
    }


def problem_of(
    windows: Windows, image: Tensor, output: Tensor, groups: int, choices: Choices
) -> Problem:
    lanes, sizes = choices.variant.lanes, (image.shape[1] // groups, output.shape[1] // groups)
    panel = lanes * choices.variant.tile_vectors
    return Problem(windows, image.shape[0], groups, *sizes, lanes, panel, get_num_threads())


def best_points(
    problem: Problem,
    options: list[int],
    choices: Choices,
    cycles: Callable[[Problem, int], float] = costs.cycles,
) -> int:
    if PINNED_POINTS.get(choices.algorithm) in options:
        return PINNED_POINTS[choices.algorithm]
    return min(options, key=lambda points: cycles(problem, points))


def bind(op: ops.ChannelsLast, choices: Choices) -> Step:
    if isinstance(op, ops.PackedConvolve):
        filters = op.filters
        is_depthwise = filters.groups == op.image.shape[1] == op.output.shape[1] > 1
        plan, weights = (_depthwise if is_depthwise else _convolution)(op, choices)
        plan |= {"low": filters.low, "high": filters.high, "residual_pitch": _pitch(op.residual)}
        kernel = "neighbours" if is_depthwise else "packed"
        arrays = [weights, *map(address_of, (filters.bias, filters.slopes, op.residual))]
    else:
        kernel, arrays = "neighbours", [None] * 4
        if isinstance(op, ops.PackedPool):
            plan = _neighbours(op, op.windows, op.method)
        else:
            assert isinstance(op, ops.PackedLrn)
            windows = Windows((prod(op.image.shape[2:]),), (op.size,), (0,), (1,), (1,))
            plan = _neighbours(op, windows, "lrn") | {"lrn": op.settings}
    plan |= {"input_pitch": _pitch(op.image), "output_pitch": _pitch(op.output)}
    return PackedStep(
        choices.variant, kernel, plan, address_of(op.image), *arrays, address_of(op.output)
    )


def _neighbours(op: ops.ChannelsLast, windows: Windows, kind: str) -> Plan:
    images, channels = op.image.shape[:2]
    grid = windows.image if kind == "lrn" else op.output.shape[2:]
    per_channel = min(windows.taps, prod(windows.image)) + (4 if kind != "lrn" else 20)
    block = channels
    if kind != "lrn" and images * prod(grid) < 4 * get_num_threads():
        block = even_block(channels, VALUES_PER_TASK // per_channel, 64)
    rows = ceil_div(VALUES_PER_TASK, per_channel * block)
    return plain_plan(windows, grid, images, 1, channels, channels) | {
        "kind": KINDS.index(kind),
        "row_block": rows,
        "depth_block": block,
    }


def _depthwise(op: ops.PackedConvolve, choices: Choices) -> tuple[Plan, Array]:
    filters = op.filters
    if choices not in filters.packed:
        filters.weights.memory.read(None)
        filters.packed[choices] = Tensor.holding(
            filters.weights.grouped(1).T.host_view(), op.image.dtype
        )
    windows, plan = op.windows, _neighbours(op, op.windows, "weighted")
    width, stride, dilation = windows.kernel[-1], windows.stride[-1], windows.dilation[-1]
    if len(windows.kernel) <= 2 and width in (3, 5) and stride <= 2 and dilation == 1:
        per_row = windows.grid[-1] * windows.taps * op.image.shape[1]
        plan |= {"kind": KINDS.index("strips"), "row_block": ceil_div(VALUES_PER_TASK, per_row)}
    return plan, address_of(filters.packed[choices])


def _convolution(op: ops.PackedConvolve, choices: Choices) -> tuple[Plan, Array]:
    filters, windows = op.filters, op.windows
    problem = problem_of(windows, op.image, op.output, filters.groups, choices)
    plan = plain_plan(windows, windows.grid, *problem[1:5])
    if choices not in filters.packed:
        points = best_points(problem, [0, *costs.winograd_options(windows)], choices)
        packed = host_zeros(problem.packed_floats(points), op.image.dtype)
        filters.weights.memory.read(None)
        PackingStep(
            choices.variant, plan | {"points": points}, address_of(filters.weights), packed
        )()
        filters.packed[choices] = points, packed
    points, packed = filters.packed[choices]
    blocks = costs.winograd_blocks(problem, points) if points else costs.direct_blocks(problem)
    return {**plan, **blocks, "points": points}, packed
