"""What a case is, and the inputs that many of them use."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    """An input is a shape, or a function of the harness. The reference also gets the parameters."""

    kind: str
    settings: dict
    inputs: list
    reference: Callable
    tops: int = 1
    has_gradient: bool = True

    def arrays(self, typed):
        return [
            typed.gaussian(*x)
            if isinstance(x, tuple)
            else np.asarray(x(typed) if callable(x) else x)
            for x in self.inputs
        ]


IMAGE = 2, 3, 4, 5
TEST = {"phase": "TEST"}
LABELS, PIXEL_LABELS = [2, 0, 1, 2], [[0, 2], [1, 1], [2, 0]]


def distinct(*shape):
    return lambda typed: typed.distinct(*shape)


def positive(*shape):
    return lambda typed: typed.uniform(*shape, low=0.5, high=2)


def per_channel(values, axes=4):
    return np.reshape(values, (-1, *[1] * (axes - 2)))


def elementwise(kind, reference, make=distinct, **settings):
    return Case(kind, settings, [make(2, 3, 4)], reference)
