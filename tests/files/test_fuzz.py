"""Whatever the input, the outcome is a result or a CaffeError. FUZZ_ROUNDS lengthens the runs."""

import contextlib
import math
import os
import re
from pathlib import Path

import numpy as np
import pytest

import pycaffe_lite as caffe
from tests.helpers import conv, dense, inputs, net_of, randomize
from tests.layers.cases import CASES
from tests.recordings.player import cases

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
ODD_NUMBERS = 0, 0, 1, 1, 2, 3, 7, -1, -5, 100, 2**31 - 1, 2**32 - 1
MOST_ELEMENTS = 10**6  # a larger net is valid, but only slow


def is_small(blobs):
    """As for the limit on elements, an empty axis does not make the others small."""
    return all(math.prod(filter(None, blob.shape)) <= MOST_ELEMENTS for blob in blobs)


def exercise(net):
    if not all(map(is_small, [net.blobs.values(), *net.params.values()])):
        return
    arrays = {name: np.ones(net.blobs[name].data.shape) for name in net.inputs}
    net.forward(**arrays)
    net.backward()
    net.freeze().forward(**arrays)


@pytest.mark.parametrize("seed", range(4))
def test_mutated_prototxts(seed):
    random = np.random.default_rng(seed)
    texts = [
        entry["text"]
        for each in cases("layers", "nets")
        for entry in each.values[1]["files"].values()
        if "text" in entry
    ]
    for _ in range(ROUNDS):
        words = re.findall(
            r'"[^"]*"|[\w.+-]+|\S', re.sub("#.*", "", texts[random.integers(len(texts))])
        )
        numbers = [i for i, word in enumerate(words) if word.lstrip("-").isdigit()]
        for _ in range(random.integers(1, 4)):
            if numbers and random.random() < 0.85:
                words[random.choice(numbers)] = str(random.choice(ODD_NUMBERS))
            else:
                words[random.integers(len(words))] = random.choice([*words, ""])
        with contextlib.suppress(caffe.CaffeError):
            exercise(net_of(" ".join(words), int(random.integers(2))))


@pytest.mark.parametrize("seed", range(4))
def test_degenerate_shapes_and_settings(on_cpu, seed):
    random = np.random.default_rng(seed)
    for _ in range(2 * ROUNDS):
        case, (old, new) = CASES[random.integers(len(CASES))], random.integers([1, 0], [6, 4])
        settings = {
            k: int(random.choice(ODD_NUMBERS)) if type(v) is int and random.random() < 0.3 else v
            for k, v in case.settings.items()
        }
        rank = random.choice([0, 1, 2, 3, 9, 9, 9, 9, 9])
        arrays = [
            np.resize(x, [new if n == old else n for n in x.shape[:rank]])
            for x in case.arrays(on_cpu)
        ]
        with contextlib.suppress(caffe.CaffeError):
            layer = on_cpu.layer(case.kind, **settings)
            bottom, top = on_cpu.set_up(layer, arrays, case.tops)
            if is_small([*top, *layer.blobs]):
                layer.forward(bottom, top)
                layer.backward(top, [True] * len(bottom), bottom)


def test_mutated_caffemodels():
    net, random = (
        randomize(net_of(inputs(x=(1, 1, 2, 2)) + conv("c", "x", 1, 1) + dense("y", "c", 1))),
        np.random.default_rng(0),
    )
    net.save("sound")
    for _ in range(4 * ROUNDS):
        content = np.fromfile("sound", np.uint8)
        content[random.integers(len(content), size=2)] = random.integers(256, size=2)
        Path("w").write_bytes(
            content[: len(content) if random.random() < 0.8 else random.integers(len(content))]
        )
        with contextlib.suppress(caffe.CaffeError):
            net.copy_from("w")
        assert net.forward()["y"].shape == (1, 1)
