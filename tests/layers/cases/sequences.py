"""The layers of text recognition."""

import itertools

import numpy as np
from scipy import special

from tests.helpers import FILLED
from tests.layers.cases.case import Case
from tests.layers.cases.common import lstm

STRINGS = [[1, 2, 0], [2, 2, 0]]


def collapsed(path, blank=0):
    return [letter for letter, _ in itertools.groupby(path) if letter != blank]


def ctc_cost(scores, string, blank=0):
    """By listing every path."""
    chances, steps = special.softmax(scores, 1), range(len(scores))
    paths = itertools.product(range(scores.shape[1]), repeat=len(scores))
    return -np.log(sum(chances[steps, p].prod() for p in paths if collapsed(p, blank) == string))


def ctc(x, strings, lengths=None, blank=0):
    lengths = lengths or [len(x)] * len(strings)
    return np.mean([ctc_cost(x[: lengths[n], n], each, blank) for n, each in enumerate(strings)])


def best_paths(x):
    rows = [collapsed(path) for path in x.argmax(2).T]
    return np.array([row + [-1] * (len(x) - len(row)) for row in rows])[:, :, None, None]


def from_zero(x, w_x, w_h, b):
    flags = np.arange(len(x))[:, None] > np.zeros(x.shape[1])
    return lstm(x, flags, np.zeros((x.shape[1], 1)), w_x, b, np.zeros((len(b), 1)), w_h)


SPELLED = np.eye(3)[[[1, 1], [0, 1], [2, 0], [2, 2]]]  # "12" and "12"

CASES = [
    Case(
        "CtcLoss",
        {"alphabet_size": 3, "time_step": 4},
        [(4, 1, 3), [[2, 2, 0]]],
        lambda x, _: ctc(x, [[2, 2]]),
    ),
    Case(
        "CtcLoss",
        {"alphabet_size": 3, "time_step": 4, "blank_label": 2},
        [(4, 2, 3), [[0, 1, 0], [2, 2, 2]]],
        lambda x, _: ctc(x, [[0, 1, 0], []], blank=2),
        has_gradient=False,
    ),
    Case(
        "WarpCTCLoss",
        {},
        [(4, 2, 3), STRINGS],
        lambda x, _: ctc(x, [[1, 2], [2, 2]]),
        has_gradient=False,
    ),
    Case(
        "WarpCTCLoss",
        {},
        [(3, 2, 3), [[0, 0], [1, 1], [1, 0]], [[0, 1], [1, -1], [-1, -1]]],
        lambda x, *_: ctc(x, [[1, 2], [2]], [3, 2]),
        has_gradient=False,
    ),
    Case(
        "WarpCTCLoss",
        {},
        [(4, 2, 3), [4, 2], [2, 1], [[1, 2], [1, 0]]],
        lambda x, *_: ctc(x, [[1, 1], [2]], [4, 2]),
        has_gradient=False,
    ),
    Case("CTCGreedyDecoder", {}, [(6, 3, 3)], best_paths, has_gradient=False),
    Case(
        "CTCGreedyDecoder",
        {},
        [SPELLED, STRINGS],
        lambda *_: [[[[0.75]], [[0.5]]]],
        has_gradient=False,
    ),
    Case(
        "LabelsequenceAccuracy",
        {},
        [SPELLED.swapaxes(0, 1), STRINGS],
        lambda *_: 0.5,
        has_gradient=False,
    ),
    Case("Lstm", {"num_output": 2} | FILLED, [(3, 2, 3)], from_zero),
    Case(
        "ContinuationIndicator",
        {"time_step": 3, "batch_size": 2},
        [],
        lambda: [[0, 0], [1, 1], [1, 1]],
        has_gradient=False,
    ),
    Case(
        "Convert",
        {},
        [(2, 4, 1, 3)],
        lambda x: (x[:, :, 0].transpose(2, 0, 1), [[0, 0], [1, 1], [1, 1]]),
        2,
    ),
]
