import math

import numpy as np
import onnxruntime
import pytest
import scipy.special

import pycaffe_lite as caffe
from pycaffe_lite import formula as f
from tests.helpers import (
    assert_close,
    conv,
    dense,
    inputs,
    layer,
    net_of,
    pinned,
    randomize,
    tolerance_of,
    written,
)


def register(function, name="Own", **members):
    members["formula"] = staticmethod(function)
    return caffe.register_layer(name)(type(name, (caffe.FormulaLayer,), members))


def exported(net, **feed):
    caffe.export_onnx(net, "net.onnx")
    session = onnxruntime.InferenceSession("net.onnx")
    feed = {name: np.asarray(x, np.float32) for name, x in feed.items()}
    return dict(zip(net.outputs, session.run(net.outputs, feed), strict=True))


FUNCTIONS = {
    "hard swish": (
        lambda x: x * f.minimum(f.maximum(x + 3, 0), 6) / 6,
        lambda x: x * np.clip(x + 3, 0, 6) / 6,
    ),
    "exp and log": (
        lambda x: f.log(1 + f.exp(x)) - f.log1p(x * x),
        lambda x: np.logaddexp(x, 0) - np.log1p(x * x),
    ),
    "tanh and sqrt": (
        lambda x: f.tanh(-x) / f.sqrt(abs(x) + 1),
        lambda x: np.tanh(-x) / np.sqrt(abs(x) + 1),
    ),
    "gates": (
        lambda x: f.sigmoid(x) * f.softplus(2 * x),
        lambda x: scipy.special.expit(x) * np.logaddexp(2 * x, 0),
    ),
    "powers": (lambda x: x**3 + 2**x + (x * x + 1) ** -0.5 + (x * x + 1) ** x,) * 2,
    "where": (
        lambda x: f.where((x > 0) & ~(x >= 1) | (x < -1), x * x, f.floor(x) + 1 / x),
        lambda x: np.where((x > 0) & ~(x >= 1) | (x < -1), x * x, np.floor(x) + 1 / x),
    ),
    "remainders": (lambda x: x % 0.5 + x // 0.5,) * 2,
    "divmod": (lambda x: sum(divmod(x, 0.5)) + np.float32(3) % (x * x + 4),) * 2,
    "either": (lambda x: (x > 0) ^ (x > 0.5),) * 2,
    "numbers": (
        lambda x: np.float32(2) * x / f.sqrt(2) + np.array([3]) - (np.float64(0) < x),
        lambda x: 2 * x / math.sqrt(2) + 3 - (x > 0),
    ),
    "line": (lambda x: 2 * (x + 1) + 3,) * 2,
    "clamp": (lambda x: f.minimum(f.maximum(x, -1), 0.5), lambda x: np.clip(x, -1, 0.5)),
    "constant": (lambda x: 4, lambda x: np.full_like(x, 4)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradient(typed, name):
    function, reference = FUNCTIONS[name]
    register(function)
    x = typed.distinct(2, 3, 5)
    typed.check_forward(typed.layer("Own"), [x], reference)
    typed.check_gradient(typed.layer("Own"), [x], step=1e-3 if x.itemsize == 4 else 1e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_frozen_and_exported(on_cpu, name):
    function, reference = FUNCTIONS[name]
    register(function)
    x = on_cpu.distinct(2, 3, 5)
    net = net_of(inputs(x=x.shape) + layer("Own", "y", "x"), dtype=x.dtype)
    on_cpu.assert_close(net.freeze().forward(x=x)["y"], reference(x.astype(float)))
    assert_close(exported(net, x=x)["y"], reference(x.astype(float)), 1e-5)


def test_log1p_is_exported_without_losing_small_values():
    register(f.log1p)
    x = np.float32([1e-12, -1e-6, 0.009, 0.011, 3])
    net = net_of(inputs(x=x.shape) + layer("Own", "y", "x"))
    np.testing.assert_allclose(exported(net, x=x)["y"], np.log1p(x), rtol=1e-5)


def test_a_formula_layer_may_have_a_reshape_of_its_own():
    register(lambda x: 2 * x, reshape=lambda self, bottom, top: top[0].reshape(*bottom[0].shape))
    net = net_of(inputs(x=(1,)) + layer("Own", "y", "x"))
    net.forward()
    net.blobs["x"].reshape(3)
    assert net.forward(x=[1, 2, 3])["y"].tolist() == [2, 4, 6]


def gradient_at(function, x):
    register(function)
    net = net_of("force_backward: true " + inputs(x=[len(x)]) + layer("Own", "y", "x"))
    net.forward(x=x)
    return net.backward(y=np.ones(len(x)))["x"].tolist()


def test_gradients_at_the_edges():
    assert gradient_at(f.sigmoid, [-200, 0, 200]) == [0, 0.25, 0]
    assert gradient_at(f.softplus, [-200, 0, 200]) == [0, 0.5, 1]
    assert gradient_at(lambda x: f.where(x > 0, f.sqrt(x), 0), [-1, 0, 4]) == [0, 0, 0.25]
    assert gradient_at(lambda x: f.sqrt(f.maximum(x, 0)), [-1, 0, 4]) == [0, 0, 0.25]
    assert gradient_at(lambda x: f.maximum(x, 0) ** 0.5, [-1, 0, 4]) == [0, 0, 0.25]
    assert gradient_at(lambda x: x**0, [0, 3]) == [0, 0]


@pytest.mark.parametrize(
    "shapes", [[(2, 3, 4), (2, 3, 4)], [(2, 3, 4), (3, 1)], [(2, 1, 4), (1, 3, 1)], [(), (5,)]]
)
def test_bottoms_broadcast_into_several_tops(typed, shapes):
    register(lambda a, b: (a * f.tanh(b), a + 1))
    a, b = (typed.gaussian(*shape) for shape in shapes)
    expected = np.broadcast_arrays(a * np.tanh(b.astype(float)), a + 1.0)
    typed.check_forward(typed.layer("Own"), [a, b], expected)
    typed.check_gradient(typed.layer("Own"), [a, b], tops=2)
    text = inputs(a=a.shape, b=b.shape) + layer("Own", "own", "a b", tops="y z")
    net = net_of(text, dtype=typed.dtype)
    for found in net.freeze().forward(a=a, b=b), exported(net, a=a, b=b):
        assert_close(found["y"], expected[0])
        assert_close(found["z"], expected[1])


def test_in_place_and_overwritten_again(typed):
    register(lambda x, gate: x * x * gate)
    text = "force_backward: true " + inputs(x=(2, 3), gate=(3,)) + layer("Power", "y", "x")
    text += layer("Own", "own", "y gate", tops="y") + layer("TanH", "tanh", "y", tops="y")
    net = net_of(text, dtype=typed.dtype)
    x, gate = typed.gaussian(2, 3), typed.gaussian(3)
    y = np.tanh(x.astype(float) ** 2 * gate)
    typed.assert_close(net.forward(x=x, gate=gate)["y"], y)
    found = net.backward(y=np.ones((2, 3)))
    typed.assert_close(found["x"], (1 - y * y) * 2 * x * gate)
    typed.assert_close(found["gate"], ((1 - y * y) * x * x).sum(0))


class Gain(caffe.FormulaLayer):
    """Its attributes have names that the library's own layers use too."""

    def __init__(self):
        self.name = self.weights = self.bottoms = self.form = None

    def setup(self, bottom, top):
        self.scale = self.extra_params["gain_param"]["k"]

    def formula(self, x):
        return f.tanh(x) * self.scale * FACTOR


FACTOR = 1


def test_each_instance_follows_its_own_constants(typed, monkeypatch):
    caffe.register_layer("Gain")(Gain)
    text = layer("Gain", "a", "x", "gain_param { k: 2 }")
    text += layer("Gain", "b", "x", "gain_param { k: 3 }")
    net = net_of(inputs(x=(1,)) + text, dtype=typed.dtype)

    def gains(runner):
        return [round(y.item() / math.tanh(1), 4) for y in runner.forward(x=[1]).values()]

    assert gains(net) == [2, 3]
    net.layer_dict["a"].scale = 5
    frozen = net.freeze()
    monkeypatch.setitem(globals(), "FACTOR", 10)
    assert gains(net) == [50, 30]
    assert gains(frozen) == [5, 3]


def test_it_learns_its_blobs_and_follows_a_changed_constant(typed):
    class Leak(caffe.FormulaLayer):
        floor = 0

        def setup(self, bottom, top):
            self.blobs.add_blob(bottom[0].shape[1])

        def formula(self, x, slope):
            return f.where(x > 0, x, x * slope) + self.floor

    caffe.register_layer("Leak")(Leak)
    text = inputs(x=(8, 2), target=(8, 2)) + layer("Leak", "y", "x")
    written("net", text + layer("EuclideanLoss", "loss", "y target"))
    settings = 'net: "net" base_lr: 1 lr_policy: "fixed"'
    solver = caffe.SGDSolver(written("solver", settings), dtype=typed.dtype)
    x = np.linspace(-2, 1, 16).reshape(8, 2)
    solver.net.blobs["x"].data[...] = x
    solver.net.blobs["target"].data[...] = np.where(x > 0, x, x * [0.25, -2])
    solver.step(40)
    assert_close(solver.net.params["y"][0].data, [0.25, -2])
    assert_close(solver.net.freeze(["y"]).forward(x=x)["y"], solver.net.blobs["target"].data)
    solver.net.layer_dict["y"].floor = 3
    solver.step(1)
    assert_close(solver.net.blobs["y"].data, solver.net.blobs["target"].data + 3)


@pytest.mark.parametrize(("name", "passes"), [("line", 0), ("clamp", 0), ("hard swish", 1)])
def test_it_fuses_with_its_neighbours(on_cpu, name, passes):
    register(FUNCTIONS[name][0])
    text = inputs(x=(1, 8, 9, 9)) + conv("c", "x", 8) + layer("Own", "y", "c")
    if passes:
        text += layer("Scale", "scale", "y", tops="y") + layer("Own", "again", "y", tops="y")
    net = randomize(net_of(text + dense("z", "y", 3), dtype=on_cpu.dtype))
    frozen, x = net.freeze(), on_cpu.gaussian(1, 8, 9, 9)
    with pinned("nhwc direct"):
        assert_close(frozen.forward(x=x)["z"], net.forward(x=x)["z"], tolerance_of(x.dtype))
    maps = [job for job in frozen.describe() if job.algorithm == "elementwise" and job.layer != "z"]
    assert len(maps) == passes + (name != "hard swish" and x.dtype == np.float64)  # its epilogue


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: x if x > 0 else 0, r"where\(condition"),
        (lambda x: max(x, 0), "maximum"),
        (lambda x: np.exp(x), "np.exp.*pycaffe_lite.formula"),
        (lambda x: np.maximum(0, x), "np.maximum.*pycaffe_lite.formula"),
        (lambda x: np.where(x > 0, x, 0), "np.where.*pycaffe_lite.formula"),
        (lambda x: np.clip(x, 0, 1), "np.clip"),
        (lambda x: np.asarray(x), "NumPy array"),
        (lambda x: math.exp(x), "math module"),
        (lambda x: math.trunc(x), "math module"),
        (lambda x: x.sum(), r"no \.sum"),
        (lambda x: x[0], "more than one element"),
        (lambda x: x * np.ones(3), "must be a bottom"),
        (lambda x: np.ones(3) * x, "must be a bottom"),
        (lambda x: None, "NoneType"),
        (lambda x, y: x, "1 bottom"),
        (lambda x: (x, x), "2 values for 1 tops"),
    ],
)
def test_what_cannot_be_traced_says_what_to_write(function, advice):
    register(function)
    with pytest.raises(caffe.CaffeError, match=f"net.prototxt: layer 'y'.*{advice}"):
        net_of(inputs(x=(3,)) + layer("Own", "y", "x"))


def test_bottoms_that_do_not_broadcast_are_refused():
    register(lambda a, b: a + b)
    frozen = net_of(inputs(a=(2, 3), b=(3,)) + layer("Own", "y", "a b")).freeze()
    with pytest.raises(caffe.CaffeError, match=r"layer 'y'.*do not broadcast"):
        frozen.forward(a=np.ones((2, 3)), b=np.ones(2))


def test_a_long_polynomial(typed):
    coefficients = typed.gaussian(150).astype(float)
    register(lambda x: horner(x, coefficients))
    x = typed.uniform(20, low=-0.9, high=0.9)
    typed.check_forward(typed.layer("Own"), [x], lambda x: np.polyval(coefficients, x))


def horner(x, coefficients):
    total = 0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total
