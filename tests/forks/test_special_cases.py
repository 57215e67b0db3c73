"""What a case's values and finite differences do not cover."""

import struct
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import pycaffe_lite as caffe
from pycaffe_lite.layer.forks.segmentation.lattice import Lattice
from tests.api.test_export import net_for
from tests.helpers import GAUSSIAN, assert_close, written
from tests.layers.cases import CASES, faces, sequences, vision
from tests.layers.cases.case import LABELS


def gradients(typed, layer, inputs, top_diff, tops=1):
    bottom, top = typed.set_up(layer, inputs, tops)
    layer.forward(bottom, top)
    top[0].diff[...] = top_diff
    layer.backward(top, [True] + [False] * len(bottom[1:]), bottom)
    return [blob.diff for blob in (bottom[0], *layer.blobs)]


def slopes(function, x):
    steps = np.eye(x.size).reshape(-1, *x.shape) * 1e-6
    return np.reshape([(function(x + step) - function(x - step)) / 2e-6 for step in steps], x.shape)


def test_centres_move_by_the_papers_rule(typed):
    layer, x = typed.layer("CenterLoss", num_output=4, center_filler=GAUSSIAN), typed.gaussian(4, 5)
    dx, dcentres = gradients(typed, layer, [x, LABELS], 3)
    away = x - layer.blobs[0].data[LABELS].astype(float)
    typed.assert_close(dx, 3 * away / 4)
    typed.assert_close(dcentres, [-away[1] / 2, -away[2] / 2, -(away[0] + away[3]) / 3, 0 * x[0]])


@pytest.mark.parametrize("margin", [1, 2, 3, 4])
def test_sphereface_passes_back_a_margin_of_unit_length(typed, margin):
    layer = typed.layer("MarginInnerProduct", type=margin - 1, base=0.5, **faces.ROWS)
    x, dy = typed.gaussian(1, 5).astype(float), np.array([[1.0, 2, 3]])
    dx, dw = gradients(typed, layer, [x, [1]], dy)
    rows = layer.blobs[0].data.astype(float)
    slope = slopes(lambda x: faces.sphere(x, np.ones(1), rows, margin, 0)[0, 1], x)[0]
    factors = np.linalg.lstsq(np.c_[rows[1], x[0]], slope, rcond=None)[0]
    own = (slope / np.linalg.norm(factors) + 0.5 * rows[1]) / 1.5
    assert_close(dx[0], rows[0] + 2 * own + 3 * rows[2])
    typed.assert_close(dw, dy.T @ x)


@pytest.mark.parametrize(
    ("kind", "settings", "weight"),
    [("CtcLoss", {"alphabet_size": 3, "time_step": 4}, 3), ("WarpCTCLoss", {}, 1)],
)
def test_ctc_passes_back_the_gradient_of_the_sum(typed, kind, settings, weight):
    x = typed.gaussian(4, 2, 3).astype(float)
    (dx,) = gradients(typed, typed.layer(kind, **settings), [x, sequences.STRINGS], 3)
    assert_close(dx, weight * 2 * slopes(lambda x: sequences.ctc(x, [[1, 2], [2, 2]]), x), 1e-5)


def test_a_string_that_cannot_fit_costs_nothing(typed):
    layer, inputs = typed.layer("WarpCTCLoss"), [typed.gaussian(2, 1, 3), [[1, 1]]]
    assert typed.forward(layer, inputs) == [0]
    assert not gradients(typed, layer, inputs, 1)[0].any()


def test_nvidias_running_statistics(typed):
    layer = typed.layer("BatchNorm", scale_bias=True, moving_average_fraction=0.75)
    batches = typed.gaussian(3, 6, 2).astype(float)
    for x in batches:
        typed.forward(layer, [x])
    for blob, moments in zip(layer.blobs, [batches.mean(1), batches.var(1) + 1e-5], strict=False):
        assert_close(blob.data, 0.75 * moments[1] + 0.25 * moments[2], 1e-6)


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
def test_the_gradient_through_a_dense_blocks_bottleneck(typed, phase):
    if typed.dtype == np.float32:
        pytest.skip("single precision's differences are too rough for four normalizations")
    settings = vision.DENSE | vision.KINKED | {"Filter_Filler": GAUSSIAN, "use_BC": True}
    layer = typed.layer("DenseBlock", phase=phase, **settings)
    typed.check_gradient(layer, [typed.gaussian(2, 2, 3, 2)])


