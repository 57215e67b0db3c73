"""Launches that are large enough for strips, teams and kernels of their own, against the CPU's."""

import dataclasses

import numpy as np
import pytest

from pycaffe_lite.backend import mode
from pycaffe_lite.backend.cpu.backend import CPU
from pycaffe_lite.backend.cuda import windows
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.epilogue import Epilogue
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.ir.windows import Windows, pooling_grid
from tests.helpers import assert_close, tolerance_of


def results_of(op, backend):
    """On copies of its tensors."""
    copies = {
        field.name: Tensor.holding(value.to_numpy(), value.dtype)
        for field in dataclasses.fields(op)
        if isinstance(value := getattr(op, field.name), Tensor)
    }
    program = Program()
    program.add(dataclasses.replace(op, **copies))
    program.run(backend)
    return [tensor.to_numpy() for tensor in program.ops[0].writes() if tensor]


def compare(op):
    """Twice, since threads then come in another order. Returns the CPU's results."""
    expected = results_of(op, CPU)
    first, second = (results_of(op, mode.active.backend) for _ in range(2))
    for got, again, wanted in zip(first, second, expected, strict=True):
        np.testing.assert_array_equal(got, again)
        is_finite = np.isfinite(wanted)
        np.testing.assert_array_equal(got[~is_finite], wanted[~is_finite])
        tolerance = tolerance_of(got.dtype) if got.dtype.kind == "f" else 0
        assert_close(got[is_finite], wanted[is_finite], tolerance)
    return expected


@pytest.fixture
def tensor(on_gpu, monkeypatch):
    monkeypatch.setattr(windows, "MIN_SPECIALIZED", 1)

    def make(*shape, values=None):
        return Tensor.holding(on_gpu.gaussian(*shape) if values is None else values, on_gpu.dtype)

    return make


@pytest.mark.parametrize(
    ("geometry", "multiplier"),
    [
        (Windows((45, 70), (3, 3), (1, 1), (1, 1), (1, 1)), 1),
        (Windows((22, 13), (3, 5), (0, 2), (2, 3), (1, 1)), 2),
        (Windows((13, 14), (3, 2), (3, 0), (2, 1), (3, 2)), 1),
        (Windows((37, 9), (3, 3), (2, 2), (1, 1), (2, 2)), 1),
        (Windows((6, 7), (6, 7), (0, 0), (1, 1), (1, 1)), 1),
        (Windows((41, 37), (18, 8), (1, 3), (9, 4), (1, 1)), 1),
    ],
)
def test_depthwise_convolution(tensor, geometry, multiplier):
    image = tensor(3, 2, *geometry.image)
    weights = tensor(2 * multiplier, 1, *geometry.kernel)
    output = tensor(3, 2 * multiplier, *geometry.grid)
    image.to_numpy()[1, 0, -1, 5] = np.nan
    for direction in ops.Direction:
        output.to_numpy()[1, 0, -1, 0] = np.nan if direction is ops.Direction.BACKWARD_DATA else 1
        compare(ops.Convolve(direction, image, weights, output, geometry, 2, is_exact=True))


@pytest.mark.parametrize("has_slope_for_each", [True, False])
def test_the_epilogue_of_a_depthwise_convolution(on_gpu, tensor, has_slope_for_each):
    geometry = Windows((11, 9), (3, 3), (1, 1), (1, 1), (1, 1))
    image, weights, output = tensor(2, 3, 11, 9), tensor(6, 1, 3, 3), tensor(2, 6, 11, 9)
    image.to_numpy()[0, 0, 4, 4] = np.nan
    op = ops.Convolve(ops.Direction.FORWARD, image, weights, output, geometry, 3, is_exact=True)
    scale, bias, slopes = (tensor(6) for _ in range(3))
    residual = tensor(*output.shape)
    by_filter = [each.to_numpy()[:, None, None] for each in (scale, bias, slopes)]
    y = results_of(op, CPU)[0] * by_filter[0] + by_filter[1] + residual.to_numpy()
    y = np.where(y > 0, y, y * (by_filter[2] if has_slope_for_each else 0.25)).clip(-0.5, 2)
    epilogue = Epilogue(scale, bias, residual, slopes if has_slope_for_each else 0.25, -0.5, 2)
    (got,) = results_of(dataclasses.replace(op, epilogue=epilogue), mode.active.backend)
    np.testing.assert_allclose(got, y, atol=tolerance_of(on_gpu.dtype))


