"""The compiled planner: its shapes and views, its arena, and the order of its jobs."""

import itertools

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.backend.cpu import _plan
from pycaffe_lite.backend.cpu._arena import Arena
from pycaffe_lite.ir.options import changed_options
from tests.engine.test_sizes import random_chain
from tests.helpers import algorithms, assert_close, conv, inputs, layer, net_of, pinned, randomize
from tests.random_nets import random_net, resized

ARENA = 1  # the number of its buffers
PINS = [(), ("nhwc direct", "no bands"), ("nhwc winograd6", "no bands"), ("nhwc direct", "bands")]


def head(name, source, filters, kernel):
    text = conv(name, source, filters, kernel, f"pad: {kernel // 2}")
    text += layer("Permute", f"{name}_p", name, "permute_param { order: [0, 2, 3, 1] }")
    return text + layer("Flatten", f"{name}_f", f"{name}_p")


def priors(name, source):
    settings = "prior_box_param { min_size: 9 max_size: 20 aspect_ratio: 2 clip: true }"
    return layer("PriorBox", name, f"{source} x", settings)


TRUNK = (
    inputs(x=(1, 3, 20, 24)) + conv("a", "x", 24, 3, "pad: 1") + conv("b", "a", 32, 3, "stride: 2")
)
DETECTOR = (
    TRUNK
    + head("loc_a", "a", 16, 3)
    + head("conf_a", "a", 42, 3)
    + head("loc_b", "b", 24, 1)
    + head("conf_b", "b", 63, 1)
    + layer("Concat", "loc", "loc_a_f loc_b_f")
    + layer("Concat", "conf", "conf_a_f conf_b_f")
    + priors("priors_a", "a")
    + priors("priors_b", "b")
    + layer("Concat", "priors", "priors_a priors_b", "concat_param { axis: 2 }")
)
MOVERS = {
    "detector": DETECTOR,
    "shuffle": TRUNK
    + layer("ShuffleChannel", "s", "b", "shuffle_channel_param { group: 4 }")
    + conv("y", "s", 8, 3, "group: 2 pad: 1"),
    "slices": TRUNK
    + layer("Slice", "s", "a", "slice_param { slice_point: [5, 13] }", "s0 s1 s2")
    + conv("c", "s1", 20, 3, "pad: 1")
    + layer("Concat", "j", "s2 c s0 c")
    + conv("y", "j", 9, 3),
    "halves of the lines": TRUNK
    + layer("Slice", "s", "a", "slice_param { axis: 2 }", "s0 s1")
    + conv("c0", "s0", 16, 3)
    + conv("c1", "s1", 16, 3)
    + layer("Concat", "j", "c1 c0", "concat_param { axis: 2 }")
    + conv("y", "j", 8, 3),
    "crop": TRUNK
    + conv("u", "b", 24, 2, "stride: 2", "Deconvolution")
    + layer("Crop", "c", "a u", "crop_param { offset: 1 }")
    + layer("Eltwise", "e", "c u", "eltwise_param { operation: MAX }")
    + conv("y", "e", 8, 1),
    "a slice across two parts": TRUNK
    + conv("c", "a", 32, 3, "stride: 2")
    + layer("Concat", "j", "b c")
    + layer("Slice", "s", "j", "slice_param { slice_point: [8, 40] }", "s0 s1 s2")
    + conv("y", "s1", 16, 1),
    "batches side by side": TRUNK
    + conv("c", "a", 32, 3, "stride: 2")
    + layer("Concat", "j", "b c", "concat_param { axis: 0 }")
    + layer("Pooling", "y", "j", "pooling_param { kernel_size: 3 stride: 2 pad: 1 }"),
}
# Its tasks are cut along the filters, and Winograd's share one transform in the arena.
HEAVY = (
    inputs(x=(1, 200, 14, 14))
    + conv("a", "x", 300, 3, "pad: 1")
    + conv("b", "x", 300, 3)
    + conv("c", "a", 900, 1)
    + conv("d", "c", 300, 3)
    + layer("Eltwise", "y", "b d")
)


def plans_of(frozen):
    return [prepared._last for prepared in frozen._last_run]


@pytest.mark.parametrize("pins", PINS[:3])
@pytest.mark.parametrize("name", MOVERS)
def test_views_and_copies_against_net(name, pins):
    net = randomize(net_of(MOVERS[name]))
    frozen = net.freeze()
    random = np.random.default_rng(0)
    for shape in (1, 3, 20, 24), (3, 3, 12, 9), (2, 3, 38, 5):
        x = random.normal(size=shape)
        with pinned(*pins):
            found = frozen.forward(x=x)
        for output, expected in resized(net, x).forward().items():
            assert_close(found[output], expected)


def test_a_detectors_heads_write_straight_into_their_concat():
    frozen = net_of(DETECTOR).freeze()
    with pinned("nhwc direct"):
        frozen.forward(x=np.ones((1, 3, 20, 24)))
    assert algorithms(frozen) == ["nhwc reorder", *["nhwc direct"] * 6, *["nchw priors"] * 2]


def test_the_arena_fills_the_lowest_gap_of_those_that_are_done_with():
    arena = Arena(5)
    lives = [(1000, 0, 1), (200, 0, 3), (1000, 1, 2), (700, 2, 3), (300, 2, 3)]
    assert [arena.place(*life) for life in lives] == [0, 1024, 1280, 0, 2304]
    assert arena.size == 2816