def test_insanity_draws_a_divisor_for_each_value(typed):
    layer, x = typed.layer("Insanity", lb=2, ub=4), np.tile([-1.0, 1], (2000, 1))
    bottom, top = typed.set_up(layer, [x])
    layer.forward(bottom, top)
    top[0].diff[...] = 1
    layer.backward(top, [True], bottom)
    typed.assert_close(bottom[0].diff, top[0].data / x)
    assert_close(np.percentile(-1 / top[0].data[:, 0], [0, 50, 100]), [2, 3, 4], 0.03)


def test_the_lattice_resembles_a_gaussian():
    random = np.random.default_rng(0)
    places, values = random.uniform(0, 8, (600, 2)), random.normal(size=(600, 1))
    weights = np.exp(-((places[:, None] - places) ** 2).sum(2) / 2)
    expected = weights @ values / weights.sum(1, keepdims=True)
    assert np.corrcoef(Lattice(places).forward(values)[:, 0], expected[:, 0])[0, 1] > 0.99


def test_meanfield(typed):
    """With thetas this large, both filters take the mean of the picture."""
    written("spatial.par", "1 2")
    written("bilateral.par", "0.5 0.5")
    wide = dict.fromkeys(["theta_alpha", "theta_beta", "theta_gamma"], 1e9)
    unary, scores, picture = inputs = [typed.gaussian(1, n, 3, 4) for n in (2, 2, 3)]
    for _ in range(2):
        mean = special.softmax(scores, 1).mean((2, 3), keepdims=True)
        scores = unary + mean * np.reshape([1.5, 2.5], (2, 1, 1))
    layer = typed.layer("MultiStageMeanfield", num_iterations=2, **wide)
    assert_close(typed.forward(layer, inputs)[0], scores, 1e-5)
    typed.check_gradient(
        typed.layer("MultiStageMeanfield", num_iterations=2, theta_gamma=1), [unary, unary, picture]
    )


def test_flo_files(typed):
    flow = typed.gaussian(1, 2, 3, 4)
    typed.forward(typed.layer("FLOWriter", file="out.flo"), [flow], 0)
    pairs = flow[0].transpose(1, 2, 0).astype("<f4").tobytes()
    assert Path("out.flo").read_bytes() == struct.pack("<fii", 202021.25, 4, 3) + pairs


def is_in_opencv(case):
    is_scaling = (
        case.kind == "BatchNorm" and case.settings.get("scale_bias") and "phase" in case.settings
    )
    is_product = case.kind == "Correlation" and "correlation_type" not in case.settings
    return is_scaling or is_product or case.kind in ("FlowWarp", "Reorg")


@pytest.mark.parametrize("case", [*filter(is_in_opencv, CASES)], ids=lambda case: case.kind)
def test_against_opencv(on_cpu, case):
    cv2 = pytest.importorskip("cv2")
    arrays = {f"x{i}": x.astype("f")[:1] for i, x in enumerate(case.arrays(on_cpu))}
    net = net_for(case, arrays)
    message = caffe.proto.caffe_pb2.NetParameter(
        input=arrays,
        input_shape=[{"dim": x.shape} for x in arrays.values()],
        layer=[net.layer_dict["subject"].layer_param],
    )
    message.layer[0].ClearField("blobs")
    net.save("weights")
    peer = cv2.dnn.readNetFromCaffe(written("net", str(message)), "weights")
    for name, x in arrays.items():
        peer.setInput(x, name)
    assert_close(net.forward(**arrays)["y0"], peer.forward(), 1e-5)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.kind)
def test_every_layer_freezes(typed, case):
    arrays = {f"x{i}": x for i, x in enumerate(case.arrays(typed))}
    net = net_for(case, arrays, typed.dtype)
    frozen = net.freeze().forward(**arrays)
    for name, expected in net.forward(**arrays).items():
        assert_close(frozen[name], expected)
