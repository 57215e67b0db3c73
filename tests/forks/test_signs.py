"""A fork that the prototxt or the weights reveal needs no setting."""

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import dnn
from pycaffe_lite.proto.caffe_pb2 import NetParameter
from tests.helpers import assert_close, command, conv, dense, inputs, layer, net_of, written

X = np.random.default_rng(0).normal(size=(1, 1, 8, 8)).astype(np.float32)
# The convolution only moves its input by two pixels, which HED's Crop undoes.
MOVING = inputs(x=X.shape) + conv("wide", "x", 1, 3, "pad: 3")
HED = MOVING + layer("Crop", "y", "wide x")
MOVING_BLOBS = [np.pad([[[[1.0]]]], [(0, 0), (0, 0), (1, 1), (1, 1)]), np.zeros(1)]
UNALIGNED = np.pad(X, [(0, 0), (0, 0), (2, 0), (2, 0)])[..., :8, :8]
FOR_ANOTHER_STAGE = 'include { stage: "other" }'


def caffemodel(*kinds, **blobs):
    message = NetParameter()
    for kind in kinds:
        message.layer.add(name=kind, type=kind)
    for name, arrays in blobs.items():
        message.layer.add(name=name, blobs=map(caffe.io.array_to_blobproto, arrays))
    with open("weights", "wb") as file:
        file.write(message.SerializeToString())
    return "weights"


def revealed(door, text, *kinds):
    """A net whose prototxt or whose weights have layers of these types."""
    if door == "prototxt":
        return net_of(text + "".join(layer(kind, kind, "", FOR_ANOTHER_STAGE) for kind in kinds))
    return net_of(text, weights=caffemodel("Data", *kinds))


either_file = pytest.mark.parametrize("door", ["prototxt", "weights"])


def test_heds_weights_align_its_crop_by_every_door():
    weights = caffemodel("ImageLabelmapData", wide=MOVING_BLOBS)
    later, sharer = net_of(HED), net_of(HED)
    later.forward(x=X)
    later.copy_from(weights)
    sharer.share_with(later)
    later.save("again")
    later.save_hdf5("again.h5")
    nets = [net_of(HED, weights=file) for file in (weights, "again", "again.h5")]
    for net in *nets, later, sharer, later.freeze():
        assert_close(net.forward(x=X)["y"], X)
    np.save("x.npy", X)
    command("run", "net.prototxt", weights, "x.npy", "-o", "y.npy")
    assert_close(np.load("y.npy").reshape(X.shape), X)


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        (HED, ["Data"]),
        ('fork: "none"' + HED, ["ImageLabelmapData"]),
        (MOVING + layer("Crop", "y", "wide x", "crop_param { axis: 2 }"), ["ImageLabelmapData"]),
    ],
)
def test_other_crops_are_caffes(text, kinds):
    net = net_of(text, weights=caffemodel(*kinds, wide=MOVING_BLOBS))
    assert_close(net.forward(x=X)["y"], UNALIGNED)


def test_a_failed_load_leaves_the_crop_as_it_was():
    net = net_of(HED, weights=caffemodel(wide=MOVING_BLOBS))
    with pytest.raises(caffe.CaffeError, match="layer 'wide'"):
        net.copy_from(caffemodel("ImageLabelmapData", wide=MOVING_BLOBS[::-1]))
    net.copy_from(caffemodel(wide=MOVING_BLOBS))
    assert_close(net.forward(x=X)["y"], UNALIGNED)


def test_a_crop_that_cannot_be_heds_is_refused():
    text = inputs(x=(1, 1, 4, 4), z=(1, 1, 2, 2)) + layer("Crop", "y", "x z")
    with pytest.raises(caffe.CaffeError, match=r"fork hed.*layer 'y'.*fork: \"none\""):
        net_of(text, weights=caffemodel("ImageLabelmapData"))


LOSS = inputs(x=(1, 4), t=(1, 4)) + layer("SigmoidCrossEntropyLoss", "y", "x t")


