"""Convolution on cuDNN's descriptor calls, which alone offer double precision and groups."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import inf
from typing import Any

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cuda import descriptors, libraries
from pycaffe_lite.backend.cuda.cudnn_api import (
    CONSTANTS,
    PASSES,
    Api,
    Candidate,
    Declined,
    Unusable,
)
from pycaffe_lite.backend.cuda.descriptors import Descriptors
from pycaffe_lite.backend.cuda.device import Buffer, Gpu
from pycaffe_lite.backend.cuda.probe import Probe
from pycaffe_lite.errors import DeviceError, OutOfMemoryError
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.epilogue import NO_EPILOGUE
from pycaffe_lite.ir.memory import DType
from pycaffe_lite.ir.ops import Direction
from pycaffe_lite.logs import logger

# The heuristics' own flag is not trusted alone: these add with atomics.
NOT_REPRODUCIBLE = {
    Direction.FORWARD: (),
    Direction.BACKWARD_DATA: (0,),
    Direction.BACKWARD_WEIGHTS: (0, 3),
}
# The others are Winograd's and FFTs, whose error follows a tile's largest value, not a window's.
PLAIN_SUMS = {
    direction: [CONSTANTS[f"CUDNN_CONVOLUTION_{prefix}_ALGO_{name}"] for name in names.split()]
    for direction, prefix, names in [
        (Direction.FORWARD, "FWD", "IMPLICIT_GEMM IMPLICIT_PRECOMP_GEMM GEMM DIRECT"),
        (Direction.BACKWARD_DATA, "BWD_DATA", "0 1"),
        (Direction.BACKWARD_WEIGHTS, "BWD_FILTER", "0 1 3"),
    ]
}
# The only algorithm that adds a bias without rectifying.
PLAIN_PRODUCT = CONSTANTS["CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM"]
MAX_CANDIDATES = 16
MAX_WORKSPACE_BYTES = 2**30
MAX_CHOICES = 4096
# From 9.11 on, cuDNN starts on older cards, but has no kernels for them.
VERSION_WITHOUT_OLD_CARDS = 91100
MIN_CAPABILITY = 7, 5
FUSED = "cuDNN with an epilogue"


def _in_call_order(
    direction: Direction, image: Any, weights: Any, output: Any
) -> tuple[Any, Any, Any]:
    """The two operands, then the result."""
    orders = (image, weights, output), (weights, output, image), (image, output, weights)
    return orders[direction]


def _problem(op: ops.Convolve) -> object:
    """All that cuDNN's choices depend on."""
    kind = op.epilogue.bias is None, op.epilogue.residual is None, op.epilogue.low
    return op.direction, op.image.dtype, op.image.shape, op.weights.shape, op.windows, kind


def give_up(gpu: Gpu, error: Exception) -> None:
    if not gpu.cudnn_fault:
        gpu.cudnn_fault = str(error)
        logger.warning("cuDNN cannot run, so our own kernels do: %s", error)


