"""Every algorithm, in every instruction set, against the reference path in float64."""

import itertools
from collections import defaultdict

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.backend.cpu.conv.algorithms import ALGORITHMS
from pycaffe_lite.backend.mode import active
from pycaffe_lite.ir import formula
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import NotAView, Tensor
from tests.helpers import algorithms, assert_close, conv, inputs, layer, net_of, pinned, randomize

SEEDS = range(4)
TIES_AND_NANS = 0.4, 0.3, 0.2, 0.05, 0.05


def results(text, dtype, seed):
    net = randomize(net_of(f"force_backward: true {text}", dtype=dtype), seed)
    random = np.random.default_rng(seed)
    x = random.normal(size=net.blobs["x"].shape).astype(np.float32)
    y = net.forward(x=x)["y"]
    dx = net.backward(y=random.normal(0.5, size=y.shape))["x"]  # so no bias gradient cancels to 0
    frozen = net.freeze()
    found = [y, dx, *(blob.diff for blob in net.params.get("y", [])), frozen.forward(x=x)["y"]]
    return found, algorithms(frozen)


def compare(text, seed, algorithm=None, isa=None):
    """Returns the algorithms that the frozen net ran."""
    with pinned("reference"):
        expected = results(text, np.float64, seed)[0]
    with pinned(algorithm, isa=isa):
        found, ran = results(text, np.float32, seed)
    for number, pair in enumerate(zip(found, expected, strict=True)):
        try:
            assert_close(*pair, tolerance=2e-5)
        except AssertionError as error:
            raise AssertionError(f"result {number} of\n{text}") from error
    return ran


@pytest.fixture
def nchw_runs(monkeypatch):
    """The directions in which each nchw algorithm was bound."""
    directions = defaultdict(set)

    def spying(name, bind):
        def spy(op, machine):
            directions[name].add(op.direction)
            return bind(op, machine)

        return spy

    for name, algorithm in ALGORITHMS.items():
        spy = algorithm._replace(bind=spying(name, algorithm.bind))
        monkeypatch.setitem(ALGORITHMS, name, spy)
    return directions


