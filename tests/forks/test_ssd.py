import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import model_libs
from pycaffe_lite.solver.detection import average_precisions
from tests.forks.scenes import COLOURS, write_database, write_scenes
from tests.helpers import ROOT, assert_close, command, conv, layer, net_of, python, written
from tests.systems import MPIEXEC, needs_mpi

CROP = """batch_sampler { max_sample: 1 sample_constraint { min_object_coverage: 0.5 }
    sampler { min_scale: 0.75 min_aspect_ratio: 0.9 max_aspect_ratio: 1.1 } }"""
WARP = "resize_param { height: 60 width: 64 interp_mode: [NEAREST, LINEAR, AREA, CUBIC, LANCZOS4] }"
EXPAND = "expand_param { prob: 0.7 max_expand_ratio: 2 }"


def feed(transform="", samplers="", batch=4):
    settings = f'data_param {{ source: "db" backend: LMDB batch_size: {batch} }}'
    settings += f" transform_param {{ {transform} }} annotated_data_param {{ {samplers} }}"
    return layer("AnnotatedData", "feed", "", settings, "data label")


def test_plain_batches(typed):
    objects = write_database(4)
    found = net_of(feed(), dtype=typed.dtype).forward()
    rows = [
        [n, 1 + n % 2, 0, *np.divide(box, [48, 40] * 2), 0] for n, (_, box) in enumerate(objects)
    ]
    assert_close(found["label"], [[rows]], 1e-6)
    for image, (name, (left, top, *_)) in zip(found["data"], objects, strict=True):
        assert tuple(image[::-1, top, left]) == COLOURS[name]


@pytest.mark.parametrize(
    ("transform", "samplers"),
    [
        (f"mirror: true {WARP} {EXPAND}", CROP),
        (f"mirror: true {WARP} crop_h: 50 crop_w: 40", ""),
        ("resize_param { height: 64 width: 48 resize_mode: FIT_LARGE_SIZE_AND_PAD }", CROP),
        ("resize_param { height: 50 width: 50 resize_mode: FIT_SMALL_SIZE } crop_size: 48", CROP),
    ],
)
def test_boxes_follow_their_pixels(transform, samplers):
    write_database(8)
    net, seen = net_of(feed(transform, samplers), caffe.TRAIN), set()
    for _ in range(15):
        found = net.forward()
        for image, label, _, *box, _ in found["label"][0, 0]:
            is_lit = found["data"][int(image), 3 - int(label)] > 125
            size = np.array(is_lit.shape[::-1] * 2)
            if (np.diff(np.reshape(box * size, (2, 2)), axis=0) > 4).all():
                rows, columns = np.nonzero(is_lit)
                lit = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
                # A crop's corner and side are each truncated, and it is then about doubled.
                np.testing.assert_allclose(box * size, lit, atol=4)
                seen.add(lit)
    assert len(seen) > 40


def test_a_sampler_keeps_to_its_constraint():
    objects = write_database(4)
    crop = CROP.replace("coverage: 0.5", "coverage: 1")
    net = net_of(feed("", crop, batch=1), caffe.TRAIN)
    for _, (left, top, right, bottom) in objects * 5:
        lit = np.count_nonzero(net.forward()["data"].max(axis=1))
        assert (right - left - 1) * (bottom - top - 1) <= lit <= (right - left) * (bottom - top)


def test_a_batch_without_boxes_has_one_row_of_minus_ones():
    write_scenes(1)
    written("scenes/000.xml", "<annotation/>")
    flags = "--anno_type=detection", "--label_map_file=labels.prototxt"
    command("convert_annoset", *flags, "scenes/", "list.txt", "db")
    assert net_of(feed()).forward()["label"].tolist() == [[[[-1] * 8]]]


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("Integral", (1 + 2 / 4 + 3 / 5) / 4),
        ("MaxIntegral", (1 + 3 / 5 + 3 / 5) / 4),
        ("11point", (3 + 5 * 3 / 5) / 11),
    ],
)
def test_average_precision(version, expected):
    totals = [[-1, 1, 3, -1, -1], [-1, 2, 1, -1, -1], [-1, 1, 1, -1, -1]]
    hits = {0.9: 1, 0.5: 1, 0.8: 0, 0.7: 0, 0.6: 1}
    rows = [*totals, *([0, 1, score, hit, 1 - hit] for score, hit in hits.items()), [0, 1, 1, 0, 0]]
    assert average_precisions(np.array(rows), version) == pytest.approx({1: expected, 2: 0})