@pytest.mark.parametrize(
    "geometry",
    [
        Windows((9, 14), (3, 4), (1, 0), (2, 1), (1, 2)),
        Windows((4, 7, 6, 5), (2, 3, 2, 3), (1, 1, 0, 1), (1, 2, 3, 1), (2, 1, 1, 1)),
        Windows((3, 4), (2, 2), (2**31 - 1, 0), (2**31 - 1, 1), (1, 1)),
    ],
)
def test_columns(tensor, geometry):
    image, columns = tensor(3, *geometry.image), tensor(3, geometry.taps, *geometry.grid)
    for to_image in False, True:
        compare(ops.Columns(image, columns, geometry, to_image))


@pytest.mark.parametrize("method", ["max", "average"])
@pytest.mark.parametrize(
    ("image", "kernel", "pad", "stride"),
    [
        ((14, 15), (3, 3), (0, 1), (2, 2)),
        ((9, 10), (7, 5), (3, 2), (1, 1)),
        ((140, 131), (140, 131), (0, 0), (1, 1)),
        ((50, 45), (20, 19), (3, 0), (15, 19)),
    ],
)
def test_pooling(tensor, method, image, kernel, pad, stride):
    """Whole numbers give many equal maxima, of which the first must win."""
    grid = pooling_grid(Windows(image, kernel, pad, stride, (1, 1)), rounds_up=True)
    x = tensor(values=np.random.default_rng(0).integers(-3, 3, (3, *image)))
    x.to_numpy()[0, 5, 5] = np.nan
    winners = Tensor.holding(np.zeros((3, *grid)), np.dtype("i4")) if method == "max" else None
    op = ops.Pool(method, x, tensor(3, *grid), kernel, stride, pad, winners)
    found = compare(op)
    if winners:
        winners.to_numpy()[...] = found[1]
        compare(dataclasses.replace(op, winners=None))
    compare(dataclasses.replace(op, to_image=True))


@pytest.mark.parametrize("action", ["take", "add", "put"])
@pytest.mark.parametrize(
    ("table", "indices"),
    [((3, 700, 1), (3, 2500)), ((2, 5, 3), (5000,)), ((2, 40, 33), (17,)), ((1, 1, 1), (9000,))],
)
def test_rows(tensor, action, table, indices):
    batch, height, width = table
    chosen = tensor(values=np.random.default_rng(0).integers(-1, height + 1, indices))
    compare(ops.Gather(tensor(*table), chosen, tensor(batch, indices[-1], width), action))


@pytest.mark.parametrize("takes_maximum", [True, False])
@pytest.mark.parametrize(("size", "bins"), [((9, 11), (3, 2)), ((70, 6), (1, 2))])
def test_boxes(tensor, takes_maximum, size, bins):
    random, regions, outputs = np.random.default_rng(0), 20, 67
    rows, columns = (
        tensor(values=np.sort(random.integers(-1, length + 2, (2, regions, count)), axis=0))
        for length, count in zip(size, bins, strict=True)
    )
    image = tensor(2, outputs if takes_maximum else outputs * bins[0] * bins[1], *size)
    pooled = tensor(regions, outputs, *bins)
    winners = Tensor.holding(np.zeros(pooled.shape), np.dtype("i4")) if takes_maximum else None
    samples = tensor(values=random.integers(2, size=regions))
    op = ops.BoxPool(image, samples, rows, columns, pooled, winners)
    found = compare(op)
    if winners:
        winners.to_numpy()[...] = found[1]
    pooled.to_numpy()[:6, 0] = np.reshape([np.inf, -np.inf, np.nan] * 2, (6, 1, 1))
    compare(dataclasses.replace(op, to_image=True))


def test_a_small_gradient_of_a_box_is_not_lost_beside_a_large_one(tensor):
    gradients = np.array([1e30, 1e-30, 3e-30, 1e-42], np.float32)
    rows = tensor(values=np.reshape([0] * 4 + [1] * 4, (2, 4, 1)))
    columns = tensor(values=np.reshape([0, 1, 1, 2, 1, 2, 2, 3], (2, 4, 1)))
    pooled = tensor(values=gradients.reshape(4, 1, 1, 1))
    op = ops.BoxPool(tensor(1, 1, 1, 3), tensor(values=[0] * 4), rows, columns, pooled, None, True)
    (got,) = results_of(op, mode.active.backend)
    np.testing.assert_allclose(got.ravel(), [1e30, 4e-30, gradients[3]], rtol=1e-6)
