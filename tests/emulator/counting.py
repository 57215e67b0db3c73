"""A driver that runs nothing and holds no memory, and so can count the work of a large net."""

import collections
import ctypes
import itertools

import numpy as np

from pycaffe_lite.backend.cuda import compiler
from pycaffe_lite.backend.cuda.backend import CudaBackend
from pycaffe_lite.backend.cuda.device import Buffer
from pycaffe_lite.backend.cuda.kernels import Launch
from pycaffe_lite.backend.cuda.probe import Probe
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.tensor import Tensor
from tests import emulator
from tests.emulator import timing
from tests.emulator.driver import ATTRIBUTES, Driver
from tests.emulator.exports import exported, put

MULTIPROCESSORS = 16
FIRST_ADDRESS = 2**40


class CountingDriver(Driver):
    """`tally` has the kernels and library calls that reached it, also through a graph.

    Each Launch of ours is a key in it too."""

    def __init__(self, runtime):
        super().__init__(runtime)
        ATTRIBUTES[MULTIPROCESSORS] = timing.MULTIPROCESSORS
        self.tally = collections.Counter()
        self._addresses = itertools.count(FIRST_ADDRESS, 2**34)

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


def is_address(words):
    """Of a launch's parameters. A double's exponent puts it above all addresses."""
    return (words >= FIRST_ADDRESS) & (words < 2**56)


def _bytes_in(operands):
    """Each distinct view once, without what broadcasting repeats."""
    total = 0
    for view in {operand for operand in operands if isinstance(operand, Tensor)}:
        count = 1
        for size, stride in zip(view.shape, view.strides, strict=True):
            count *= size if stride else 1
        total += count * view.dtype.itemsize
    return total


def _watch_launches(driver):
    create, call, upload = Launch.__init__, Launch.__call__, Buffer.upload

    def created(launch, gpu, kernel, arguments, *rest, **named):
        create(launch, gpu, kernel, arguments, *rest, **named)
        launch.gpu, launch.kernel, launch.given = gpu, kernel, arguments

    def called(launch):
        call(launch)
        launch.op, launch.op_bytes = driver.running
        driver.note({launch: 1})

    def uploaded(buffer, source):
        upload(buffer, source)
        if source.dtype == np.uint8:  # a table of arguments
            buffer.content = source

    Launch.__init__, Launch.__call__, Buffer.upload = created, called, uploaded


def described(launch):
    """For `timing.estimate`."""
    name = launch.kernel.name
    contents = timing.likely_contents(launch.op, name, launch.given, launch.gpu.address_of)
    if hasattr(launch._holding, "content"):
        contents[launch._holding.address] = launch._holding.content
    _, columns, rows, _, threads, *_ = launch._arguments
    parameters = bytes(launch._packed)
    return timing.Launched(
        launch.kernel.source, name, parameters, (columns, rows), threads, contents
    )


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
        if isinstance(op, ops.MatMul):
            amounts["in products"] = amounts["bytes"]
        if isinstance(op, ops.Convolve):
            amounts["in products"] = amounts["bytes"] - _bytes_in([op.epilogue.residual])
        calls = bind(backend, op)

        def note():
            driver.note(amounts)
            driver.running = op, amounts["bytes"]

        return [note, *calls]

    CudaBackend.calls_for = counted
    _watch_launches(driver)
    return driver
