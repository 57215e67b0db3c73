import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import h5py
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import system
from pycaffe_lite.proto import wire
from pycaffe_lite.proto.caffe_pb2 import NetParameter, SolverState
from tests.helpers import dense, layer, net_of, written
from tests.systems import needs_byte_names, needs_links, needs_pipes

HDF5 = "snapshot_format: HDF5"


def solver_of(settings="", names=("a", "b"), params="", file="s.prototxt"):
    noise = 'dummy_data_param { shape { dim: [2, 8] } data_filler { type: "gaussian" } }'
    net = layer("DummyData", "feed", "", noise, "0")
    for place, name in enumerate(names):
        net += dense("NAME", str(place), 8, params).replace('top: "NAME"', f'top: "{place + 1}"')
        net = net.replace("NAME", name)
    net += layer("Reduction", "loss", str(len(names)), "loss_weight: 1")
    usual = 'base_lr: 0.01 momentum: 0.5 lr_policy: "fixed" max_iter: 10'
    return caffe.get_solver(written(file, f"net_param {{ {net} }} {usual} {settings}"))


def assert_refused(solver, complaint, run=caffe.Solver.solve):
    before = sorted(os.listdir())
    solver.add_callback(lambda: pytest.fail("training began"), lambda: None)
    with pytest.raises(caffe.CaffeError, match=rf"s\.prototxt.*{complaint}"):
        run(solver)
    assert sorted(os.listdir()) == before


@pytest.mark.parametrize("run", [caffe.Solver.solve, lambda solver: solver.step(10)])
@pytest.mark.parametrize(
    ("settings", "names", "complaint"),
    [
        (HDF5, ["fc", "fc/1"], "fc/1.*cannot be written"),
        (HDF5, ["fc", "fc"], "cannot be written"),
        (HDF5, ["/fc/Gemm"], "/fc/Gemm.*cannot be written"),
        (f'snapshot_prefix: "{"p" * 236}"', ["fc"], "_iter_10.solverstate.*too long"),
    ],
)
def test_names_that_cannot_be_written(settings, names, complaint, run):
    assert_refused(solver_of(f"snapshot: 2 {settings}", names), complaint, run)


@pytest.mark.parametrize("name", ["s_iter_4.caffemodel", "s_iter_10.solverstate"])
@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (os.mkdir, "a folder"),
        pytest.param(lambda name: os.mkfifo(name), "a pipe", marks=needs_pipes),
        pytest.param(
            lambda name: os.symlink("absent/file", name), "No such file", marks=needs_links
        ),
        pytest.param(lambda name: os.symlink(name, name), "symbolic links", marks=needs_links),
    ],
)
def test_something_in_the_files_place(name, make, complaint):
    make(name)
    assert_refused(solver_of("snapshot: 2"), f"{name}.*{complaint}")


def test_only_snapshots_that_fall_due_count(caplog):
    os.mkdir("s_iter_3.caffemodel")
    solver_of("snapshot: 2").solve()
    solver_of(f"{HDF5} snapshot_after_train: false", ["/fc"]).solve()
    assert not caplog.messages
    solver = solver_of(f"{HDF5} snapshot: 3", ["/fc"])
    solver.step(1)
    solver.step(1)
    [warning] = caplog.messages
    assert "will fail at iteration 3" in warning
    assert_refused(solver, "cannot be written", lambda solver: solver.step(1))


def test_a_null_character_in_the_prefix():
    solver = solver_of()
    solver.param.snapshot_prefix = "a\0b"
    assert_refused(solver, "null character")


def test_a_folder_that_has_gone():
    os.mkdir("out")
    solver = solver_of('snapshot: 5 snapshot_prefix: "out/s"')
    solver.step(1)
    os.rmdir("out")
    assert_refused(solver, "cannot be written to 'out'", lambda solver: solver.step(9))


@pytest.mark.parametrize(
    ("settings", "kind"), [('type: "Adam"', "solverstate"), ("snapshot_diff: true", "caffemodel")]
)
def test_a_file_too_large_for_protobuf(monkeypatch, settings, kind):
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 1300)  # the weights are 576 bytes
    solver_of().solve()
    solver_of(f"{settings} {HDF5}").solve()
    assert_refused(solver_of(settings), f"{kind}.*snapshot_format: HDF5")


def test_no_room(monkeypatch):
    monkeypatch.setattr(system, "largest_file", lambda: 500)
    assert_refused(solver_of(), "ulimit")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**9, free=1000))
    assert_refused(solver_of(), "1,000 free")


def test_weights_that_are_infinite_from_the_start():
    solver = solver_of()
    solver.net.params["b"][1].data[0] = float("inf")
    assert_refused(solver, "'b' has NaN or infinite")


def everything(solver):
    blobs = [*solver.net.params["a"], *solver.net.params["b"], *solver._updater.history]
    return solver.iter, solver._resume_state(), [blob.data.tobytes() for blob in blobs]


@pytest.mark.parametrize("form", ["", HDF5])
@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"file": "caf\udce9.prototxt"}, marks=needs_byte_names),
        {"params": 'param { name: "w" } param { name: "b" }'},
    ],
    ids=["a name that is not UTF-8", "a layer that owns no blob"],
)
def test_sound_snapshots_resume(form, options):
    first, second = (solver_of(form, **options) for _ in range(2))
    first.solve()
    second.restore(next(Path().glob("*.solverstate*")))
    assert everything(second) == everything(first)


def assert_no_resume(form, state, complaint):
    solver = solver_of(form)
    solver.step(1)
    before = everything(solver)
    for resume in solver.restore, solver.solve:
        with pytest.raises(caffe.CaffeError, match=complaint):
            resume(state)
        assert everything(solver) == before