def write_solver(settings="", batch=4, saving=""):
    text = feed(f"scale: 0.01 mirror: true {WARP} {EXPAND}", CROP, batch)
    text += conv("f", "data", 4, 8, "stride: 8")
    for name, width in ("loc", 4), ("conf", 3):
        text += conv(f"{name}1", "f", width, 1)
        text += layer("Permute", f"{name}2", f"{name}1", "permute_param { order: [0, 2, 3, 1] }")
        text += layer("Flatten", name, f"{name}2")
    text += layer("PriorBox", "priors", "f data", "prior_box_param { min_size: 24 }")
    loss = "multibox_loss_param { num_classes: 3 } loss_param { normalization: BATCH_SIZE }"
    train = layer("MultiBoxLoss", "loss", "loc conf priors label", loss)
    detect = f"num_classes: 3 keep_top_k: 2 nms_param {{ nms_threshold: 0.5 }} {saving}"
    test = layer(
        "DetectionOutput", "found", "loc conf priors", f"detection_output_param {{ {detect} }}"
    )
    test += layer(
        "DetectionEvaluate", "score", "found label", "detection_evaluate_param { num_classes: 3 }"
    )
    written("train", text + train)
    written("test", text + test)
    usual = 'train_net: "train" base_lr: 0.001 momentum: 0.9 random_seed: 1 snapshot_prefix: "run"'
    return written("solver", f"{usual} solver_mode: CPU {settings}")


def weights_of(net):
    return np.concatenate([blob.data.ravel() for blobs in net.params.values() for blob in blobs])


def test_resuming_is_exact(typed):
    write_database(7)
    file = write_solver('lr_policy: "plateau" plateau_winsize: [1, 1, 2] gamma: 0.5 snapshot: 3')
    first, second = (caffe.get_solver(file, dtype=typed.dtype) for _ in range(2))
    first.step(8)
    second.restore("run_iter_3.solverstate")
    second.step(5)
    assert np.array_equal(weights_of(first.net), weights_of(second.net))


@needs_mpi
def test_two_ranks_take_the_same_steps_as_one():
    write_database(7)
    results = []
    for launcher, settings in ([MPIEXEC, "-n", "2"], ""), ([], "iter_size: 2"):
        file = write_solver(f'lr_policy: "fixed" max_iter: 3 {settings}')
        train = [sys.executable, "-m", "pycaffe_lite", "train", "-solver", file]
        subprocess.run([*launcher, *train], check=True, timeout=120)
        results.append(weights_of(caffe.Net("train", caffe.TRAIN, weights="run_iter_3.caffemodel")))
    assert_close(*results, 1e-5)


