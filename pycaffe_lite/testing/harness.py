"""Runs one test body in each dtype and on each device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pycaffe_lite.backend import mode, rng
from pycaffe_lite.blob import Blob, checked_dtype
from pycaffe_lite.errors import import_extra
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.bases.layer import Layer
from pycaffe_lite.layer.registry import create_layer
from pycaffe_lite.testing.gradient import Bottoms, GradientChecker, set_up_once

SEED = 1701
Inputs = Sequence[ArrayLike]


class Harness:
    """Owns the seeds, the tolerances and the transfers. Inside `with`, its device is the mode."""

    def __init__(self, dtype: DTypeLike, device: str = "cpu") -> None:
        self.dtype, self.device = checked_dtype(dtype), device
        self.random = np.random.default_rng(SEED)
        single = self.dtype == np.float32
        self.tolerance = 2e-5 if single else 1e-11
        self._step, self._threshold = (1e-2, 2e-3) if single else (1e-5, 1e-6)

    def __enter__(self) -> Harness:
        self._before = mode.active.backend, rng.snapshot()
        (mode.set_mode_cpu if self.device == "cpu" else mode.set_mode_gpu)()
        rng.set_random_seed(SEED)
        return self

    def __exit__(self, *exception: object) -> None:
        mode.active.backend, state = self._before
        rng.restore(state)

    def gaussian(self, *shape: int, std: float = 1.0) -> Array:
        """Seeded normal values, in the dtype under test."""
        return np.asarray(self.random.normal(0, std, shape), self.dtype)

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Array:
        """Seeded uniform values, in the dtype under test."""
        return np.asarray(self.random.uniform(low, high, shape), self.dtype)

    def distinct(self, *shape: int) -> Array:
        """Values 0.1 apart and none near 0, which keeps differences off ties and kinks."""
        count = int(np.prod(shape))
        return np.asarray(
            (self.random.permutation(count) - count // 2) / 10 + 0.05, self.dtype
        ).reshape(shape)

    def blob(self, values: ArrayLike) -> Blob:
        """A new blob that holds these values."""
        blob = Blob(np.shape(values), dtype=self.dtype)
        blob.data[...] = values
        return blob

    def layer(self, kind: str, /, **settings: object) -> Layer:
        """As `caffe.create_layer`."""
        return create_layer(kind, **settings)

    def set_up(self, layer: Layer, inputs: Inputs, tops: int = 1) -> tuple[list[Blob], list[Blob]]:
        """New bottoms that hold `inputs`, and tops in their shapes."""
        bottom, top = list(map(self.blob, inputs)), [Blob(dtype=self.dtype) for _ in range(tops)]
        set_up_once(layer, bottom, top)
        return bottom, top

    def forward(self, layer: Layer, inputs: Inputs, tops: int = 1) -> list[Array]:
        """Copies of the tops' data after one pass. The layer is set up if it has not been."""
        bottom, top = self.set_up(layer, inputs, tops)
        layer.reshape(bottom, top)
        layer.forward(bottom, top)
        return [blob.const_data.copy() for blob in top]

    def assert_close(self, got: Array, expected: ArrayLike) -> None:
        """The shapes match, and errors are within `tolerance` of the largest expected magnitude."""
        wanted = np.asarray(expected, float)
        if (got.shape, got.dtype) != (wanted.shape, self.dtype):
            raise AssertionError(f"got {got.dtype} {got.shape}, not {self.dtype} {wanted.shape}")
        allowed = self.tolerance * max(np.abs(wanted).max(initial=0), 1e-3)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=allowed, equal_nan=False)

    def check_forward(
        self, layer: Layer, inputs: Inputs, expected: Inputs | Callable[..., ArrayLike]
    ) -> None:
        """`expected` lists the tops, or computes the one top from the inputs and parameters."""
        if callable(expected):
            bottom, _ = self.set_up(layer, inputs)
            expected = [
                expected(*(blob.const_data.astype(float) for blob in (*bottom, *layer.blobs)))
            ]
        for got, wanted in zip(self.forward(layer, inputs, len(expected)), expected, strict=True):
            self.assert_close(got, wanted)

    def check_gradient(
        self,
        layer: Layer,
        inputs: Inputs,
        tops: int = 1,
        check_bottom: Bottoms = None,
        **options: Any,
    ) -> None:
        """`options` are GradientChecker's; step and threshold default to what suits the dtype."""
        checker = GradientChecker(**{"step": self._step, "threshold": self._threshold, **options})
        checker.check(layer, *self.set_up(layer, inputs, tops), check_bottom)


def harness_fixture(devices: Sequence[str] = ("cpu", "gpu")) -> Any:
    pytest = import_extra("pytest", "test")
    grid = [f"{dtype}-{device}" for device in devices for dtype in ("float32", "float64")]

    def typed(request: Any) -> Iterator[Harness]:
        dtype, device = request.param.split("-")
        if device != "cpu" and not mode.gpu_available():
            pytest.skip("no GPU")
        with Harness(dtype, device) as harness:
            yield harness

    return pytest.fixture(params=grid)(typed)
