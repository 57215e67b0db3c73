"""Single layers of random, often odd, geometry."""

import math
from typing import Any

import numpy as np

Layer = dict[str, Any]
KINDS = ["Convolution"] * 5 + ["Deconvolution"] * 4 + ["InnerProduct"]
LONGEST_SIDES = {1: 4000, 2: 300, 3: 40}


def _spread(random: np.random.Generator, low: int, high: int) -> int:
    """Each order of magnitude is as likely as the next."""
    return round(math.exp(random.uniform(math.log(low), math.log(high))))


def _inner_product(random: np.random.Generator, batch: int) -> Layer | None:
    inputs = _spread(random, 16, 30000)
    outputs = _spread(random, 2, 5000)
    if not (3e6 < batch * inputs * outputs < 6e8 and inputs * outputs < 4e7):
        return None
    return {"kind": "InnerProduct", "shape": [batch, inputs], "outputs": outputs}


def _convolution(
    random: np.random.Generator, kind: str, batch: int, inputs: int, outputs: int
) -> Layer | None:
    axes = random.choice([1, 2, 2, 2, 2, 2, 3])
    size = [_spread(random, 1, LONGEST_SIDES[axes]) for _ in range(axes)]
    side = int(random.choice([1, 2, 3, 3, 3, 4, 5, 7, 9, 16]))
    kernel = [side] * axes
    if random.random() >= 0.7:
        kernel = [int(random.choice([1, side, min(length, 300)])) for length in size]
    stride = int(random.choice([1, 1, 1, 2, 2, 3, 4, 8]))
    dilation = int(random.choice([1] * 6 + [2, 6]))
    groups = int(random.choice([1] * 5 + [2, 8, 32, inputs]))
    inputs = groups * max(1, inputs // groups)
    outputs = groups * max(1, outputs // groups)
    reach = dilation * (np.array(kernel) - 1) + 1
    pad = reach // 2 * (random.random() < 0.6)
    if kind == "Convolution":
        result = ((size + 2 * pad - reach) // stride + 1).tolist()
    else:
        result = ((np.array(size) - 1) * stride + reach - 2 * pad).tolist()
    weights = inputs * outputs // groups * math.prod(kernel)
    products = batch * weights * math.prod(result if kind == "Convolution" else size)
    largest = max(weights, batch * inputs * math.prod(size), batch * outputs * math.prod(result))
    if min(result) <= 0 or stride > max(2, *kernel) or largest >= 1e7 or not 1e7 < products < 6e8:
        return None
    window = {"kernel": kernel, "stride": stride, "pad": pad.tolist(), "dilation": dilation}
    shape = [batch, inputs, *size]
    return {"kind": kind, "shape": shape, "outputs": outputs, **window, "groups": groups}


def draw(random: np.random.Generator) -> Layer:
    """Of up to 600 million products, so that neither call overhead nor patience decides."""
    while True:
        kind = str(random.choice(KINDS))
        batch = _spread(random, 1, 64)
        inputs = _spread(random, 1, 600)
        outputs = _spread(random, 1, 600)
        if kind == "InnerProduct":
            layer = _inner_product(random, batch)
        else:
            layer = _convolution(random, kind, batch, inputs, outputs)
        if layer:
            return layer
