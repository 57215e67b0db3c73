"""The six update rules. Each turns a gradient and its history into a step and the new history."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from pycaffe_lite.errors import require
from pycaffe_lite.ir.formula import Symbol, sqrt
from pycaffe_lite.proto.caffe_pb2 import SolverParameter


class Settings(NamedTuple):
    rate: Symbol
    momentum: Symbol
    momentum2: Symbol
    rms_decay: Symbol
    delta: Symbol


def _blend(old: Symbol, new: Symbol, keep: Symbol) -> Symbol:
    return keep * old + (1 - keep) * new


def _sgd(s: Settings, gradient: Symbol, velocity: Symbol) -> tuple[Symbol, ...]:
    velocity = s.momentum * velocity + s.rate * gradient
    return velocity, velocity


def _nesterov(s: Settings, gradient: Symbol, before: Symbol) -> tuple[Symbol, ...]:
    velocity = s.momentum * before + s.rate * gradient
    return (1 + s.momentum) * velocity - s.momentum * before, velocity


def _adagrad(s: Settings, gradient: Symbol, squares: Symbol) -> tuple[Symbol, ...]:
    squares = squares + gradient * gradient
    return s.rate * gradient / (sqrt(squares) + s.delta), squares


def _rmsprop(s: Settings, gradient: Symbol, squares: Symbol) -> tuple[Symbol, ...]:
    squares = _blend(squares, gradient * gradient, s.rms_decay)
    return s.rate * gradient / (sqrt(squares) + s.delta), squares


def _adadelta(s: Settings, gradient: Symbol, squares: Symbol, steps: Symbol) -> tuple[Symbol, ...]:
    squares = _blend(squares, gradient * gradient, s.momentum)
    step = gradient * sqrt((steps + s.delta) / (squares + s.delta))
    return s.rate * step, squares, _blend(steps, step * step, s.momentum)


def _adam(s: Settings, gradient: Symbol, mean: Symbol, squares: Symbol) -> tuple[Symbol, ...]:
    """The rate already holds the correction for the averages' start at 0."""
    mean, squares = (
        _blend(mean, gradient, s.momentum),
        _blend(squares, gradient * gradient, s.momentum2),
    )
    return s.rate * mean / (sqrt(squares) + s.delta), mean, squares


class Rule(NamedTuple):
    step: Callable[..., tuple[Symbol, ...]]
    histories: int


RULES = {
    "SGD": Rule(_sgd, 1),
    "Nesterov": Rule(_nesterov, 1),
    "AdaGrad": Rule(_adagrad, 1),
    "RMSProp": Rule(_rmsprop, 1),
    "AdaDelta": Rule(_adadelta, 2),
    "Adam": Rule(_adam, 2),
}


def check_settings(kind: str, param: SolverParameter) -> None:
    require(kind not in ("AdaGrad", "RMSProp") or not param.momentum, f"{kind} takes no momentum")
    require(
        kind != "RMSProp" or 0 <= param.rms_decay < 1, "rms_decay must be at least 0 and under 1"
    )
    in_range = 0 <= param.momentum < 1 and 0 <= param.momentum2 < 1
    require(
        kind != "Adam" or in_range, "Adam's momentum and momentum2 must be at least 0 and under 1"
    )
    decay = param.regularization_type
    require(decay in ("L1", "L2"), f"regularization_type is L1 or L2, not {decay!r}")


def rate_correction(kind: str, param: SolverParameter, iteration: int) -> float:
    if kind != "Adam":
        return 1.0
    return float(
        (1 - param.momentum2 ** (iteration + 1)) ** 0.5 / (1 - param.momentum ** (iteration + 1))
    )