@pytest.mark.parametrize("threads", [1, 7])
@pytest.mark.parametrize("seed", range(10))
def test_live_arrays_never_overlap(seed, threads):
    random = np.random.default_rng(seed)
    net = net_of(random_net(random) if seed < 8 else HEAVY)
    frozen = net.freeze()
    with pinned(*PINS[(seed + 1) % 4]), changed_options(threads=threads):
        frozen.forward(x=np.ones((2, net.blobs["x"].channels, 11, 17)))
    (plan,) = plans_of(frozen)
    users = {}
    for position, call in enumerate(plan.calls):
        for buffer in filter(None, [*call.buffers, call.workspace]):
            if buffer.number == ARENA:
                users.setdefault(buffer, []).append(position)
    assert users
    assert all(buffer.offset + buffer.size <= plan.arena_bytes for buffer in users)
    for a, b in itertools.combinations(users, 2):
        if users[a][0] <= users[b][-1] and users[b][0] <= users[a][-1]:
            assert a.offset + a.size <= b.offset or b.offset + b.size <= a.offset


def test_the_arena_of_a_chain_holds_two_images():
    text = inputs(t0=(1, 16, 32, 32))
    text += "".join(conv(f"t{n + 1}", f"t{n}", 16, 1) for n in range(12))
    frozen = net_of(text).freeze()
    with pinned("nhwc direct", "no bands"), changed_options(threads=2):
        frozen.forward(t0=np.ones((1, 16, 32, 32)))
    assert plans_of(frozen)[0].arena_bytes < 2.1 * 4 * 16 * 32 * 32


@pytest.fixture
def in_both_orders():
    """Runs a pass in the jobs' order, and then with each task as early as its dependencies let it.

    A pass on other values comes between, so that the arena holds nothing that is right.
    """

    def run(forward, x):
        log = np.empty(2**20, np.int64)
        results = []
        _plan.record_tasks(lambda: results.append(forward(x)), log)
        forward(-3 * x)
        _plan.run_latest_first(True)
        results.append(forward(x))
        _plan.run_latest_first(False)
        for name, expected in results[0].items():
            np.testing.assert_array_equal(results[1][name], expected)

    yield run
    _plan.run_latest_first(False)


@pytest.mark.parametrize("threads", [2, 16])
@pytest.mark.parametrize("pins", PINS)
@pytest.mark.parametrize("seed", range(len(MOVERS)))
def test_the_order_of_tasks_changes_no_bit(in_both_orders, seed, pins, threads):
    random = np.random.default_rng([seed, threads])
    shape = seed % 2 + 1, 3, 2 * int(random.integers(35, 50)), int(random.integers(70, 100))
    for text in random_net(random), random_chain(random, shape), list(MOVERS.values())[seed]:
        frozen = randomize(net_of(text)).freeze(precision="fast" if seed == 5 else "full")
        with pinned(*pins), changed_options(threads=threads):
            in_both_orders(lambda x, frozen=frozen: frozen.forward(x=x), random.normal(size=shape))


@pytest.mark.parametrize("threads", [2, 16])
def test_large_weights_in_any_order(in_both_orders, threads):
    frozen = randomize(net_of(HEAVY)).freeze()
    x = np.random.default_rng(0).normal(size=(1, 200, 14, 14))
    for pin in "nhwc direct", "nhwc winograd4":
        with pinned(pin), changed_options(threads=threads):
            in_both_orders(lambda x: frozen.forward(x=x), x)


@pytest.mark.parametrize("seed", range(8))
def test_the_order_of_a_nets_tasks_changes_no_bit(in_both_orders, seed):
    random = np.random.default_rng(seed)
    net = randomize(net_of("force_backward: true " + random_net(random)))
    x = random.normal(size=(2, 3, 40, 33))
    resized(net, x)

    def both_ways(x):
        net.clear_param_diffs()
        tops = {name: y.copy() for name, y in net.forward(x=x).items()}
        diffs = net.backward(**tops)
        diffs |= {name: blobs[0].diff for name, blobs in net.params.items()}
        return tops | {f"{name} diff": values.copy() for name, values in diffs.items()}

    with changed_options(threads=7):
        both_ways(x)
        in_both_orders(both_ways, x)


def test_branches_wait_for_their_source_alone():
    text = inputs(x=(1, 16, 40, 40)) + conv("a", "x", 64, 1)
    text += conv("b", "a", 64, 1) + conv("c", "a", 64, 3, "pad: 1")
    frozen = net_of(text + layer("Concat", "j", "b c") + conv("y", "j", 64, 1)).freeze()
    with pinned("nhwc direct", "no bands"), changed_options(threads=16):
        frozen.forward(x=np.ones((1, 16, 40, 40)))
    calls = plans_of(frozen)[0].calls
    assert [call.layer for call in calls] == ["a", "a", "b", "c", "y", "y"]
    assert [call.waits_for for call in calls] == [0, 1, 0, 0, 0, 1]
    assert [call.follows for call in calls] == [0, 0, 0b1, 0b10, 0b11, 0]


def test_describe_lists_the_jobs_of_the_last_pass():
    text = inputs(x=(1, 8, 30, 30)) + conv("c", "x", 32) + layer("ReLU", "r", "c", tops="c")
    frozen = net_of(text + layer("Pooling", "y", "c", "pooling_param { kernel_size: 2 }")).freeze()
    with pytest.raises(caffe.CaffeError, match="call forward"):
        frozen.describe()
    with pinned("nhwc winograd4", "no bands"):
        frozen.forward(x=np.ones((1, 8, 30, 30)))
    jobs = frozen.describe()
    assert [job[:3] for job in jobs[1:3]] == [("c", "winograd4", "NHWC"), ("y", "max_pool", "NHWC")]
    assert 0 < jobs[1].milliseconds < 1e4
    assert str(jobs).splitlines()[2].split()[:3] == ["c", "winograd4", "NHWC"]
