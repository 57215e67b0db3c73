import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import blas, im2col
from tests import references


@pytest.mark.parametrize("trans_a", [False, True])
@pytest.mark.parametrize("trans_b", [False, True])
def test_gemm(on_cpu, trans_a, trans_b):
    a, b, c = on_cpu.gaussian(3, 7), on_cpu.gaussian(7, 5), on_cpu.gaussian(3, 5)
    expected = 2 * a.astype(float) @ b - c
    blas.gemm(
        a.T if trans_a else a,
        b.T if trans_b else b,
        c,
        trans_a=trans_a,
        trans_b=trans_b,
        alpha=2,
        beta=-1,
    )
    on_cpu.assert_close(c, expected)


@pytest.mark.parametrize("shape", [(9,), (7, 6), (40, 50), (5, 4, 6)])
@pytest.mark.parametrize("window", [(0, 1, 1), (2, 2, 1), (1, 3, 2)])
def test_im2col_and_its_adjoint(on_cpu, shape, window):
    x, kernel = on_cpu.gaussian(13, *shape), (3, 2, 2)[: len(shape)]
    expected = references.columns(x, kernel, *window)
    forms = [(im2col.im2col_nd, im2col.col2im_nd)] + [(im2col.im2col, im2col.col2im)] * (
        len(shape) == 2
    )
    for there, back in forms:
        columns = there(x, kernel, *window)
        np.testing.assert_array_equal(columns, expected.reshape(-1, *expected.shape[2:]))
        weights, places = (
            on_cpu.gaussian(*columns.shape),
            references.columns(np.arange(1, x.size + 1).reshape(x.shape), kernel, *window),
        )
        sums = np.bincount(places.ravel(), weights.ravel(), x.size + 1)[1:].reshape(x.shape)
        on_cpu.assert_close(
            back(weights, x.shape, kernel, *window, out=np.full_like(x, np.nan)), sums
        )


ONES = np.ones((2, 3, 3), np.float32)


@pytest.mark.parametrize(
    "call",
    [
        lambda: blas.gemm(ONES[0], ONES[:, 0]),
        lambda: blas.gemm(ONES[0], ONES[0].astype(float)),
        lambda: blas.gemm(ONES[0], ONES[1], ONES[0]),
        lambda: im2col.im2col(ONES, 4),
        lambda: im2col.im2col(ONES, 2, stride=0),
        lambda: im2col.im2col(ONES[0], 2),
        lambda: im2col.im2col(ONES, 2, out=ONES.copy()),
        lambda: im2col.col2im(ONES, (2, 9, 9), 2),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(caffe.CaffeError):
        call()