@either_file
@pytest.mark.parametrize(
    ("kinds", "expected"),
    [([], 4), (["ImageLabelmapData"], 1.5), (["ImageLabelmapData", "AutoCrop"], 0.75 + 0.825)],
)
def test_the_loss_of_hed_and_rcf(door, kinds, expected):
    net = revealed(door, LOSS, *kinds)
    assert_close(net.forward(x=np.zeros((1, 4)), t=np.eye(1, 4))["y"], expected * np.log(2))


@pytest.mark.parametrize("snapshot_format", ["BINARYPROTO", "HDF5"])
def test_solvers_follow_the_weights(snapshot_format):
    text = inputs(x=(1, 4), t=(1, 4)) + layer("Bias", "z", "x")
    written("net", text + layer("SigmoidCrossEntropyLoss", "y", "z t"))
    settings = f"""net: "net" base_lr: 1 lr_policy: "fixed" test_iter: 1 test_interval: 1
        snapshot_format: {snapshot_format} """
    weights = caffemodel("ImageLabelmapData", z=[np.zeros(4)])
    first = caffe.SGDSolver(written("solver", settings + f'weights: "{weights}"'))
    first.snapshot()
    resumed = caffe.SGDSolver(written("solver", settings))
    resumed.restore("solver_iter_0.solverstate" + (".h5" if snapshot_format == "HDF5" else ""))
    for solver in first, resumed:
        for net in solver.net, *solver.test_nets:
            net.blobs["t"].data[...] = np.eye(1, 4)
        solver.step(1)
        assert_close(solver.test_nets[0].blobs["y"].data, 1.5 * np.log(2))
        assert_close(solver.net.params["z"][0].data, np.array([3, -1, -1, -1]) / 8)


def test_deconvnets_crop_is_no_sign_of_rcf():
    net = net_of("""input: "x" input_dim: [1, 1, 1, 4] input: "t" input_dim: [1, 1, 1, 4]
        layers { name: "z" type: CROP bottom: "x" bottom: "x" top: "z" }
        layers { name: "y" type: SIGMOID_CROSS_ENTROPY_LOSS bottom: "z" bottom: "t" top: "y" }""")
    assert_close(net.forward()["y"], 4 * np.log(2))


@either_file
@pytest.mark.parametrize(
    ("kinds", "absent"), [([], 0), (["DenseImageData"], 1), (["DenseImageData", "BatchNorm"], 0)]
)
def test_segnets_accuracy(door, kinds, absent):
    net = revealed(
        door, inputs(x=(1, 2), t=(1,)) + layer("Accuracy", "a", "x t", "", "a y"), *kinds
    )
    assert net.forward(x=[[1, 0]], t=[0])["y"].ravel().tolist() == [1, absent]


@either_file
def test_liteflownets_warp(door):
    net = revealed(door, inputs(x=X.shape, at=(1, 2, 8, 8)) + layer("Warp", "y", "x at"), "Grid")
    assert_close(net.forward(x=X, at=np.indices((8, 8))[None, ::-1])["y"], X)


@either_file
@pytest.mark.parametrize(("more", "expected"), [([], 0.5), (["SmoothL1LossOHEM"], 2)])
def test_rfcns_box_loss(door, more, expected):
    shape = 1, 1, 2, 2
    text = inputs(x=shape, t=shape, w=shape) + layer("SmoothL1Loss", "y", "x t w")
    net = revealed(door, text, "PSROIPooling", *more)
    assert net.forward(x=np.ones(shape), t=np.zeros(shape), w=np.ones(shape))["y"] == expected


@either_file
def test_sstds_priors(door):
    settings = "prior_box_param { min_size: 2 aspect_ratio: 4 flip: false }"
    text = inputs(f=(1, 1, 1, 1), x=X.shape) + layer("PriorBox", "y", "f x", settings)
    priors = revealed(door, text, "MaskPooling").forward()["y"]
    assert_close(priors[0, 0, 4:], np.array([0, 3, 8, 5]) / 8)


