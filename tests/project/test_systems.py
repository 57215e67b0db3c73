"""What differs between Linux, Windows and macOS, and must work on each."""

import ctypes
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import pycaffe_lite as caffe
from pycaffe_lite import system
from pycaffe_lite.backend.cpu._kernels import supported_isas
from tests.helpers import command, dense, inputs, layer, net_of, python, written
from tests.systems import IS_WINDOWS

FOLDER = "模型 é ш"


def test_this_processor_has_tuned_kernels_and_the_system_tells_its_cores():
    core = np._core if np.__version__ >= "2" else np.core
    features = core._multiarray_umath.__cpu_features__
    needs = {"avx2": ["AVX2", "FMA3"], "avx512": ["AVX512F", "AVX512DQ"], "neon": ["ASIMD"]}
    expected = {name for name, flags in needs.items() if all(map(features.get, flags))}
    if "neon" not in expected:
        expected.add("portable")
    assert {isa.name for isa in supported_isas()} == expected
    assert 1 <= len(system.allowed_cores()) <= os.cpu_count()


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ({"Performance": 8, "Efficiency": 4}, 8),
        ({"Super": 6, "Performance": 12}, 18),
        ({"Super": 2, "Performance": 4, "Efficiency": 6}, 6),
        ({}, os.cpu_count()),
    ],
)
def test_a_mac_leaves_out_only_its_efficiency_cores(levels, expected, monkeypatch):
    values = {"hw.nperflevels": bytes([len(levels), 0, 0, 0])} if levels else {}
    for level, (name, count) in enumerate(levels.items()):
        values[f"hw.perflevel{level}.name"] = name.encode() + b"\0"
        values[f"hw.perflevel{level}.logicalcpu"] = bytes([count, 0, 0, 0])

    def sysctlbyname(name, value, size, *new):
        if name.decode() not in values:
            return -1
        value.raw = values[name.decode()]
        size._obj.value = len(values[name.decode()])
        return 0

    monkeypatch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(sysctlbyname=sysctlbyname))
    assert len(system._apple_cores()) == expected


@pytest.mark.parametrize(
    ("groups", "mask", "expected"),
    [
        pytest.param([0, 1], 2**48 - 1, [*range(48), *range(64, 112)], id="Windows 11"),
        pytest.param([1], 2**48 - 1, range(64, 112), id="Windows 10"),
        pytest.param([0], 0b1010, [1, 3], id="start /affinity"),
    ],
)
def test_windows_with_two_groups_of_48_processors(groups, mask, expected):
    def group_affinity(process, count, room):
        count._obj.value = len(groups)
        room[: len(groups)] = groups
        return 1

    kernel32 = SimpleNamespace(
        GetProcessGroupAffinity=group_affinity,
        GetActiveProcessorCount=lambda group: 48,
        GetProcessAffinityMask=lambda process, ours, everyones: setattr(ours._obj, "value", mask),
    )
    assert system._windows_cores(kernel32) == set(expected)


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
def test_paths_in_any_script(form):
    os.mkdir(FOLDER)
    for shade in 0, 1:
        Image.new("RGB", (4, 4), (200 * shade, 0, 9)).save(f"{FOLDER}/图{shade}.png")
    pictures = written(f"{FOLDER}/表.txt", "图0.png 0\n图1.png 1\n")
    command("convert_imageset", f"{FOLDER}/", pictures, f"{FOLDER}/库")
    source = f'data_param {{ source: "{FOLDER}/库" backend: LMDB batch_size: 2 }}'
    text = layer("Data", "data", "", f"{source} transform_param {{ scale: 0.01 }}", "x label")
    text += dense("层", "x", 2) + layer("SoftmaxWithLoss", "loss", "层 label")
    model = written(f"{FOLDER}/网.prototxt", text)
    solver = written(
        f"{FOLDER}/解.prototxt",
        f'net: "{model}" base_lr: 0.1 lr_policy: "fixed" max_iter: 20 snapshot: 10 random_seed: 1 '
        f"snapshot_format: {form} solver_mode: CPU",
    )
    command("train", "-solver", solver)
    (state,) = Path(FOLDER).glob("解_iter_10.solverstate*")
    command("train", "-solver", solver, "-snapshot", state)
    (weights,) = Path(FOLDER).glob("解_iter_20.caffemodel*")
    assert caffe.Net(model, caffe.TEST, weights=weights).forward()["loss"] < np.log(2) / 2


def test_a_console_that_cannot_show_a_name():
    model = written("net.prototxt", inputs(x=(1, 2)) + dense("层", "x", 2))
    legacy = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = python("-m", "pycaffe_lite", "summary", model, env=legacy)
    assert (done.returncode, "\\u5c42" in done.stdout) == (0, True), done.stderr


def test_saving_over_a_file_that_is_open(monkeypatch):
    """Windows refuses, and the old file then stays whole."""
    monkeypatch.setattr(system, "SECONDS_FOR_A_SCANNER", 0)
    net = net_of(inputs(x=(1, 2)) + dense("y", "x", 2))
    Path("weights").write_text("old")
    with open("weights") as reader:
        if IS_WINDOWS:
            with pytest.raises(caffe.CaffeError, match=r"weights: .*while it is open"):
                net.save("weights")
        else:
            net.save("weights")
        assert reader.read() == "old"
    assert sorted(os.listdir()) == ["net.prototxt", "weights"]


def test_a_new_database_takes_only_the_room_that_it_needs():
    Image.new("RGB", (4, 4)).save("a.png")
    command("convert_imageset", "./", written("list", "a.png 0"), "db")
    assert os.path.getsize("db/data.mdb") < 100_000


def arm_board(folder, monkeypatch, cores):
    """Each core is its capacity, and its data caches' sizes and sharers, as Linux shows them."""
    for core, (capacity, caches) in enumerate(cores):
        files = {"cpu_capacity": capacity}
        for index, (size, sharers) in enumerate(caches):
            facts = {"type": "Unified", "level": index + 1, "size": size, "shared_cpu_map": sharers}
            files |= {f"cache/index{index}/{name}": fact for name, fact in facts.items() if fact}
        for name, content in files.items():
            path = folder / f"cpu{core}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")
    monkeypatch.setattr(system, "IS_ARM_LINUX", True)
    monkeypatch.setattr(system, "LINUX_CORES", str(folder))
    monkeypatch.setattr(system, "allowed_cores", lambda: set(range(len(cores))))


SMALL_CORE = 414, [("32K", "01"), ("128K", "01"), ("3072K", "ff")]
BIG_CORE = 1024, [("64K", "10"), ("512K", "10"), ("3072K", "ff")]


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's files")
@pytest.mark.parametrize(
    ("cores", "kilobytes", "are_unequal"),
    [
        pytest.param([SMALL_CORE] * 4 + [BIG_CORE] * 4, [64, 512, 3072], True, id="RK3588"),
        pytest.param(
            [(1024, [("32K", "1"), ("1024K", "f")])] * 4, [32, 256, 1024], False, id="Pi 4"
        ),
        pytest.param([(1024, [(None, "1"), (None, "f")])] * 4, [], False, id="no sizes"),
    ],
)
def test_an_arm_board_is_known_by_its_fastest_core(
    cores, kilobytes, are_unequal, tmp_path, monkeypatch
):
    arm_board(tmp_path, monkeypatch, cores)
    assert system.cache_bytes() == {level: 1024 * size for level, size in enumerate(kilobytes, 1)}
    assert system.has_unequal_cores() == are_unequal
