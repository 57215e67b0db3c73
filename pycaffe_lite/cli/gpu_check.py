"""`device_query --check`: shows that each route on a GPU runs, and agrees with the CPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pycaffe_lite.backend import mode
from pycaffe_lite.backend.cpu.backend import CPU
from pycaffe_lite.errors import CaffeError, DeviceError
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.net import Net
from pycaffe_lite.net_spec import NetSpec
from pycaffe_lite.net_spec import layers as L
from pycaffe_lite.proto.caffe_pb2 import TRAIN

SHAPE = 4, 8, 24, 24  # large enough for pinned copies, and for vectors
BAND = 7  # rows of a letterbox, which end inside a tile of any size
TOLERANCE = 1e-4
CUDNN_PASSES = "cuDNN Forward", "cuDNN BackwardData", "cuDNN BackwardFilter"
FUSED = ("cuDNN with an epilogue",)
WINDOW = {"num_output": 8, "kernel_size": 3, "pad": 1}

Body = Callable[[Any], Any]
Feed = Callable[[int], Array]


def _normalized(x: Any) -> Any:
    scaled = L.Scale(L.BatchNorm(x), bias_term=True, in_place=True)
    return L.Softmax(L.Pooling(L.TanH(scaled), kernel_size=2, stride=2, pool="AVE"))


def _rectified(x: Any) -> Any:
    return L.ReLU(L.Convolution(x, **WINDOW), in_place=True)


def _with_residual(x: Any) -> Any:
    shortcut = L.TanH(x)
    return L.ReLU(L.Eltwise(L.Convolution(x, **WINDOW), shortcut), in_place=True)


def _with_own_input(x: Any) -> Any:
    return L.ReLU(L.Eltwise(L.Convolution(x, **WINDOW), x), in_place=True)


def _net(body: Body, dtype: type) -> Net:
    spec = NetSpec()
    spec.x = L.Input(shape={"dim": list(SHAPE)})
    spec.y = L.Reshape(body(spec.x), shape={"dim": [0, -1]})
    message = spec.to_proto()
    message.force_backward = True
    net, random = Net(message, TRAIN, dtype=dtype), np.random.default_rng(0)
    for blobs in net.params.values():
        for blob in blobs:
            blob.data[...] = random.uniform(-1, 1, blob.shape)
    return net


def _inputs(number: int) -> Array:
    return np.random.default_rng(number).normal(size=SHAPE).astype(np.float32)


def _with_nan(number: int) -> Array:
    x = _inputs(number)
    x[number, 1, 5, 6] = np.nan
    return x


def _letterboxed(number: int) -> Array:
    """Winograd's algorithms and FFTs would spill the rounding of the picture into its bands."""
    x = 1e4 * _inputs(number)
    x[:, :, :BAND] = x[:, :, -BAND:] = 0
    return x


def _require_close(what: str, got: Array, expected: Array) -> None:
    if not np.array_equal(np.isnan(got), np.isnan(expected)):
        raise DeviceError(f"{what} is wrong: its NaNs are not where they should be")
    error = np.nanmax(np.abs(got - expected)) / np.nanmax(np.abs(expected))
    if not error <= TOLERANCE:
        raise DeviceError(f"{what} is wrong, by {error:.2g} of its largest value")


def _both_ways(net: Net, number: int) -> dict[str, Array]:
    net.clear_param_diffs()
    y = net.forward(x=_inputs(number))["y"].copy()
    net.backward(y=np.cos(np.arange(y.size)).reshape(y.shape))
    weights = {f"{name}'s gradient": blobs[0].diff.copy() for name, blobs in net.params.items()}
    return {"the output": y, "the input's gradient": net.blobs["x"].diff.copy()} | weights


def _compare_passes(body: Body) -> None:
    """Layers run one by one, then fused, and then perhaps as a graph, each on new inputs."""
    for dtype in np.float32, np.float64:
        net, reference = _net(body, dtype), _net(body, np.float64)
        for number in range(4):
            with mode.running_on(CPU):
                expected = _both_ways(reference, number)
            for what, values in _both_ways(net, number).items():
                if expected[what].any():
                    _require_close(what, values, expected[what])


def _forward(frozen: Any, x: Array) -> Array:
    return np.asarray(frozen.forward(x=x)["y"])


