import os
from pathlib import Path

import h5py
import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.proto import states
from tests.helpers import inputs, layer, net_of, python, written
from tests.systems import needs_size_limit

NET = inputs(x=(1, 4)) + layer("Bias", "y", "x")
VALUES = np.arange(4, dtype="f4")


def external_storage(file, path):
    file.create_dataset(path, (4,), "f4", external=[("other.raw", 0, 16)])


def external_link(file, path):
    file[path] = h5py.ExternalLink("other.h5", "/group/0")


def external_group(file, path):
    file[os.path.dirname(path)] = h5py.ExternalLink("other.h5", "/group")


def soft_link_to_external(file, path):
    file["aside"] = h5py.ExternalLink("other.h5", "/group")
    file[path] = h5py.SoftLink("/aside/0")


def virtual(file, path):
    layout = h5py.VirtualLayout((4,), "f4")
    layout[:] = h5py.VirtualSource("other.h5", "group/0", (4,))
    file.create_virtual_dataset(path, layout)


def plugin(file, path):
    file.create_dataset(path, (4,), "f4", compression=32001, allow_unknown_filter=True)


@pytest.mark.parametrize(
    "make",
    [external_storage, external_link, external_group, soft_link_to_external, virtual, plugin],
)
def test_no_other_file_is_reached(make):
    VALUES.tofile("other.raw")
    with h5py.File("other.h5", "w") as file:
        file["group/0"] = VALUES
    with h5py.File("w", "w") as weights, h5py.File("s", "w") as state:
        make(weights, "data/y/0")
        state["iter"] = state["current_step"] = [1]
        make(state, "history/0")
    complaint = "(another file|other files|plugins)"
    with pytest.raises(caffe.CaffeError, match=f"^w: .*{complaint}"):
        net_of(NET, weights="w")
    with pytest.raises(caffe.CaffeError, match=f"^s: .*{complaint}"):
        states.read("s")


def test_links_that_go_round_in_a_circle():
    with h5py.File("w", "w") as file:
        file["data/y/0"] = VALUES
        file["data/y/again"] = file["data"]
    with pytest.raises(caffe.CaffeError, match="nested"):
        net_of(NET, weights="w")


@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "gzip", "shuffle": True, "fletcher32": True}, {"compression": "lzf"}],
)
@pytest.mark.parametrize("user_block", [None, 1024])
def test_what_caffe_also_reads(options, user_block):
    """Links within the file, notes beside the weights, and a file that the script has open."""
    with h5py.File("w", "w", userblock_size=user_block) as file:
        file["data/y/0"] = file.create_dataset("data/first/0", data=VALUES, **options)
        file["data/z"] = h5py.SoftLink("/data/y")
        file["data/readme"] = file["data/other/note"] = "words"
    with h5py.File("w", "r"):
        net = net_of(NET + layer("Bias", "z", "y"), weights="w")
    assert net.forward(x=np.zeros((1, 4)))["z"].tolist() == [[0, 2, 4, 6]]


FILLING_THE_DISK = """
import gc, os, resource, h5py, numpy as np, pycaffe_lite as caffe

def fails_within(size, action):
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, most))
    try:
        action()
    except caffe.CaffeError as error:
        assert isinstance(error, OSError) and error.file, error
        return True
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        gc.collect()
    return False

for size in range(1000, 400_000, 39_000):
    net, passes = caffe.Net("output", caffe.TEST), 0
    while not fails_within(size, net.forward):
        passes += 1
    net.forward()
    with h5py.File("out.h5") as file:
        assert file["data"].shape == (10 * passes + 10, 300, 1, 1) and np.all(file["data"][()] == 7)
        assert len(file["label"]) == 10 * passes + 10
assert passes > 10

solver = caffe.get_solver("solver")
for size in range(100, 24_000, 2300):
    assert fails_within(size, lambda: solver.net.save_hdf5("w.h5"))
    assert fails_within(size, solver.snapshot)
    assert fails_within(size, lambda: caffe.solver.snapshots.write(
        "s.h5", caffe.solver.snapshots.State(0, 0, "w", {}), [np.ones(3000), np.ones(9)], True))
print(sorted(os.listdir()))
"""


@needs_size_limit
def test_a_full_disk_raises_and_loses_no_earlier_row():
    shapes = "shape { dim: [10, 300] } shape { dim: 10 } data_filler { value: 7 }"
    source = layer("DummyData", "d", "", f"dummy_data_param {{ {shapes} }}", "a b")
    output = layer("HDF5Output", "o", "a b", 'hdf5_output_param { file_name: "out.h5" }', "")
    dense = layer("InnerProduct", "y", "a", "loss_weight: 1 inner_product_param { num_output: 20 }")
    written("output", source + output)
    written("solver", f'net_param {{ {source + dense} }} lr_policy: "fixed" snapshot_format: HDF5')
    done = python("-c", FILLING_THE_DISK)
    assert (done.returncode, done.stdout) == (0, "['out.h5', 'output', 'solver']\n"), done.stderr


def test_hdf5_stays_within_the_room_that_was_taken(monkeypatch):
    """Else it could still meet a full disk."""
    taken = []
    append_zeros = caffe.proto.hdf5._append_zeros

    def spy(path, count):
        taken.append(path.stat().st_size + count)
        append_zeros(path, count)

    monkeypatch.setattr(caffe.proto.hdf5, "_append_zeros", spy)
    names = [f"{i}/" * (i % 4) + "n" * (i * 7) + str(i) for i in range(100)]
    net = net_of(inputs(x=(1, 4)) + "".join(layer("Bias", name, "x") for name in names))
    net.save_hdf5("w", diff=True)
    assert taken[-1] / 4 < Path("w").stat().st_size < taken[-1]
    output = layer("HDF5Output", "o", "a b", 'hdf5_output_param { file_name: "out" }', "")
    net = net_of(inputs(a=(7, 3, 33, 65), b=(7,)) + output)
    net.forward()
    for _ in range(20):
        net.forward()
        assert Path("out").stat().st_size < taken[-1]


@pytest.mark.parametrize("names", [("y", "y"), ("y/0", "y"), ("y", "y/0")])
def test_a_name_that_is_taken_is_refused_by_the_layer(names):
    first, second = names
    text = inputs(x=(1, 4)) + layer("Bias", first, "x", tops="a")
    net = net_of(text + layer("Bias", second, "a", tops="b"))
    with pytest.raises(caffe.CaffeError, match=f"w.h5: layer '{second}'.*used twice"):
        net.save_hdf5("w.h5")
    assert os.listdir() == ["net.prototxt"]
