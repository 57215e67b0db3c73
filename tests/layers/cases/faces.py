"""The layers of metric learning."""

import functools

import numpy as np

from tests.helpers import FILLED, GAUSSIAN
from tests.layers.cases.case import LABELS, Case, distinct
from tests.layers.cases.common import picked


def unit(rows, eps=0):
    return rows / np.sqrt((rows**2).sum(1, keepdims=True) + eps)


def is_true(x, labels):
    return labels[:, None] == np.arange(x.shape[1])


def sphere(x, labels, rows, margin, weight):
    scores, lengths = x @ unit(rows).T, np.linalg.norm(x, axis=1, keepdims=True)
    angles = np.arccos(scores / lengths)
    turns = np.floor(margin * angles / np.pi)
    harder = lengths * ((-1) ** turns * np.cos(margin * angles) - 2 * turns)
    return np.where(is_true(scores, labels), (harder + weight * scores) / (1 + weight), scores)


def contrastive(x, labels):
    return np.where(is_true(x, labels), 2 * (x - 0.125).clip(0, 4), (1 - x).clip(0)).sum() / len(x)


def triplet(x, labels, fold):
    costs = (picked(x, labels)[:, None] + 0.25 - x).clip(0) * ~is_true(x, labels)
    return fold(costs, axis=1).mean()


ROWS = {"num_output": 3, "weight_filler": GAUSSIAN}
FEATURES = [(4, 5), LABELS]

CASES = [
    Case(
        "CenterLoss",
        {"num_output": 3, "center_filler": GAUSSIAN},
        FEATURES,
        lambda x, t, centres: ((x - centres[t.astype(int)]) ** 2).sum() / 8,
        has_gradient=False,
    ),
    *(
        Case(
            "MarginInnerProduct",
            ROWS | {"type": name, "base": 0.5},
            FEATURES,
            functools.partial(sphere, margin=margin, weight=0.5),
            has_gradient=False,
        )
        for margin, name in enumerate(["SINGLE", "DOUBLE", "TRIPLE", "QUADRUPLE"], 1)
    ),
    Case(
        "InnerProduct",
        {"bottom": ["x", "w", "b"], "num_output": 3},
        [(4, 5), (3, 5), (3,)],
        lambda x, w, b: x @ w.T + b,
    ),
    Case(
        "InnerProduct",
        {"num_output": 3, "normalize": True} | FILLED,
        [(4, 5)],
        lambda x, w, b: x @ unit(w, 1e-12).T + b,
        has_gradient=False,
    ),
    Case("InnerDistance", ROWS, [(4, 5)], lambda x, w: ((x[:, None] - w) ** 2).sum(2)),
    Case(
        "InnerDistance",
        {"num_output": 2, "distance_type": "L1"},
        [distinct(4, 3), [[0, 0.2, -0.3], [0.5, 0.1, 0]]],
        lambda x, w: abs(x[:, None] - w).sum(2),
    ),
    Case(
        "GeneralContrastiveLoss",
        {"positive_margin": 0.125, "positive_weight": 2},
        [distinct(4, 3), LABELS],
        contrastive,
    ),
    Case(
        "GeneralTripletLoss",
        {"margin": 0.25},
        [(4, 3), LABELS],
        lambda x, t: triplet(x, t, np.sum),
        has_gradient=False,
    ),
    Case(
        "GeneralTripletLoss",
        {"margin": 0.25, "hardest_only": True, "add_center_loss": False},
        [distinct(4, 3), LABELS],
        lambda x, t: triplet(x, t, np.max),
    ),
    Case(
        "LabelSpecificAdd",
        {"bias": -0.125},
        [distinct(4, 3), LABELS],
        lambda x, t: x - 0.125 * (is_true(x, t) & (x > 0.125)),
    ),
]
