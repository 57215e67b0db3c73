from cython cimport floating


# c = alpha * op(a) @ op(b) + beta * c, with op(a) m x k and op(b) k x n.
# Matrices are row-major; lda, ldb and ldc count the elements from one row to the next.
cdef void gemm(
    bint trans_a, bint trans_b, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, floating alpha,
    const floating* a, Py_ssize_t lda, const floating* b, Py_ssize_t ldb,
    floating beta, floating* c, Py_ssize_t ldc,
) noexcept nogil
