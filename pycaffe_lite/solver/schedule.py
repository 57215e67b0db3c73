"""lr_policy: the learning rate at each iteration."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pycaffe_lite.errors import require, require_known
from pycaffe_lite.proto.caffe_pb2 import SolverParameter

# The factor on base_lr, from the settings, the iteration and the number of steps passed.
POLICIES: dict[str, Callable[[SolverParameter, int, int], float]] = {
    "fixed": lambda p, i, steps: 1.0,
    "step": lambda p, i, steps: np.power(p.gamma, steps),
    "multistep": lambda p, i, steps: np.power(p.gamma, steps),
    "plateau": lambda p, i, steps: np.power(p.gamma, steps),
    "exp": lambda p, i, steps: np.power(p.gamma, i),
    "inv": lambda p, i, steps: np.power(1 + p.gamma * i, -p.power),
    "poly": lambda p, i, steps: np.power(max(1 - i / p.max_iter, 0), p.power),
    "sigmoid": lambda p, i, steps: 1 / (1 + np.exp(-p.gamma * (i - p.stepsize))),
}


def check_policy(param: SolverParameter) -> None:
    policy = param.lr_policy
    require(policy, f"lr_policy is missing: it is one of {', '.join(POLICIES)}")
    require_known("lr_policy", policy, POLICIES)
    require(policy != "step" or param.stepsize > 0, "the step policy needs a positive stepsize")
    require(policy != "poly" or param.max_iter > 0, "the poly policy needs a positive max_iter")


def steps_passed(param: SolverParameter, iteration: int, before: int) -> int:
    """Caffe's current_step. Under multistep it rises by one an iteration at most."""
    if param.lr_policy == "step":
        return iteration // param.stepsize
    is_due = before < len(param.stepvalue) and iteration >= param.stepvalue[before]
    return before + (param.lr_policy == "multistep" and is_due)


class Plateau(NamedTuple):
    """What SSD's policy remembers. Its event is a new lowest loss, or a step."""

    lowest_loss: float = 1e38
    last_event: int = 0

    def after(
        self, param: SolverParameter, iteration: int, steps: int, loss: float
    ) -> tuple[Plateau, int]:
        """Also the steps that have passed."""
        state = Plateau(loss, iteration) if loss < self.lowest_loss else self
        windows = param.plateau_winsize
        if steps < len(windows) and iteration >= state.last_event + windows[steps]:
            return state._replace(last_event=iteration), steps + 1
        return state, steps


def rate(param: SolverParameter, iteration: int, steps: int) -> float:
    with np.errstate(all="ignore"):
        return float(param.base_lr * POLICIES[param.lr_policy](param, iteration, steps))
