from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pycaffe_lite as caffe
from tests.helpers import ROOT, assert_close, dense, inputs, net_of, randomize, written

RECORDED = dict(np.load(ROOT / "tests/recordings/pycaffe_io.npz"))
IMAGE = RECORDED["pixels"] / np.float32(255)


@pytest.fixture(autouse=True)
def picture(in_scratch_folder):
    Image.fromarray(RECORDED["pixels"]).save("p.png")


def test_pycaffes_numbers():
    assert_close(caffe.io.load_image("p.png"), IMAGE, 1e-6)
    assert_close(caffe.io.load_image(Path("p.png"), color=False), RECORDED["grey"], 1e-6)
    assert_close(caffe.io.resize_image(RECORDED["five"], (9, 4)), RECORDED["five resized"], 1e-6)
    assert_close(caffe.io.oversample([IMAGE], (8, 10)), RECORDED["oversampled"], 1e-6)


@pytest.mark.parametrize("name", [name for name in RECORDED if name.startswith("resized")])
def test_resize(name):
    *size, order = map(int, name.split()[1:])
    assert_close(caffe.io.resize_image(IMAGE, size, order), RECORDED[name], 1e-5)


def test_resize_takes_another_pictures_shape():
    assert caffe.io.resize_image(np.ones((4, 4, 3)), (6, 5, 3)).shape == (6, 5, 3)


def test_transformer():
    transformer, image = caffe.io.Transformer({"x": (1, 3, 10, 12)}), IMAGE.copy()
    transformer.set_transpose("x", (2, 0, 1))
    transformer.set_channel_swap("x", (2, 1, 0))
    transformer.set_raw_scale("x", 255)
    transformer.set_mean("x", np.array([100, 110, 120]))
    transformer.set_input_scale("x", 0.5)
    assert_close(transformer.preprocess("x", image), RECORDED["preprocessed"], 1e-5)
    assert_close(
        transformer.deprocess("x", RECORDED["preprocessed"][None]), RECORDED["deprocessed"], 1e-5
    )
    assert np.array_equal(image, IMAGE)
    with pytest.raises(ValueError, match="does not suit"):
        transformer.set_mean("x", np.ones(4))


@pytest.mark.parametrize("number", range(3))
def test_window_data(typed, number):
    written("windows.txt", str(RECORDED["windows"]))
    found = net_of(
        str(RECORDED["net"]).replace("SETTINGS", RECORDED["settings"][number]), dtype=typed.dtype
    ).forward()
    typed.assert_close(found["data"], RECORDED[f"windows {number}"])
    assert found["label"].tolist() == [0, 4]


@pytest.mark.parametrize(
    ("mode", "colour", "suffix"),
    [
        ("L", 51, "png"),
        ("LA", (51, 9), "png"),
        ("RGBA", (51, 51, 51, 9), "png"),
        ("I;16", 13107, "png"),
        ("CMYK", (204, 204, 204, 0), "tif"),
    ],
)
def test_pictures_of_any_mode(mode, colour, suffix):
    Image.new(mode, (3, 2), colour).save(f"q.{suffix}")
    assert_close(caffe.io.load_image(f"q.{suffix}"), np.full((2, 3, 3), 0.2))
    assert_close(caffe.io.load_image(f"q.{suffix}", False), np.full((2, 3, 1), 0.2))


def test_message_converters():
    array = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    for values in array, array / 2:
        datum = caffe.io.array_to_datum(values, 3)
        assert (datum.label, bool(datum.data)) == (3, values is array)
        assert np.array_equal(caffe.io.datum_to_array(datum), values)
    message = caffe.io.array_to_blobproto(array, diff=array + 1)
    assert (list(message.shape.dim), list(message.data)) == ([2, 3, 4], list(range(24)))
    assert np.array_equal(caffe.io.blobproto_to_array(message, return_diff=True), array + 1)
    again = caffe.io.blobprotovector_str_to_arraylist(
        caffe.io.arraylist_to_blobprotovector_str([array, np.array(7)])
    )
    assert [each.shape for each in again] == [(2, 3, 4), ()]
    with pytest.raises(ValueError, match="holds 24 values"):
        caffe.io.blobproto_to_array(caffe.proto.caffe_pb2.BlobProto(data=range(24)))


def linear_model():
    net = randomize(net_of(inputs(x=(4, 3, 8, 10)) + dense("y", "x", 2)))
    net.save("w")
    weights, bias = (blob.data for blob in net.params["y"])
    return lambda crops: (
        np.transpose(crops, (0, 3, 1, 2)).reshape(len(crops), -1) @ weights.T + bias
    )


def test_classifier():
    scores = linear_model()(2 * RECORDED["oversampled"][..., ::-1] - 1)
    net = caffe.Classifier(
        "net.prototxt", "w", (17, 23), np.ones(3), raw_scale=2, channel_swap=(2, 1, 0)
    )
    assert_close(net.predict([IMAGE] * 2), [scores.mean(0)] * 2)
    assert_close(net.predict([IMAGE], oversample=False), scores[4:5])


def test_detector():
    scores = linear_model()([IMAGE[1:9, 2:12], IMAGE[9:, 13:]])
    found = caffe.Detector("net.prototxt", "w").detect_windows(
        [("p.png", np.array([[1, 2, 9, 12], [9, 13, 17, 23]]))]
    )
    assert_close([each["prediction"] for each in found], scores)
    padded = caffe.Detector(
        "net.prototxt",
        "w",
        np.array([4, 8, 12]),
        raw_scale=4,
        channel_swap=(2, 1, 0),
        context_pad=2,
    )
    crop = padded.crop(np.full((17, 23, 3), 0.5), np.array([0, 0, 3, 5]))
    assert (crop[0, 0].tolist(), crop[-1, -1].tolist()) == ([3, 2, 1], [0.5] * 3)
