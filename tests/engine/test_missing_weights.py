"""Which layers would run on weights that nobody gave them."""

import pytest

import pycaffe_lite as caffe
from tests.helpers import dense, inputs, layer, net_of

X = inputs(x=(1, 2, 4, 4))
UP = "convolution_param { num_output: 2 kernel_size: 4 stride: 2 %s }"
BILINEAR = 'weight_filler { type: "bilinear" }'


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Deconvolution", UP % BILINEAR),
        ("Deconvolution", UP % "weight_filler { value: 0 }"),
        ("Deconvolution", UP % 'weight_filler { type: "diagonal" }'),
        ("Scale", "scale_param { bias_term: true filler { value: 2 } }"),
        ("Scale", "blobs { shape { dim: 2 } data: [1, 2] }"),
        ("BatchNorm", "batch_norm_param { use_global_stats: false }"),
        ("BN", "bn_param { scale_filler { value: 1 } }"),
        ("DataAugmentation", ""),
        ("ReLU", ""),
    ],
)
def test_the_prototxt_gives_these(kind, settings):
    net_of(X + layer(kind, "y", "x", settings))._require_weights()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Deconvolution", UP % ""),
        ("Deconvolution", UP % "bias_filler { value: 1 }"),
        ("Deconvolution", UP % 'weight_filler { type: "msra" }'),
        ("Deconvolution", UP % (BILINEAR + ' bias_filler { type: "gaussian" }')),
        ("Scale", ""),
        ("PReLU", ""),
        ("BatchNorm", ""),
        ("BN", "bn_param { slope_filler { value: 1 } }"),
        ("DataAugmentation", "augmentation_param { recompute_mean: 9 }"),
    ],
)
def test_only_a_file_gives_these(kind, settings):
    net = net_of(X + layer(kind, "y", "x", settings))
    with pytest.raises(caffe.CaffeError, match=r"net.prototxt.*no weights were given for 'y'"):
        net._require_weights()
    net.save("w")
    net.copy_from("w")
    net._require_weights()


def test_only_the_layers_behind_the_outputs_count():
    net_of(X + dense("a", "x", 3)).save("w")
    net = net_of(X + dense("a", "x", 3) + dense("b", "a", 3) + dense("c", "a", 3), weights="w")
    net._require_weights(["a"])
    with pytest.raises(caffe.CaffeError, match="for 'c':"):
        net._require_weights(["c"])
    with pytest.raises(caffe.CaffeError, match="for 'b', 'c':"):
        net._require_weights()


@pytest.mark.parametrize("saved", ["a", "b"])
def test_any_layer_may_bring_a_shared_blob(saved):
    shared = 'param { name: "w" } param { name: "b" }'
    net_of(X + dense(saved, "x", 3)).save("w")
    text = X + dense("a", "x", 3, shared) + dense("b", "x", 3, shared)
    net_of(text, weights="w")._require_weights()


def test_a_shared_blob_has_its_owners_filler():
    stated, bare = (f'param {{ name: "w" }} {UP % filler}' for filler in (BILINEAR, ""))
    text = X + layer("Deconvolution", "a", "x", "%s") + layer("Deconvolution", "b", "x", "%s")
    with pytest.raises(caffe.CaffeError, match="for 'b':"):
        net_of(text % (bare, stated))._require_weights(["b"])
    net_of(text % (stated, stated))._require_weights()
