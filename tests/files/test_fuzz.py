"""Whatever the input, the outcome is a result or a CaffeError. FUZZ_ROUNDS lengthens the runs.

Refusing everything would meet that, so each test also requires a share of its inputs to run.
"""

import contextlib
import math
import os
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from google.protobuf.message import DecodeError

import pycaffe_lite as caffe
from pycaffe_lite.errors import UnsupportedError
from pycaffe_lite.proto import reading
from pycaffe_lite.proto.caffe_pb2 import NetParameter
from tests.helpers import conv, dense, inputs, net_of, randomize
from tests.layers.cases import CASES
from tests.recordings.player import cases

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
ODD_NUMBERS = 0, 0, 1, 1, 2, 3, 7, -1, -5, 100, 2**31 - 1, 2**32 - 1
MAX_ELEMENTS = 10**6  # a larger net is valid, but only slow


def is_small(blobs):
    """As for the limit on elements, an empty axis does not make the others small."""
    return all(math.prod(filter(None, blob.shape)) <= MAX_ELEMENTS for blob in blobs)


def assert_shares(outcomes, **least):
    shares = {name: outcomes[name] / outcomes.total() for name in least}
    assert all(shares[name] >= least[name] for name in least), outcomes


def outcome_of(action, *arguments):
    try:
        return action(*arguments)
    except caffe.CaffeError:
        return "refused"


def exercise(text, phase):
    net = net_of(text, phase)
    if not all(map(is_small, [net.blobs.values(), *net.params.values()])):
        return "large"
    arrays = {name: np.ones(net.blobs[name].data.shape) for name in net.inputs}
    net.forward(**arrays)
    net.backward()
    net.freeze().forward(**arrays)
    return "ran"


def parsed(text):
    return reading.parse_text(text.encode(), NetParameter())


def words_of(text):
    words = re.findall(r"""#.*|"(?:\\.|[^"])*"|'(?:\\.|[^'])*'|[\w.+-]+|\S""", text)
    return [word for word in words if not word.startswith("#")]


@pytest.mark.parametrize("seed", range(4))
def test_mutated_prototxts(seed):
    random = np.random.default_rng(seed)
    texts = [
        entry["text"]
        for each in cases("layers", "nets")
        for entry in each.values[1]["files"].values()
        if "text" in entry
    ]
    outcomes = Counter()
    for _ in range(ROUNDS):
        text = texts[random.integers(len(texts))]
        words = words_of(text)
        respaced = "".join(word + random.choice([" ", "\t", "\r\n", "#'\n"]) for word in words)
        assert parsed(respaced) == parsed(text)
        numbers = [i for i, word in enumerate(words) if word.lstrip("-").isdigit()]
        for _ in range(random.integers(1, 4)):
            if numbers and random.random() < 0.85:
                words[random.choice(numbers)] = str(random.choice(ODD_NUMBERS))
            else:
                words[random.integers(len(words))] = random.choice([*words, ""])
        outcomes[outcome_of(exercise, " ".join(words), int(random.integers(2)))] += 1
    assert_shares(outcomes, ran=0.1, refused=0.3)


def run_layer(harness, case, settings, arrays):
    layer = harness.layer(case.kind, **settings)
    bottom, top = harness.set_up(layer, arrays, case.tops)
    if not is_small([*top, *layer.blobs]):
        return "large"
    layer.forward(bottom, top)
    with contextlib.suppress(UnsupportedError):  # a label has no gradient
        layer.backward(top, [True] * len(bottom), bottom)
    return "ran"


@pytest.mark.parametrize("seed", range(4))
def test_degenerate_shapes_and_settings(on_cpu, seed):
    random = np.random.default_rng(seed)
    outcomes = Counter()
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
        outcomes[outcome_of(run_layer, on_cpu, case, settings, arrays)] += 1
    assert_shares(outcomes, ran=0.3, refused=0.15)


def weights_of(net):
    return {name: [blob.data.tobytes() for blob in blobs] for name, blobs in net.params.items()}


def by_protobuf(content):
    """The values that another parser finds; None if it finds the file broken."""
    try:
        layers = NetParameter.FromString(content).layer
    except DecodeError:
        return None
    return {x.name: [np.float32(b.data).tobytes() for b in x.blobs] for x in layers if x.blobs}


def test_mutated_caffemodels():
    net, random = (
        randomize(net_of(inputs(x=(1, 1, 2, 2)) + conv("c", "x", 1, 1) + dense("y", "c", 1))),
        np.random.default_rng(0),
    )
    net.save("sound")
    outcomes = Counter()
    for _ in range(4 * ROUNDS):
        content = np.fromfile("sound", np.uint8)
        content[random.integers(len(content), size=2)] = random.integers(256, size=2)
        Path("w").write_bytes(
            content[: len(content) if random.random() < 0.8 else random.integers(len(content))]
        )
        before = weights_of(net)
        outcome = outcome_of(net.copy_from, "w") or "loaded"
        outcomes[outcome] += 1
        stored = by_protobuf(Path("w").read_bytes())
        if outcome == "refused":
            assert weights_of(net) == before
        elif stored is not None:
            assert weights_of(net) == {name: stored.get(name, old) for name, old in before.items()}
        assert net.forward()["y"].shape == (1, 1)
    assert_shares(outcomes, loaded=0.15, refused=0.3)