@pytest.mark.parametrize("form", ["VOC", "COCO"])
def test_scoring_as_the_fork_does_it(form):
    write_database(4)
    written("sizes.txt", "".join(f"{n} 40 48\n" for n in range(4)))
    saving = f"""save_output_param {{ output_directory: "results" output_name_prefix: "det_"
        output_format: "{form}" label_map_file: "labels.prototxt" name_size_file: "sizes.txt" }}"""
    testing = 'test_net: "test" test_iter: 1 test_interval: 9 eval_type: "detection"'
    file = write_solver(
        f'lr_policy: "fixed" max_iter: 0 show_per_class_result: true {testing}', saving=saving
    )
    log = command("train", "-solver", file)
    by_class = list(map(float, re.findall(r"class\d: (\S+)", log)))
    assert float(re.search(r"#0: score = (\S+)", log)[1]) == pytest.approx(sum(by_class) / 2, 1e-4)
    if form == "COCO":
        images = [row["image_id"] for row in json.loads(Path("results/det_.json").read_text())]
    else:
        lines = "".join(
            Path(f"results/det_{name}.txt").read_text() for name in COLOURS
        ).splitlines()
        images = sorted(int(line.split()[0]) for line in lines)
    assert images == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("form", "name", "earlier", "other"),
    [
        ("VOC", "red.txt", "a 0.5 1 2 3 4\n", "000.png 000.xml\n"),
        ("ILSVRC", ".txt", "a 1 0.5 1 2 3 4\n", "0 40 48\n"),
        ("COCO", ".json", '[{"image_id": 9, "score": 1}]', '[{"image_id": 9, "area": 1}]'),
    ],
)
def test_saved_detections_destroy_no_file(form, name, earlier, other, caplog):
    write_database(4)
    written("sizes.txt", "".join(f"{n} 40 48\n" for n in range(4)))
    saving = f"""save_output_param {{ output_directory: "." output_name_prefix: "det_"
        output_format: "{form}" label_map_file: "labels.prototxt" name_size_file: "sizes.txt" }}"""
    testing = 'test_net: "test" test_iter: 1 test_interval: 1 eval_type: "detection"'
    file = write_solver(f'lr_policy: "fixed" {testing}', saving=saving)
    path = Path(written(f"det_{name}", other))
    caffe.get_solver(file).step(1)
    assert (list(Path().glob("det_*")), path.read_text()) == ([path], other)
    assert "not an earlier output" in caplog.text
    caplog.clear()
    written(path.name, earlier)
    caffe.get_solver(file).step(3)
    assert [each.read_text() for each in Path().glob("det_*.[0-9]")] == [earlier]
    assert path.read_text() != earlier
    assert "does not save" not in caplog.text


def test_the_example_learns_and_draws():
    objects = write_scenes(80)
    done = python(ROOT / "examples/ssd/train.py", "scenes", "--work=.", "--side=48", "--steps=250")
    assert float(re.search(r"detection_eval = (\S+)", done.stderr)[1]) > 0.8
    number, name, box = re.search(r"(\d+).png: (\w+) \S+ at (.*)", done.stdout).groups()
    assert name == objects[int(number)][0]
    np.testing.assert_allclose(json.loads(box), objects[int(number)][1], atol=5)
    assert Path("boxes.png").exists()


@pytest.mark.parametrize(
    ("body", "side", "last", "shape", "parameters"),
    [
        ("VGGNetBody", 224, "fc7", (4096,), 134_260_544),
        ("ResNet101Body", 224, "pool5", (2048, 1, 1), 42_500_160),
        ("ResNet152Body", 224, "pool5", (2048, 1, 1), 58_143_808),
    ],
)
def test_bodies_have_the_published_sizes(body, side, last, shape, parameters):
    spec = caffe.NetSpec()
    spec.data = caffe.layers.Input(shape={"dim": [1, 3, side, side]})
    getattr(model_libs, body)(spec, "data")
    net = caffe.Net(spec.to_proto(), caffe.TEST)
    learned = (v for k, v in net.params.items() if net.layer_dict[k].type != "BatchNorm")
    assert net.blobs[last].shape[1:] == shape
    assert sum(blob.count for blobs in learned for blob in blobs) == parameters


def test_the_inception_body_ends_in_2048_maps_of_8_by_8():
    spec = caffe.NetSpec()
    spec.data = caffe.layers.Input(shape={"dim": [1, 3, 299, 299]})
    model_libs.InceptionV3Body(spec, "data")
    assert caffe.Net(spec.to_proto(), caffe.TEST).blobs["mixed_10/join"].shape == (1, 2048, 8, 8)
