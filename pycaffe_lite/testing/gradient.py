"""Compares a layer's backward pass with central differences of its forward pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from pycaffe_lite.backend import rng
from pycaffe_lite.blob import Blob
from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.bases.builtin import BuiltinLayer
from pycaffe_lite.layer.bases.layer import Blobs, Layer

Bottoms = int | Iterable[int] | None


def set_up_once(layer: Layer, bottom: Blobs, top: Blobs) -> None:
    if not layer._is_set_up:
        layer.setup(bottom, top)
    layer.reshape(bottom, top)


@dataclass
class GradientChecker:
    """A check raises AssertionError where ``|computed - estimated| > threshold * max(both, 1)``.

    Values whose magnitude is within `kink_range` of `kink` are passed over. Every forward pass
    starts from `seed`, so that random layers repeat. `check_bottom` chooses the bottoms, by default
    all but labels; parameters are always checked. The layer is set up if it has not been.
    """

    step: float = 1e-2
    threshold: float = 1e-3
    seed: int = 1701
    kink: float = 0.0
    kink_range: float = -1.0

    def check(self, layer: Layer, bottom: Blobs, top: Blobs, check_bottom: Bottoms = None) -> None:
        """One backward pass, for a random weighted sum of all the tops."""
        random = np.random.default_rng(self.seed)
        self._check(layer, bottom, top, check_bottom, lambda n: random.uniform(-1, 1, (1, n)))

    def check_single(
        self,
        layer: Layer,
        bottom: Blobs,
        top: Blobs,
        check_bottom: Bottoms = None,
        top_id: int = 0,
        top_data_id: int = 0,
    ) -> None:
        """The gradient of one element of one top."""

        def one_element(count: int) -> Array:
            require(
                0 <= top_data_id < top[top_id].count, f"top {top_id} has no element {top_data_id}"
            )
            return np.eye(1, count, sum(blob.count for blob in top[:top_id]) + top_data_id)

        self._check(layer, bottom, top, check_bottom, one_element)

    def check_exhaustive(
        self, layer: Layer, bottom: Blobs, top: Blobs, check_bottom: Bottoms = None
    ) -> None:
        """The gradient of every element of every top."""
        self._check(layer, bottom, top, check_bottom, np.eye)

    def check_eltwise(self, layer: Layer, bottom: Blobs, top: Blobs) -> None:
        """As `check_exhaustive`, and each element may depend only on those at its own index."""
        self._check(layer, bottom, top, None, np.eye, elementwise=True)

    def _check(
        self,
        layer: Layer,
        bottom: Blobs,
        top: Blobs,
        check_bottom: Bottoms,
        make_objectives: Callable[[int], Array],
        elementwise: bool = False,
    ) -> None:
        """Each objective is a row of weights on the tops' elements."""
        state = rng.snapshot()
        try:
            probe = _Probe(layer, bottom, top, check_bottom, self.seed)
            objectives = make_objectives(probe.forward().size)
            require(objectives.size and probe.subjects, "there is no gradient to check")
            computed = [probe.backward(weights) for weights in objectives]
            for name, blob in probe.subjects.items():
                estimated = objectives @ probe.slopes(blob, self.step)
                if elementwise:
                    estimated *= np.concatenate([np.eye(y.count, blob.count) for y in top])
                self._compare(name, blob, np.array([diffs[name] for diffs in computed]), estimated)
        finally:
            rng.restore(state)

    def _compare(self, name: str, blob: Blob, computed: Array, estimated: Array) -> None:
        allowed = self.threshold * np.maximum(np.maximum(abs(computed), abs(estimated)), 1)
        at_kink = abs(abs(blob.const_data.ravel()) - self.kink) <= self.kink_range
        wrong = ~((abs(computed - estimated) <= allowed) & np.isfinite(allowed) | at_kink)
        if wrong.any():
            objective, index = np.argwhere(wrong)[0]
            raise AssertionError(
                f"{name}, element {index}, objective {objective}: backward gives "
                f"{computed[objective, index]:.7g} and differences give "
                f"{estimated[objective, index]:.7g}; {wrong.sum()} of {wrong.size} disagree"
            )


class _Probe:
    def __init__(self, layer: Layer, bottom: Blobs, top: Blobs, chosen: Bottoms, seed: int) -> None:
        require(not set(bottom) & set(top), "a gradient check needs tops that are not the bottoms")
        self.layer, self.bottom, self.top, self.seed = layer, bottom, top, seed
        set_up_once(layer, bottom, top)
        builtin = layer if isinstance(layer, BuiltinLayer) else BuiltinLayer()
        if chosen is None:
            chosen = filter(builtin.is_differentiable, range(len(bottom)))
        indices = [chosen] if isinstance(chosen, int) else list(chosen)
        self.propagate_down = [index in indices for index in range(len(bottom))]
        learned = (index for index in range(len(layer.blobs)) if index not in builtin.statistics)
        self.subjects = {f"bottom {index}": bottom[index] for index in indices}
        self.subjects |= {f"parameter {index}": layer.blobs[index] for index in learned}

    def forward(self) -> Array:
        rng.set_random_seed(self.seed)
        self.layer.reshape(self.bottom, self.top)
        self.layer.forward(self.bottom, self.top)
        return np.concatenate([[], *(blob.const_data.ravel() for blob in self.top)])

    def backward(self, weights: Array) -> dict[str, Array]:
        for blob in self.subjects.values():
            blob.diff[...] = 0
        for blob in self.top:
            blob.diff.flat[:], weights = weights[: blob.count], weights[blob.count :]
        self.layer.backward(self.top, self.propagate_down, self.bottom)
        return {name: blob.const_diff.ravel().astype(float) for name, blob in self.subjects.items()}

    def slopes(self, blob: Blob, step: float) -> Array:
        """The change of every top element (rows) with every element of `blob` (columns)."""
        columns = []
        for index, value in enumerate(blob.const_data.flatten()):
            ends = np.array([value + step, value - step], blob.dtype)
            results = []
            for end in ends:
                blob.data.flat[index] = end
                results.append(self.forward())
            blob.data.flat[index] = value
            columns.append((results[0] - results[1]) / (float(ends[0]) - float(ends[1])))
        return np.reshape(columns, (blob.count, self.forward().size)).T
