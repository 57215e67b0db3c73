"""cuBLAS in NumPy, with its column-major layout and its checks on leading dimensions."""

import ctypes
import functools
import types

import numpy as np

from tests.emulator import memory
from tests.emulator.exports import Library, exported, insist, put

INVALID_VALUE, TF32_MATH = 7, 3


class Cublas(Library):
    unknown_error = 14

    def __init__(self, driver):
        super().__init__()
        self._driver, self._handles = driver, []
        for letter, dtype in ("S", np.dtype("f4")), ("D", np.dtype("f8")):
            for suffix, parameters, method in [
                ("_v2", "piiiiippipippi", self._gemm),
                ("StridedBatched", "piiiiippiqpiqppiqi", self._batched),
            ]:
                prototype = exported(parameters)(lambda: None).prototype
                self.export(
                    f"cublas{letter}gemm{suffix}", prototype, functools.partial(method, dtype)
                )

    @exported("p")
    def cublasCreate_v2(self, handle):
        self._handles.append(types.SimpleNamespace(stream=0, math=0))
        put(handle, len(self._handles))

    @exported("pp")
    def cublasGetVersion_v2(self, handle, version):
        put(version, 0, ctypes.c_int)

    @exported("i", result="p")
    def cublasGetStatusString(self, status):
        return ctypes.addressof(self.last_complaint)

    @exported("pp")
    def cublasSetStream_v2(self, handle, stream):
        self._handles[handle - 1].stream = stream

    @exported("ppz")
    def cublasSetWorkspace_v2(self, handle, address, nbytes):
        insist(
            self._handles[handle - 1].stream, INVALID_VALUE, "setting the stream would undo this"
        )
        self._driver.find(address, nbytes)

    @exported("pi")
    def cublasSetMathMode(self, handle, mode):
        self._handles[handle - 1].math = mode

    def _gemm(self, dtype, *arguments):
        *head, a, lda, b, ldb, beta, c, ldc = arguments
        self._batched(dtype, *head, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1)

    def _batched(self, dtype, handle, trans_a, trans_b, m, n, k, alpha, *arguments):
        a, b, beta, c, batch = (
            arguments[:3],
            arguments[3:6],
            arguments[6],
            arguments[7:10],
            arguments[10],
        )
        insist(min(m, n, k, batch) > 0 and {trans_a, trans_b} <= {0, 1}, INVALID_VALUE, "bad sizes")
        insist(batch == 1 or c[2] >= c[1] * (n - 1) + m, INVALID_VALUE, "the results overlap")
        alpha, beta = (memory.view(at, dtype, (), ()).item() for at in (alpha, beta))
        state, allocations, layouts = self._handles[handle - 1], [], []
        for (at, lead, stride), shape, turned in (
            (a, (m, k), trans_a),
            (b, (k, n), trans_b),
            (c, (m, n), 0),
        ):
            insist(lead >= shape[turned], INVALID_VALUE, "a leading dimension is too small")
            layout = dtype, (batch, *shape), (stride, lead, 1) if turned else (stride, 1, lead)
            allocations.append(self._driver.find(at, memory.extent(*layout)))
            layouts.append((at, *layout))

        def run():
            a, b, c = (memory.view(*layout) for layout in layouts)
            a, b = map(memory.as_tf32 if state.math == TF32_MATH else np.array, (a, b))
            with np.errstate(all="ignore"):
                c[...] = alpha * (a @ b) + (beta * c if beta else 0)

        self._driver.counts["gemm"] += 1
        self._driver.enqueue(state.stream, allocations, run)
