"""Row-major GEMM on SciPy's BLAS, for float32 and float64."""

from cython cimport floating
from libc.limits cimport INT_MAX
from scipy.linalg.cython_blas cimport dgemm, sgemm

import numpy as np

from pycaffe_lite.backend.cpu.arguments import check_arrays
from pycaffe_lite.errors import InvalidInputError

__all__ = ["gemm"]


cdef void gemm(
    bint trans_a, bint trans_b, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, floating alpha,
    const floating* a, Py_ssize_t lda, const floating* b, Py_ssize_t ldb,
    floating beta, floating* c, Py_ssize_t ldc,
) noexcept nogil:
    cdef Py_ssize_t half
    if m <= 0 or n <= 0:
        return
    # BLAS counts in C ints, so larger problems are halved. A single row needs no pitch.
    if m > INT_MAX or (m > 1 and (ldc > INT_MAX or (lda > INT_MAX and not trans_a))):
        half = m // 2
        gemm(trans_a, trans_b, half, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
        a += half if trans_a else half * lda
        gemm(trans_a, trans_b, m - half, n, k, alpha, a, lda, b, ldb, beta, c + half * ldc, ldc)
    elif n > INT_MAX or (n > 1 and ldb > INT_MAX and trans_b):
        half = n // 2
        gemm(trans_a, trans_b, m, half, k, alpha, a, lda, b, ldb, beta, c, ldc)
        b += half * ldb if trans_b else half
        gemm(trans_a, trans_b, m, n - half, k, alpha, a, lda, b, ldb, beta, c + half, ldc)
    elif k > INT_MAX or (
        k > 1 and ((lda > INT_MAX and trans_a) or (ldb > INT_MAX and not trans_b))
    ):
        half = k // 2
        gemm(trans_a, trans_b, m, n, half, alpha, a, lda, b, ldb, beta, c, ldc)
        a += half * lda if trans_a else half
        b += half if trans_b else half * ldb
        gemm(trans_a, trans_b, m, n, k - half, alpha, a, lda, b, ldb, <floating>1, c, ldc)
    else:
        column_major(
            c'T' if trans_b else c'N', c'T' if trans_a else c'N', n, m, k, alpha,
            b, pitch(ldb, k if trans_b else n), a, pitch(lda, m if trans_a else k),
            beta, c, pitch(ldc, n),
        )


cdef inline int pitch(Py_ssize_t given, Py_ssize_t row_length) noexcept nogil:
    return max(1, given if row_length <= given <= INT_MAX else row_length)


cdef inline void column_major(
    char trans_a, char trans_b, int m, int n, int k, floating alpha,
    const floating* a, int lda, const floating* b, int ldb, floating beta, floating* c, int ldc,
) noexcept nogil:
    if floating is float:
        sgemm(&trans_a, &trans_b, &m, &n, &k, &alpha, <float*>a, &lda, <float*>b, &ldb,
              &beta, c, &ldc)
    else:
        dgemm(&trans_a, &trans_b, &m, &n, &k, &alpha, <double*>a, &lda, <double*>b, &ldb,
              &beta, c, &ldc)


def _multiply(
    const floating[:, ::1] a, const floating[:, ::1] b, floating[:, ::1] c,
    bint trans_a, bint trans_b, double alpha, double beta,
):
    with nogil:
        gemm(
            trans_a, trans_b, c.shape[0], c.shape[1], a.shape[0 if trans_a else 1], <floating>alpha,
            &a[0, 0], a.shape[1], &b[0, 0], b.shape[1], <floating>beta, &c[0, 0], c.shape[1],
        )


def _checked_gemm(a, b, out=None, *, trans_a=False, trans_b=False, alpha=1.0, beta=0.0):
    """Return ``alpha * op(a) @ op(b) + beta * out``, written to `out` if that is given."""
    a, b = np.asarray(a, order="C"), np.asarray(b, order="C")
    if a.ndim != 2 or b.ndim != 2:
        raise InvalidInputError(f"gemm takes matrices, not shapes {a.shape} and {b.shape}")
    m, k = a.T.shape if trans_a else a.shape
    depth, n = b.T.shape if trans_b else b.shape
    if k != depth:
        raise InvalidInputError(f"gemm cannot multiply {(m, k)} by {(depth, n)}")
    out = check_arrays("gemm", [a, b], out, (m, n))
    _multiply(a, b, out, trans_a, trans_b, alpha, beta)
    return out


# A module cannot `def` a name that it also exports to C.
_checked_gemm.__name__ = "gemm"
globals()["gemm"] = _checked_gemm