class Cudnn:
    def __init__(self, gpu: Gpu, library: Any, tf32: bool, deterministic: bool) -> None:
        self._gpu, self._tf32, self._deterministic = gpu, tf32, deterministic
        self._api, self._handle = Api(library), ctypes.c_void_p()
        self._choices: dict[object, tuple[int, int]] = {}
        self._declined: set[object] = set()
        self._proven: dict[tuple[DType, bool, bool], bool] = {}
        if self.version() >= VERSION_WITHOUT_OLD_CARDS and gpu.capability < MIN_CAPABILITY:
            raise DeviceError(
                f"the {gpu.name} is too old for cuDNN 9.11 and later: "
                "pip install 'nvidia-cudnn-cu12<9.11'"
            )
        with gpu:
            self._api("cudnnCreate", ctypes.byref(self._handle))
            self._api("cudnnSetStream", self._handle, int(gpu.stream))

    def version(self) -> int:
        return int(self._api.functions["cudnnGetVersion"]())

    def takes(self, op: ops.Convolve) -> bool:
        """With its epilogue, in one call, as far as is known before it runs."""
        if _problem(op) in self._declined:
            return False
        if op.epilogue == NO_EPILOGUE:
            return True
        scale, bias, residual, slopes, low, high = op.epilogue
        if op.direction is not Direction.FORWARD or scale or slopes is not None or high < inf:
            return False
        if not bias or bias.size != op.output.shape[1]:
            return False
        if residual and residual.memory is op.image.memory:  # cuDNN does not promise to allow it
            return False
        # Without a ReLU only one algorithm serves, and for a larger kernel a faster one gains more.
        return low == 0 or (low == -inf and op.windows.taps == 1)

    def bind(self, op: ops.Convolve, fallback: Callable[[], list[Call]]) -> list[Call]:
        """cuDNN can decline a case as late as its first run."""
        is_fused = op.epilogue != NO_EPILOGUE
        route = FUSED if is_fused else f"cuDNN {PASSES[op.direction]}"

        def instead(error: DeviceError) -> list[Call]:
            self._gpu.routes[f"declined: {route}"] += 1
            if len(self._declined) > MAX_CHOICES:
                self._declined.clear()
            self._declined.add(_problem(op))
            if isinstance(error, Unusable) and not is_fused:  # else the plain call may still work
                give_up(self._gpu, error)
            return fallback()

        try:
            if is_fused:
                self._require_proof(op)
            calls = [self._fused(op) if is_fused else self._plain(op)]
        except (Declined, Unusable) as error:
            return instead(error)
        self._gpu.routes[route] += 1

        def run() -> None:
            try:
                for call in calls:
                    call()
            except (Declined, Unusable) as error:
                calls[:] = instead(error)
                for call in calls:
                    call()

        return [run]

    def _require_proof(self, op: ops.Convolve) -> None:
        kind = op.image.dtype, op.epilogue.residual is not None, op.epilogue.low == 0
        if kind not in self._proven:
            self._proven[kind] = self._passes(Probe(self._gpu, *kind))
        if not self._proven[kind]:
            raise Declined("it failed on a known problem")

    def _passes(self, probe: Probe) -> bool:
        try:
            self._fused(probe.convolve)()
        except DeviceError as error:
            logger.info("cuDNN refuses a fused convolution, so its steps run apart: %s", error)
            return False
        if probe.is_right():
            return True
        logger.warning("cuDNN miscomputes a fused convolution, so its steps run apart")
        return False

    def _operands(
        self, op: ops.Convolve, described: Descriptors, only: int | None = None
    ) -> tuple[list[Any], Buffer, list[Any]]:
        """The arguments that start every call, its workspace, and those of the result."""
        a, b, c = _in_call_order(op.direction, described.image, described.weights, described.output)
        arrays = map(self._gpu.address_of, (op.image, op.weights, op.output))
        first, second, result = _in_call_order(op.direction, *arrays)
        algorithm, nbytes, workspace = self._choose(op, (a, b, described.convolution, c), only)
        start = [self._handle, libraries.scalar(1, op.image.dtype), a, first, b, second]
        method = [described.convolution, algorithm, workspace.address, nbytes]
        return start + method, workspace, [c, result]

    def _caller(self, name: str, arguments: list[Any], workspace: Buffer) -> Call:
        return lambda kept_alive=workspace: self._api(name, *arguments)  # type: ignore[misc]

    def _plain(self, op: ops.Convolve) -> Call:
        start, workspace, result = self._operands(op, Descriptors(self._api, op, self._tf32))
        beta = libraries.scalar(op.direction is Direction.BACKWARD_WEIGHTS, op.image.dtype)
        name = f"cudnnConvolution{PASSES[op.direction]}"
        return self._caller(name, [*start, beta, *result], workspace)

    def _fused(self, op: ops.Convolve) -> Call:
        bias, residual = op.epilogue.bias, op.epilogue.residual
        rectifies = op.epilogue.low == 0
        api, dtype, address_of = self._api, op.image.dtype, self._gpu.address_of
        described = Descriptors(api, op, self._tf32)
        start, workspace, result = self._operands(
            op, described, None if rectifies else PLAIN_PRODUCT
        )
        share = libraries.scalar(residual is not None, dtype)
        added = [share, described.output, address_of(residual or op.output)]
        added += [descriptors.tensor(api, dtype, described.bias_shape), address_of(bias)]
        arguments = [*start, *added, descriptors.activation(api, rectifies), *result]
        return self._caller("cudnnConvolutionBiasActivationForward", arguments, workspace)

    def _ranked(self, op: ops.Convolve, problem: tuple[Any, ...]) -> Iterator[int]:
        """The algorithms that are allowed, in cuDNN's order."""
        candidates, count = (Candidate * MAX_CANDIDATES)(), ctypes.c_int()
        name = f"cudnnGetConvolution{PASSES[op.direction]}Algorithm_v7"
        self._api(name, self._handle, *problem, MAX_CANDIDATES, ctypes.byref(count), candidates)
        for candidate in candidates[: count.value]:
            repeats = candidate.determinism == CONSTANTS["CUDNN_DETERMINISTIC"]
            repeats = repeats and candidate.algo not in NOT_REPRODUCIBLE[op.direction]
            is_plain = candidate.algo in PLAIN_SUMS[op.direction]
            if is_plain and not candidate.status and (repeats or not self._deterministic):
                yield candidate.algo

    def _choose(
        self, op: ops.Convolve, problem: tuple[Any, ...], only: int | None
    ) -> tuple[int, int, Buffer]:
        """The first algorithm whose workspace fits, and that workspace."""
        key = _problem(op)
        if choice := self._choices.get(key):
            with suppress(OutOfMemoryError):
                return *choice, self._gpu.workspace(choice[1])
        if len(self._choices) > MAX_CHOICES:
            self._choices.clear()
        name, nbytes = f"cudnnGetConvolution{PASSES[op.direction]}WorkspaceSize", ctypes.c_size_t()
        for algorithm in self._ranked(op, problem) if only is None else [only]:
            with suppress(Declined, OutOfMemoryError):
                self._api(name, self._handle, *problem, algorithm, ctypes.byref(nbytes))
                if nbytes.value <= MAX_WORKSPACE_BYTES:
                    workspace = self._gpu.workspace(nbytes.value)
                    self._choices[key] = algorithm, nbytes.value
                    return algorithm, nbytes.value, workspace
        raise Declined("no algorithm suits")
