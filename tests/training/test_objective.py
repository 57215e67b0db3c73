import numpy as np
import pytest

import pycaffe_lite as caffe
from tests.helpers import dense, inputs, layer, written

FIXED = "param { lr_mult: 0 } param { lr_mult: 0 }"
FC = dense("fc", "x", 2)
OWN = layer("Python", "own", "fc", f'python_param {{ module: "{__name__}" layer: "Pull" }}')


class Pull(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data.sum()

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = 1


def loss(bottom, more=""):
    return layer("Reduction", "loss", bottom, f"loss_weight: 1 {more}")


def solver_of(net, settings="base_lr: 0.5 max_iter: 2"):
    text = f'net_param {{ {inputs(x=(1, 3))} {net} }} lr_policy: "fixed" {settings}'
    return caffe.get_solver(written("s.prototxt", text))


@pytest.mark.parametrize("run", [caffe.Solver.solve, lambda solver: solver.step(1)])
@pytest.mark.parametrize(
    ("net", "words"),
    [
        (FC + OWN, ["no loss", "'own'", "loss_weight: 1"]),
        (FC + "force_backward: true", ["no loss"]),
        (FC + loss("fc", "include { phase: TEST }"), ["no loss", "TRAIN"]),
        (FC + loss("x"), ["'loss' reaches no weight"]),
        (FC + loss("fc", "propagate_down: false"), ["reaches no weight", "propagate_down"]),
        (dense("fc", "x", 2, FIXED) + dense("side", "x", 2) + loss("fc"), ["reaches no weight"]),
        (dense("fc", "x", 2, FIXED) + loss("fc"), ["lr_mult 0"]),
        (loss("x"), ["no weights"]),
    ],
)
def test_a_net_with_nothing_to_minimise_warns_once(net, words, run, caplog):
    solver = solver_of(net)
    run(solver)
    solver.step(1)
    [warning] = caplog.messages
    assert all(word in warning for word in ["s.prototxt", *words]), warning


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("max_iter: 2", "base_lr"),
        ("base_lr: 1", "max_iter"),
        ("base_lr: 1 max_iter: 2 clip_gradients: 0", "clip_gradients"),
    ],
)
def test_settings_that_learn_nothing_warn(settings, cause, caplog):
    solver_of(FC + loss("fc"), settings).solve()
    [warning] = caplog.messages
    assert cause in warning


def test_a_gradient_that_happens_to_be_zero_is_no_cause(caplog):
    shared = 'param { name: "w" } param { lr_mult: 0 }'
    solver = solver_of(dense("side", "x", 2, shared) + dense("fc", "x", 2, shared) + loss("fc"))
    solver.step(1)
    assert (solver.net.params["fc"][0].asum_diff(), caplog.messages) == (0, [])


@pytest.mark.parametrize("way", ["apply_update", "callback", "force_backward"])
def test_gradients_without_a_loss_train_quietly(way, caplog):
    solver = solver_of(FC + OWN + f"force_backward: {int(way == 'force_backward')}")
    bias = solver.net.params["fc"][1]
    if way == "callback":
        solver.add_callback(lambda: None, lambda: bias.diff.fill(1))
    if way == "apply_update":
        bias.diff.fill(1)
        solver.apply_update()
    else:
        solver.step(1)
    np.testing.assert_array_equal(bias.data, [-0.5, -0.5])
    assert not caplog.messages