def _compare_frozen(
    body: Body = _rectified, feed: Feed = _inputs, run: Callable[[Any, Array], Array] = _forward
) -> None:
    """Row by row, so that large values in one cannot hide an error in another."""
    frozen = _net(body, np.float32).freeze()
    reference = _net(body, np.float64)
    for x in map(feed, range(4)):
        with mode.running_on(CPU):
            expected = reference.forward(x=x)["y"].reshape(SHAPE)
        got = run(frozen, x).reshape(SHAPE)
        for row in range(SHAPE[2]):
            _require_close("a frozen net's output", got[:, :, row], expected[:, :, row])


def _graphs() -> None:
    mode.set_gpu_graphs(True)
    _compare_frozen()
    _compare_passes(_normalized)


def _views() -> None:
    """Another library is stood in for by the driver, on the default stream."""
    from pycaffe_lite.backend.cuda.driver import LEGACY_STREAM, call

    source, staged = (_net(L.Sigmoid, np.float32).blobs["x"] for _ in range(2))
    target = staged.gpu_data

    def run(frozen: Any, x: Array) -> Array:
        source.data[...] = x
        views = target, source.const_gpu_data
        addresses = [view.__cuda_array_interface__["data"][0] for view in views]
        with mode.gpu_backend().device:
            call("cuMemcpyDtoDAsync", *addresses, x.nbytes, LEGACY_STREAM)
        return np.asarray(frozen.forward_gpu(x=target)["y"].to_numpy())

    _compare_frozen(run=run)


def _fused(body: Body, feed: Feed = _inputs) -> Callable[[], None]:
    return lambda: _compare_frozen(body, feed)


def _passes_of(body: Body) -> Callable[[], None]:
    return lambda: _compare_passes(body)


# name: (the check, the routes that it must take)
CHECKS: dict[str, tuple[Callable[[], None], tuple[str, ...]]] = {
    "Our kernels": (_passes_of(_normalized), ()),
    "Our convolution": (
        _passes_of(lambda x: L.Convolution(x, engine="CAFFE", **WINDOW)),
        ("cuBLAS",),
    ),
    "Depthwise": (_passes_of(lambda x: L.Convolution(x, group=8, engine="CAFFE", **WINDOW)), ()),
    "cuBLAS": (_passes_of(lambda x: L.InnerProduct(x, num_output=5)), ("cuBLAS",)),
    "cuDNN Convolution": (_passes_of(lambda x: L.Convolution(x, **WINDOW)), CUDNN_PASSES),
    "cuDNN Deconvolution": (
        _passes_of(lambda x: L.Deconvolution(x, convolution_param=WINDOW | {"stride": 2})),
        CUDNN_PASSES,
    ),
    "cuDNN bias and ReLU": (_fused(_rectified), FUSED),
    "cuDNN residual": (_fused(_with_residual), FUSED),
    "cuDNN own residual": (_fused(_with_own_input), ("cuDNN Forward",)),
    "cuDNN NaN": (_fused(_with_residual, _with_nan), FUSED),
    "cuDNN letterbox": (_fused(_rectified, _letterboxed), FUSED),
    "Graph replay": (_graphs, ("graph",)),
    "Device views": (_views, ()),
}


def _run(check: Callable[[], None], routes: tuple[str, ...]) -> None:
    gpu = mode.gpu_backend().device
    before = Counter(gpu.routes)
    check()
    taken = gpu.routes - before
    for route in routes:
        if not taken[route] or taken[f"declined: {route}"]:
            raise DeviceError(f"{route} did not run. {gpu.cudnn_fault}".strip())


def verdicts(number: int) -> Iterator[tuple[str, str]]:
    """Each check's name, and "passed", "not installed", or "FAILED" and why."""
    from pycaffe_lite.backend.cuda import libraries

    settings = dict(vars(mode.active))
    try:
        for name, (check, routes) in CHECKS.items():
            vars(mode.active).clear()
            mode.set_device(number)
            mode.set_mode_gpu()
            try:
                is_absent = name.startswith("cuDNN") and not libraries.find_cudnn()
                if not is_absent:
                    _run(check, routes)
                yield name, "not installed" if is_absent else "passed"
            except CaffeError as error:
                yield name, f"FAILED: {error}"
    finally:
        vars(mode.active).clear()
        vars(mode.active).update(settings)
