"""A driver that runs nothing and holds no memory, and so can count the work of a large net."""

import collections
import ctypes
import itertools

from pycaffe_lite.backend.cuda import compiler
from pycaffe_lite.backend.cuda.backend import CudaBackend
from pycaffe_lite.backend.cuda.own_ops import Finished
from pycaffe_lite.backend.cuda.probe import Probe
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.tensor import Tensor
from tests import emulator
from tests.emulator.driver import ATTRIBUTES, Driver
from tests.emulator.exports import exported, put

MULTIPROCESSORS = 16


class CountingDriver(Driver):
    """`tally` has the kernels and library calls that reached it, also through a graph."""

    def __init__(self, runtime):
        super().__init__(runtime)
        ATTRIBUTES[MULTIPROCESSORS] = 132  # an H100's
        self.tally = collections.Counter()
        self._addresses = itertools.count(2**40, 2**34)

    def find(self, address, nbytes=1):
        return None

    def enqueue(self, stream, allocations, work):
        self.note(collections.Counter(launches=1))

    def note(self, amounts):
        if self._recording is None:
            self.tally.update(amounts)
        else:
            self._recording.append(amounts)

    @exported("pz")
    def cuMemAlloc(self, address, nbytes):
        put(address, next(self._addresses))

    @exported("pp")
    def cuGraphLaunch(self, executable, stream):
        self.tally["graphs"] += 1
        for amounts in self._graphs[executable]:
            self.tally.update(amounts)

    @exported("pp")
    def cuModuleLoadData(self, module, image):
        put(module, 1)

    @exported("ppp")
    def cuModuleGetFunction(self, function, module, name):
        put(function, 1)

    @exported("puuuuuuuppp")
    def cuLaunchKernel(self, *arguments):
        self.note({"launches": 1})

    @exported("ppzp")
    def cuMemcpyDtoHAsync(self, target, source, nbytes, stream):
        ctypes.memset(target, 0, nbytes)

    def _ignore(self, *arguments):
        pass

    def ignore(self, *names):
        for name in names:
            self.export(name, getattr(Driver, name).prototype, self._ignore)


def _bytes_in(operands):
    """Each distinct view once, without what broadcasting repeats."""
    total = 0
    for view in {operand for operand in operands if isinstance(operand, Tensor)}:
        count = 1
        for size, stride in zip(view.shape, view.strides, strict=True):
            count *= size if stride else 1
        total += count * view.dtype.itemsize
    return total


def install():
    """Bytes are those of each bound operation's operands, and are noted as it runs."""
    driver = emulator.install(CountingDriver)
    driver.ignore("cuMemFree", "cuMemcpyHtoDAsync", "cuMemcpyDtoDAsync", "cuStreamSynchronize")
    driver.ignore("cuEventRecord", "cuEventSynchronize", "cuStreamWaitEvent")
    compiler.cubin = lambda source, sm: b"\0"
    Probe.is_right = lambda probe: True
    bind = CudaBackend.calls_for

    def counted(backend, op):
        amounts = {"bytes": _bytes_in(op.reads()) + _bytes_in(op.writes())}
        product = op.convolve if isinstance(op, Finished) else op
        if isinstance(product, (ops.Convolve, ops.MatMul)):
            amounts["in products"] = _bytes_in(product.reads()) + _bytes_in(product.writes())
        calls = bind(backend, op)
        is_taken_apart = isinstance(op, Finished) and len(calls) > 1
        if is_taken_apart:  # its map has counted itself
            amounts["bytes"] = amounts["in products"]
        return [lambda: driver.note(amounts), *calls]

    CudaBackend.calls_for = counted
    return driver