def test_normfaces_normalize_unless_it_has_a_scale():
    text = inputs(x=X.shape) + layer("Normalize", "y", "x")
    for door in "prototxt", "weights":
        net = revealed(
            door, text + layer("Bias", "b", "y", "bias_param { filler {value: 0} }"), "Flip"
        )
        assert list(net.params) == ["b"]
        assert_close(net.forward(x=X)["b"], np.sign(X))
    net = net_of(text + layer("Flip", "f", "y"), weights=caffemodel("Flip", y=[np.array([3.0])]))
    assert list(net.params) == ["y"]
    assert_close(net.forward(["y"], x=X)["y"], 3 * X / np.linalg.norm(X))


NORM = inputs(x=X.shape) + layer("BatchNorm", "y", "x")


@pytest.mark.parametrize("hint", ["", "default_forward_type: FLOAT16 "])
def test_the_stored_count_tells_nvidias_batch_norm_from_caffes(hint):
    net = net_of(hint + NORM)
    for count in 0, 1, 999, 0:
        statistics = np.array([[2], [4]]) * max(count, 1)
        weights = caffemodel(y=[*statistics, np.array([count])])
        net.copy_from(weights)
        reader = dnn.readNetFromCaffe("net.prototxt", weights)
        reader.setInput(X)
        for got in net.forward(x=X)["y"], reader.forward():
            assert_close(got, (X - 2) / 2)


def test_nvidias_hint_makes_the_phase_choose_the_statistics():
    text = inputs(x=X.shape) + layer(
        "BatchNorm", "y", "x", "forward_type: FLOAT batch_norm_param { use_global_stats: true }"
    )
    assert_close(net_of(text, caffe.TRAIN).forward(x=X)["y"], (X - X.mean()) / X.std())


@pytest.mark.parametrize(
    ("transform", "kinds", "shape"),
    [("multi_scale: false", [], (1, 2, 4, 4)), ("", ["Pooling3D"], (1, 3, 1, 4, 4))],
)
def test_the_rest_of_the_net_tells_whose_video_data_it_is(transform, kinds, shape):
    cv2 = pytest.importorskip("cv2")
    frame = np.zeros((4, 4, 3), np.uint8)
    for axis in "xy":
        cv2.imwrite(f"flow_{axis}_0001.jpg", frame)
    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter_fourcc(*"MJPG"), 1, (16, 16))
    video.write(np.zeros((16, 16, 3), np.uint8))
    video.release()
    written("list", "clip.avi 0 0" if kinds else ". 1 0")
    settings = f"""transform_param {{ {transform} }}
        video_data_param {{ source: "list" batch_size: 1 new_height: 4 new_width: 4 }}"""
    net = revealed("prototxt", layer("VideoData", "x", "", settings), *kinds)
    assert net.forward()["x"].shape == shape


def test_four_stored_blobs_show_pspnets_bn():
    blobs = np.reshape([3.0, 1, 2, 4], (4, 1, 1, 1, 1))
    text = inputs(x=X.shape) + layer("BN", "y", "x")
    net, sharer = net_of(text, weights=caffemodel(y=blobs)), net_of(text)
    sharer.share_with(net)
    for runner in net, sharer, net.freeze():
        assert_close(runner.forward(x=X)["y"], (X - 2) / 2 * 3 + 1)


@pytest.mark.parametrize("content", [b"", b"\n", NetParameter(name="none").SerializeToString()])
def test_a_placeholder_serves_only_a_net_that_needs_no_weights(content):
    with open("placeholder", "wb") as file:
        file.write(content)
    doubling = inputs(x=X.shape) + layer("Scale", "y", "x", "scale_param { filler { value: 2 } }")
    for weights in "placeholder", content, caffemodel(other=[np.ones(1)]):
        assert_close(net_of(doubling, weights=weights).forward(x=X)["y"], 2 * X)
        with pytest.raises(caffe.CaffeError):
            net_of(doubling + dense("z", "y", 1), weights=weights)
