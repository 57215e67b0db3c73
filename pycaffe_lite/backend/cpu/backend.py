"""The CPU as a backend."""

from __future__ import annotations

from contextlib import AbstractContextManager

from pycaffe_lite.backend.base import Backend, Call, Prepared
from pycaffe_lite.backend.cpu import blas_threads, normalization
from pycaffe_lite.backend.cpu._kernels import Isa, supported_isas
from pycaffe_lite.backend.cpu._plan import Plan
from pycaffe_lite.backend.cpu.inference.prepared import CpuPrepared
from pycaffe_lite.backend.cpu.machine import machine_for
from pycaffe_lite.backend.cpu.operations import calls_for
from pycaffe_lite.ir import fusion, ops
from pycaffe_lite.ir.memory import DType
from pycaffe_lite.ir.options import Options
from pycaffe_lite.ir.steps import Segment


class CpuBackend(Backend):
    device = None
    detects = True

    def __init__(self, isa: Isa) -> None:
        self.isa = isa

    def whole_pass(self) -> AbstractContextManager[object]:
        return blas_threads.whole_pass

    def rewritten(self, operations: list[ops.Op], options: Options) -> list[ops.Op]:
        return fusion.attach_activations(operations)

    def bind(self, operations: list[ops.Op], options: Options, is_whole_pass: bool) -> Call:
        machine = machine_for(self.isa, options)
        plan = Plan([call for op in operations for call in calls_for(op, machine)], options.threads)
        return blas_threads.single_threaded(plan) if plan.uses_blas else plan

    def offers(self, op: ops.Normalize) -> bool:
        return normalization.has_kernel(op)

    def prepare(self, segment: Segment, dtype: DType) -> Prepared:
        return CpuPrepared(segment, dtype, self.isa)


CPU = CpuBackend(supported_isas()[0])