@pytest.mark.parametrize(
    ("kind", "damage", "complaint"),
    [
        ("caffemodel", lambda model: model.layer.pop(2), "caffemodel.*no weights for 'b'"),
        ("caffemodel", lambda model: model.layer[2].ClearField("blobs"), "'b'.*0 blob"),
        ("caffemodel", lambda model: model.layer[2].blobs.pop(), "'b'.*1 blob"),
        ("caffemodel", lambda model: model.layer[2].blobs[1].ClearField("data"), "'b'.*0 values"),
        ("solverstate", lambda state: state.history.pop(), "solverstate.*3 history"),
        ("solverstate", lambda state: state.ClearField("history"), "0 history"),
        ("solverstate", lambda state: state.history[3].ClearField("data"), "0 values"),
        ("solverstate", lambda state: state.ClearField("learned_net"), "names no weights"),
    ],
)
def test_an_incomplete_binary_snapshot_changes_nothing(kind, damage, complaint):
    solver_of().solve()
    path = Path(f"s_iter_10.{kind}")
    message = (NetParameter if kind == "caffemodel" else SolverState).FromString(path.read_bytes())
    damage(message)
    path.write_bytes(message.SerializeToString())
    assert_no_resume("", "s_iter_10.solverstate", complaint)


@pytest.mark.parametrize(
    ("kind", "lost", "complaint"),
    [
        ("caffemodel", "data/b", "caffemodel.*no weights for 'b'"),
        ("caffemodel", "data/b/0", "'b'.*1 blob"),
        ("solverstate", "history", "solverstate.*0 history"),
        ("solverstate", "history/1", "lacks blob 1"),
        ("solverstate", "history/3", "3 history"),
        ("solverstate", "learned_net", "names no weights"),
    ],
)
def test_an_incomplete_hdf5_snapshot_changes_nothing(kind, lost, complaint):
    solver_of(HDF5).solve()
    with h5py.File(f"s_iter_10.{kind}.h5", "r+") as file:
        del file[lost]
    assert_no_resume(HDF5, "s_iter_10.solverstate.h5", complaint)


def test_a_state_that_names_no_weights_takes_those_loaded_before():
    first, second = solver_of(HDF5), solver_of(HDF5)
    first.solve()
    with h5py.File("s_iter_10.solverstate.h5", "r+") as file:
        del file["learned_net"]
    second.net.copy_from("s_iter_10.caffemodel.h5")
    second.restore("s_iter_10.solverstate.h5")
    assert everything(second) == everything(first)


def contents():
    return {path.name: path.read_bytes() for path in Path().glob("s_iter_*")}


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize(("form", "ending"), [("", ""), (HDF5, ".h5")])
def test_earlier_runs_are_kept_and_resume(form, ending, has_links, caplog, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    weights, state = (f"s_iter_10.{kind}{ending}" for kind in ("caffemodel", "solverstate"))
    solvers, saved = [], []
    for settings in "", f'weights: "{weights}"', f'weights: "{weights}"':
        solvers.append(solver_of(f"{form} {settings}"))
        solvers[-1].solve()
        saved.append(Path(weights).read_bytes())
    assert f"{weights} is kept as {weights}.2" in caplog.text
    assert len(contents()) == 6
    for suffix, solver, content in zip([".1", ".2", ""], solvers, saved, strict=True):
        assert Path(weights + suffix).read_bytes() == content
        resumed = solver_of(form)
        resumed.restore(state + suffix)
        assert everything(resumed) == everything(solver)
    os.remove(f"{weights}.1")
    assert_no_resume(form, f"{state}.1", f"{weights}.1: No such file")


@pytest.mark.parametrize("form", ["", HDF5])
def test_only_different_files_of_others_are_kept(form):
    for _ in range(2):
        solver = solver_of(f"{form} random_seed: 1")
        solver.solve()
    solver.net.params["a"][0].data[...] = 1
    solver.snapshot()
    assert len(contents()) == 2
    weights = min(contents())
    written(weights, "put there meanwhile")
    solver.snapshot()
    assert contents()[f"{weights}.1"] == b"put there meanwhile"


def test_a_snapshot_that_fails_leaves_the_earlier_one_as_it_was(monkeypatch):
    solver_of().solve()
    before = contents()
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 10)
    solver = solver_of()
    solver.iter = 10
    with pytest.raises(caffe.CaffeError, match="2 GiB"):
        solver.snapshot()
    assert contents() == before


def test_weights_that_change_a_layer_reach_the_test_net_and_resume():
    """A Normalize that is stored without a blob is NormFace's."""
    fill = "dummy_data_param { shape { dim: [2, 3, 1, 1] } data_filler { value: 2 } }"
    start = layer("DummyData", "x", "", fill) + dense("a", "x", 4)
    end = layer("Reduction", "loss", "unit", "loss_weight: 1")
    net_of(start + layer("Normalize", "unit", "a", "normalize_param { }") + end).save("first")
    stored = NetParameter.FromString(Path("first").read_bytes())
    stored.layer[2].ClearField("normalize_param")
    Path("first").write_bytes(stored.SerializeToString())
    net = start + layer("Normalize", "unit", "a") + end
    usual = f'net_param {{ {net} }} lr_policy: "fixed" test_iter: 1 test_interval: 9'
    first = caffe.get_solver(written("s", f'{usual} weights: "first"'))
    first.snapshot()
    second = caffe.get_solver(written("s", usual))
    assert list(second.test_nets[0].params) == ["a", "unit"]
    second.restore("s_iter_0.solverstate")
    for solver in first, second:
        assert list(solver.net.params) == list(solver.test_nets[0].params) == ["a"]