def random_convolution(random, kind, algorithm="any"):
    axes = random.choice([2, 2, 2, 3] if algorithm[-1] in "46" else [1, 2, 2, 2, 3])
    kernel = random.choice([1, 1, 2, 3, 3, 5, 7 + 11 * (axes == 1)], axes)
    stride = random.choice([1, 1, 2, 3], axes)
    dilation = random.choice([1, 1, 1, 2], axes)
    if "winograd" in algorithm:
        stride = np.minimum(stride, 2)
        dilation[stride > 1] = 1
        kernel[-2:] = random.choice([3, 3, 4, 5, 7]) + stride[-2:] - 1
    if "line" in algorithm and axes > 1:
        kernel[random.choice([-1, -2])] = 1
    group = random.choice([1, 1, 1, 2, 5, 19])
    widths = [1, 3, 8, 17, 70 // (axes - 1 or 1) ** 2] if group < 5 else [1, 1, 1, 2]
    channels, filters = random.choice(widths, 2)
    if algorithm == "lines":
        group, kind = 1, "Convolution"
        kernel[-1] += 1
        dilation[-1] = 1
    if algorithm == "dots":
        filters = random.integers(2, 8)
    pad = random.integers(0, 3, axes) * random.integers(2)
    size = (kernel - 1) * dilation + 1 + 2 * pad + random.integers(0, [60, 21, 6][axes - 1], axes)
    if kind == "Deconvolution":
        size = size // stride + 2 * pad + 1
    window = f"stride: {stride.tolist()} dilation: {dilation.tolist()} pad: {pad.tolist()}"
    shape = [random.choice([1, 2, 5]), group * channels, *size]
    settings = f"{window} group: {group}"
    return inputs(x=map(int, shape)) + conv(
        "y", "x", group * filters, kernel.tolist(), settings, kind
    )


KINDS = "Convolution", "Deconvolution"
TILED = "winograd4", "winograd6", "winograd_line"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("algorithm", ["direct", "im2col_gemm", "reordered", *TILED])
def test_nchw_convolution(isa, algorithm, seed, nchw_runs):
    random = np.random.default_rng([seed, len(algorithm), ord(algorithm[-1])])
    for kind in KINDS * 3:
        compare(random_convolution(random, kind, algorithm), seed, f"nchw {algorithm}", isa)
    assert len(nchw_runs[algorithm]) == (2 if algorithm == "reordered" else 3)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_cheapest_convolution(isa, seed, nchw_runs):
    random = np.random.default_rng(seed)
    for kind in KINDS * 3:
        compare(random_convolution(random, kind), seed, isa=isa)
    assert len(nchw_runs.keys() - {"reference"}) > 1


@pytest.mark.parametrize("pin", ["direct", "last direct", "nhwc im2col_gemm", "nchw dots"])
def test_a_pin_that_names_nothing_is_refused(pin):
    with pytest.raises(caffe.CaffeError, match=pin):
        compare(inputs(x=(1, 3, 5, 5)) + conv("y", "x", 4), 0, pin)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("algorithm", ["direct", "dots", "lines", *TILED])
def test_nhwc_convolution(isa, algorithm, seed):
    random = np.random.default_rng([seed, len(algorithm), ord(algorithm[-1]), 1])
    name = f"nhwc {algorithm}"
    ran = []
    for kind in KINDS * 3:
        text = random_convolution(random, kind, algorithm)
        ran += compare(text, seed, isa=isa, algorithm=name)
    assert ran.count(name) >= 2


@pytest.mark.parametrize(
    ("shape", "filters", "kernel", "more"),
    [
        ((1, 1300, 3, 3), 70, 1, ""),
        ((2, 200, 7, 7), 130, 3, "pad: 1"),
        ((1, 3, 40, 700), 5, 3, "pad: 1"),
        ((9, 48, 30, 30), 32, 3, ""),
        ((3, 16, 4, 4), 9, 4, ""),
        ((1, 96, 9, 11), 96, 3, "group: 96 pad: 1"),
        ((1, 330, 6, 6), 70, 4, "stride: 2 pad: 1"),
        ((3, 20, 2, 9), 9, 9, "pad: 4"),
        ((40, 20, 3, 3), 30, 7, "pad: 6 dilation: 2"),
    ],
    ids=[
        "deep",
        "heavy",
        "wide",
        "batched",
        "one_window",
        "depthwise",
        "strided",
        "idle_taps",
        "idle_dilated",
    ],
)
@pytest.mark.parametrize(
    "algorithm",
    [None, "nchw direct", "nchw im2col_gemm", "nchw reordered", "nchw winograd6", "nhwc direct"],
)
def test_convolutions_that_take_several_blocks(isa, algorithm, shape, filters, kernel, more):
    for kind in KINDS:
        text = inputs(x=shape) + conv("y", "x", filters, kernel, more, kind)
        compare(text, 0, isa=isa, algorithm=algorithm)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kernel", [3, 4, 5, 7])
def test_depthwise(isa, kernel, stride):
    random = np.random.default_rng([kernel, stride])
    for channels in 5, 16, 43, 72:
        shape = 2, channels, *map(int, random.integers(kernel, 16, 2))
        more = f"group: {channels} stride: {stride} pad: {random.integers(kernel)}"
        text = inputs(x=shape) + conv("y", "x", channels, kernel, more)
        ran = compare(text, 0, isa=isa, algorithm="nhwc depthwise")
        assert "nhwc depthwise" in ran


@pytest.mark.parametrize("stride", [1, 2, 3, 8])
def test_depthwise_deconvolution(isa, stride):
    random = np.random.default_rng(stride)
    for channels, kernel in (5, 2 * stride), (16, 3), (43, stride + 1):
        shape = 2, channels, *map(int, random.integers(3, 9, 2))
        more = f"group: {channels} stride: {stride} pad: {random.integers(2)}"
        text = inputs(x=shape) + conv("y", "x", channels, kernel, more, "Deconvolution")
        assert "nhwc depthwise" in compare(text, 0, "nhwc depthwise", isa)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("pad", [0, 1, 2, [2, 0]])
def test_nchw_depthwise(isa, pad, stride, nchw_runs):
    random = np.random.default_rng([np.sum(pad), stride])
    least = 3 - 2 * min(np.min(pad), 1)
    sizes = [(least, least), (3, 70), (110, 90), *random.integers(3, 36, (5, 2)).tolist()]
    for images, size in enumerate(sizes):
        shape = images % 3 + 1, 11, *map(int, size)
        more = f"group: 11 stride: {stride} pad: {pad} bias_term: {images % 2}"
        for kind in KINDS if min(size) > 2 else KINDS[:1]:
            text = inputs(x=shape) + conv("y", "x", 11, 3, more, kind)
            compare(text, 0, isa=isa, algorithm="nchw depthwise")
    assert len(nchw_runs["depthwise"]) == {1: 3, 2: 2}[stride]


def test_nchw_depthwise_keeps_a_nan_to_its_own_windows(isa):
    text = inputs(x=(2, 8, 6, 9)) + conv("y", "x", 8, 3, "group: 8 pad: 1")
    x = np.ones((2, 8, 6, 9), np.float32)
    x[0, 3, 0, 0] = x[1, 5, 5, 8] = np.nan
    expected = np.zeros(x.shape, bool)
    expected[0, 3, :2, :2] = expected[1, 5, 4:, 7:] = True
    with pinned("nchw depthwise", isa=isa):
        y = randomize(net_of(text)).forward(x=x)["y"]
    np.testing.assert_array_equal(np.isnan(y), expected)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_relu_in_place_goes_with_its_convolution(isa, algorithm):
    """The first pass runs the layers one by one, and the second as one program."""
    random = np.random.default_rng(len(algorithm))
    texts = [random_convolution(random, kind, algorithm) for kind in KINDS * 2]
    texts += [
        inputs(x=(2, 9, 7, 21)) + conv("y", "x", 9, 3, "group: 9 pad: 1"),
        inputs(x=(1, 900, 5, 5)) + conv("y", "x", 40, 1),
        inputs(x=(3, 300, 9, 9)) + conv("y", "x", 21, 1),
        inputs(x=(3, 5, 4, 4)) + conv("y", "x", 7, 4),
        inputs(x=(1, 5, 4, 9)) + conv("y", "x", 7, 3, "stride: 3", "Deconvolution"),
    ]
    for text in texts:
        with pinned(algorithm if algorithm == "reference" else f"nchw {algorithm}", isa=isa):
            plain = randomize(net_of(text))
            net = randomize(net_of(text + layer("ReLU", "relu", "y", tops="y")))
            x = random.normal(size=net.blobs["x"].shape)
            x.flat[0] = np.nan
            expected = np.maximum(plain.forward(x=x)["y"], 0)
            for _ in range(2):
                np.testing.assert_array_equal(net.forward(x=x)["y"], expected)


@pytest.mark.parametrize(
    ("settings", "calls"), [("", 1), ("relu_param { negative_slope: 0.1 }", 2)]
)
def test_a_relu_in_place_takes_no_pass_of_its_own(settings, calls):
    text = inputs(x=(1, 8, 9, 9)) + conv("y", "x", 8) + layer("ReLU", "relu", "y", settings, "y")
    net = net_of(text)
    with pinned("nchw direct"):
        net.forward()
        net.forward()
    (replay,) = net._graph._forward.replays.values()
    assert len(replay.program._bound.run.calls) == calls


@pytest.mark.parametrize("method", ["MAX", "AVE"])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (2, 2), (3, 2), (3, 1), (4, 3)])
def test_pooling_of_ties_and_nans(isa, method, kernel, stride):
    random = np.random.default_rng([kernel, stride])
    for pad, width in itertools.product(range(kernel), (4, 16, 37)):
        window = f"pool: {method} kernel_size: {kernel} stride: {stride} pad: {pad}"
        text = inputs(x=(2, 3, 7, width))
        text += layer("Pooling", "y", "x", f"pooling_param {{ {window} }}")
        x = random.choice([-2, -1, 0.5, np.nan, -np.inf], (2, 3, 7, width), p=TIES_AND_NANS)
        found = []
        for choice in pinned("reference"), pinned(isa=isa):
            with choice:
                net = net_of(f"force_backward: true {text}")
                y = net.forward(x=x)["y"]
                dx = net.backward(y=np.arange(y.size).reshape(y.shape))["x"]
                found.append((y, dx, net.freeze().forward(x=x)["y"]))
        for expected, actual in zip(*found, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_pointwise_convolution(isa, seed):
    random = np.random.default_rng(seed)
    for _ in range(5):
        channels, filters = map(int, random.choice([1, 7, 49, 100, 290], 2))
        shape = int(random.choice([1, 3])), channels, *map(int, random.integers(1, 20, 2))
        compare(inputs(x=shape) + conv("y", "x", filters, 1), seed, isa=isa)


@pytest.mark.parametrize("kind", KINDS)
def test_pointwise_convolution_with_a_stride(isa, kind, nchw_runs):
    random = np.random.default_rng(len(kind))
    for axes in 1, 2, 2, 2, 3:
        shape = [int(n) for n in (axes, 19, *random.integers(1, 14, axes))]
        more = f"stride: {random.permutation([2, 3, 1][:axes]).tolist()}"
        text = inputs(x=shape) + conv("y", "x", 21, 1, more, kind)
        compare(text, 0, isa=isa, algorithm="nchw sampled")
    assert len(nchw_runs["sampled"]) == 3


@pytest.mark.parametrize("seed", SEEDS)
def test_inner_product(isa, seed):
    random = np.random.default_rng(seed)
    for _ in range(8):
        batch, width, outputs = (
            int(random.choice([1, 2, 3, 7, 16, 50, 131, most])) for most in (64, 1500, 300)
        )
        settings = (
            f"inner_product_param {{ num_output: {outputs} transpose: {random.integers(2)} }}"
        )
        compare(
            inputs(x=(batch, width)) + layer("InnerProduct", "y", "x", settings),
            seed,
            isa=isa,
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_pooling_lrn_and_softmax(isa, seed):
    """The exact copy in front makes a frozen net's image NHWC."""
    random = np.random.default_rng(seed)
    ran = []
    for _ in range(12):
        shape = [int(n) for n in (2, random.choice([2, 9, 40, 77]), *random.integers(4, 40, 2))]
        (kh, kw), (sh, sw) = random.integers(1, 5, (2, 2))
        settings = f"kernel_h: {kh} kernel_w: {kw} stride_h: {sh} stride_w: {sw} "
        settings += f"pad: {random.integers(min(kh, kw))}"
        endings = (
            [
                layer("Pooling", "y", "c", f"pooling_param {{ pool: {method} {window} }}")
                for method in ("MAX", "AVE")
                for window in (settings, settings, "global_pooling: true")
            ]
            + [
                layer("LRN", "y", "c", f"lrn_param {{ local_size: {2 * kh - 1} beta: {beta} }}")
                for beta in (0.75, 0.5)
            ]
            + [layer("Softmax", "y", "c", f"softmax_param {{ axis: {axis} }}") for axis in (1, 3)]
        )
        copy = layer(
            "ConvolutionDepthwise",
            "c",
            "x",
            f"convolution_param {{ num_output: {shape[1]} kernel_size: 1 bias_term: false }}",
        )
        text = inputs(x=shape) + copy + random.choice(endings)
        ran += compare(text, seed, isa=isa, algorithm="nhwc depthwise")
    kernels = "nhwc max_pool", "nhwc average_pool", "nhwc lrn", "nhwc softmax"
    assert sum(map(ran.count, kernels)) >= 10


@pytest.mark.parametrize("name", ["exp", "log", "log1p", "tanh", "sqrt", "floor"])
def test_elementary_functions(isa, name):
    spread = np.geomspace(1e-30, 1e30, 301)
    x = np.r_[np.linspace(-80, 80, 999), spread, -spread, 0, np.inf, -np.inf, np.nan].astype(
        np.float32
    )
    program, source, result = Program(), Tensor.holding(x, x.dtype), Tensor.empty(x.shape, x.dtype)
    program.map(result, getattr(formula, name), source)
    with pinned(isa=isa), np.errstate(all="ignore"):
        program.run(active.backend)
        expected = getattr(np, name)(x.astype(float)).astype(np.float32)
    np.testing.assert_allclose(result.host_view(), expected, rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize("seed", SEEDS)
def test_maps_and_sums_over_any_strides(typed, seed):
    random = np.random.default_rng(seed)
    for _ in range(15):
        shape = random.permutation(
            [random.choice([1, 5, 3000]), *random.choice([1, 2, 3, 17], 2), 2]
        )

        def operand(sizes):
            order = random.permutation(4)
            stored = Tensor.holding(random.normal(size=sizes[order] + 1), typed.dtype)
            return stored[tuple(slice(1, None) for _ in order)].transpose(*np.argsort(order))

        kept = np.where(random.random(4) < 0.5, shape, 1)
        a, b = operand(shape), operand(np.where(random.random(4) < 0.5, shape, 1))
        copied, product, total, peak = (
            Tensor.empty(tuple(map(int, s)), typed.dtype) for s in (shape, shape, kept, kept)
        )
        program, axes = Program(), tuple(np.flatnonzero(kept == 1))
        program.copy(copied, a)
        program.map(product, formula.product, a, b)
        program.sum(total, lambda a, b: a * a + b * b, a, b)
        program.max(peak, formula.identity, a)
        program.run(active.backend)
        x, y = a.host_view().astype(float), b.host_view().astype(float)
        expected = x, x * y, (x * x + y * y).sum(axes, keepdims=True), x.max(axes, keepdims=True)
        for tensor, values in zip((copied, product, total, peak), expected, strict=True):
            tensor.memory.read(None)
            typed.assert_close(tensor.host_view(), values)


def test_a_strided_tensor_is_reshaped_only_where_numpy_needs_no_copy():
    tensor = Tensor.holding(np.arange(240).reshape(2, 4, 5, 6), np.dtype("f4")).transpose(
        0, 3, 1, 2
    )
    for shape in (2, 6, 20), (2, 2, 3, 1, 10, 2), (2, 6, 5, 4):
        np.testing.assert_array_equal(
            tensor.reshape(*shape).host_view(), tensor.host_view().reshape(shape)
        )
    for shape in (12, 20), (2, 120), (240,):
        with pytest.raises(NotAView):
            tensor.reshape(*shape)


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_any_number_of_threads(threads):
    before, random = caffe.get_num_threads(), np.random.default_rng(threads)
    caffe.set_num_threads(threads)
    try:
        for algorithm in (
            None,
            "nchw im2col_gemm",
            "nchw reordered",
            "nchw winograd6",
            "nhwc direct",
            "nhwc winograd4",
        ):
            for kind in KINDS:
                compare(random_convolution(random, kind, algorithm or "any"), 0, algorithm)
    finally:
        caffe.set_num_threads(before)
