"""Runs a list of calls on the GPU: one by one, or recorded once as a CUDA graph."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from pycaffe_lite.backend import rng
from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cuda import driver
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.backend.cuda.driver import call


class Rekey:
    """Puts a new random key in device memory. It differs at each run, so it is never recorded."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._key = gpu, gpu.allocate(8)
        self.address = self._key.address

    def __call__(self) -> None:
        for offset, half in zip((4, 0), divmod(rng.next_key(), 2**32), strict=True):
            call("cuMemsetD32Async", self.address + offset, half, 1, self._gpu.stream)


class Eager:
    def __init__(self, gpu: Gpu, calls: Sequence[Call]) -> None:
        self._gpu, self._calls = gpu, calls

    def __call__(self) -> None:
        with self._gpu.working():
            for each in self._calls:
                each()


class Replay(Eager):
    """The first run is eager, so that the libraries do their allocating and choosing."""

    _has_run = False
    _graph: Any = None

    def __call__(self) -> None:
        if not self._has_run:
            super().__call__()
            self._has_run, self._keys = True, [s for s in self._calls if isinstance(s, Rekey)]
            return
        with self._gpu.working():
            if self._graph is None:
                self._graph = self._record()
            for key in self._keys:
                key()
            call("cuGraphLaunch", self._graph, self._gpu.stream)
            self._gpu.routes["graph"] += 1

    def _record(self) -> Any:
        gpu, cuda = self._gpu, driver.api()
        with gpu.undisturbed():
            # In this mode, what other threads do with CUDA cannot spoil the recording.
            call(
                "cuStreamBeginCapture",
                gpu.stream,
                cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
            )
            try:
                for each in self._calls:
                    if not isinstance(each, Rekey):
                        each()
            finally:
                status, recorded = cuda.cuStreamEndCapture(gpu.stream)
        if status:
            raise driver.failure("cuStreamEndCapture", status)
        try:
            graph = call("cuGraphInstantiate", recorded, 0)
        finally:
            cuda.cuGraphDestroy(recorded)
        weakref.finalize(self, gpu.free, "cuGraphExecDestroy", graph).atexit = False
        return graph
