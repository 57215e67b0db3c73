import copy
import gc
import os
import pickle
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest

import pycaffe_lite as caffe
from tests.helpers import ROOT, python
from tests.systems import needs_size_limit


def weights(solver):
    return [blob.data.tobytes() for blobs in solver.net.params.values() for blob in blobs]


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
@pytest.mark.parametrize("kind", ["SGD", "Adam"])
def test_a_resumed_run_has_the_same_bits(typed, solver_file, form, kind):
    file = solver_file(
        f'type: "{kind}" snapshot: 5 snapshot_format: {form} iter_size: 2 '
        "test_iter: 2 test_interval: 4 random_seed: -1"
    )
    unbroken, resumed = (caffe.get_solver(file, dtype=typed.dtype) for _ in range(2))
    unbroken.solve()
    os.mkdir("moved")
    for path in Path().glob("run_iter_5.*"):
        shutil.move(path, "moved")
    resumed.solve(next(Path("moved").glob("*.solverstate*")))
    assert (resumed.iter, weights(resumed)) == (12, weights(unbroken))


def test_graphs_replay_the_same_steps(on_gpu, solver_file, driver):
    def trained():
        solver = caffe.get_solver(
            solver_file('lr_policy: "exp" gamma: 0.9 clip_gradients: 1 display: 3'),
            dtype=on_gpu.dtype,
        )
        solver.step(4)
        solver.net.params["fc"][1].data[...] = 0.5
        solver.step(3)
        frozen = caffe.Net(
            caffe.layers.TanH(caffe.layers.Input(shape=[2])).to_proto(), dtype=on_gpu.dtype
        ).freeze()
        return weights(solver), [frozen.forward(Input1=[i, 1])["TanH1"].tolist() for i in range(3)]

    expected = trained()
    assert not driver.counts["graph"]
    caffe.set_gpu_graphs(True)
    try:
        assert trained() == expected
    finally:
        caffe.set_gpu_graphs(False)
    assert driver.counts["graph"] >= 7


def test_callbacks_and_apply_update(solver_file):
    solver, seen = caffe.SGDSolver(solver_file("momentum: 0")), []
    bias = solver.net.params["fc"][1]
    solver.add_callback(
        lambda: seen.append(bias.asum_diff()), lambda: seen.append(bias.asum_diff())
    )
    solver.step(2)
    assert [bool(total) for total in seen] == [False, True] * 2
    before, bias.diff[...] = bias.data.copy(), 1
    solver.apply_update()
    assert solver.iter == 3
    np.testing.assert_allclose(before - bias.data, 0.02, rtol=1e-5)


def test_the_weights_field(solver_file):
    first = caffe.get_solver(solver_file())
    first.step(1)
    first.net.save("start")
    assert weights(caffe.get_solver(solver_file('weights: "start" random_seed: 9'))) == weights(
        first
    )


def test_divergence_replaces_no_snapshot(solver_file):
    caffe.get_solver(solver_file("snapshot: 4")).solve()
    before = {path: path.read_bytes() for path in Path().glob("run_iter*")}
    solver = caffe.get_solver(solver_file("snapshot: 4"))
    solver.net.params["fc"][1].data[0] = np.nan
    for run in solver.solve, solver.snapshot:
        with pytest.raises(caffe.CaffeError, match=r"diverged.*NaN"):
            run()
    assert {path: path.read_bytes() for path in Path().glob("run_iter*")} == before


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
@needs_size_limit
def test_a_full_disk_leaves_only_whole_files(solver_file, form):
    """A limit on file size fails a write as a full disk does."""
    script = f"""
import resource, pycaffe_lite as caffe
solver = caffe.get_solver({solver_file(f"snapshot_format: {form}")!r})
solver.snapshot()
resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
solver.net.params["fc"][0].data[...] = 0
try:
    solver.snapshot()
except caffe.CaffeError as error:
    print(error)
"""
    done = python("-c", script)
    assert (done.returncode, "too large" in done.stdout) == (0, True), done.stderr
    solver = caffe.get_solver("run.prototxt")
    solver.restore(next(Path().glob("*.solverstate*")))
    assert solver.net.params["fc"][0].data.all()
    assert not list(Path().glob(".*"))


def test_a_state_that_does_not_fit_changes_nothing(solver_file):
    caffe.get_solver(solver_file()).solve()
    solver = caffe.get_solver(solver_file('type: "Adam"'))
    before = weights(solver)
    for name, complaint in ("solverstate", "do not fit"), ("caffemodel", "not a solver state"):
        with pytest.raises(caffe.CaffeError, match=complaint):
            solver.restore(f"run_iter_12.{name}")
    assert (solver.iter, weights(solver)) == (0, before)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ('snapshot_prefix: "absent/run"', "cannot be written to 'absent'"),
        ('lr_policy: "step"', "stepsize"),
        ("iter_size: 0", "iter_size"),
        ('train_net: "other"', "exactly one"),
        ("base_rl: 1", "did you mean 'base_lr'"),
    ],
)
def test_mistakes_are_caught_before_training(solver_file, settings, complaint):
    with pytest.raises(caffe.CaffeError, match=f"run.prototxt.*{complaint}"):
        solver = caffe.get_solver(solver_file(settings))
        solver.add_callback(pytest.fail, pytest.fail)
        solver.solve()


@pytest.mark.parametrize(
    "path",
    sorted((ROOT / "tests/stored").glob("*/*.solverstate*")),
    ids=lambda path: f"{path.parent.name}-{path.name}",
)
def test_what_a_release_stored_still_opens(path, monkeypatch):
    """Each folder was written by that release, with the weights that its next two steps gave."""
    monkeypatch.chdir(path.parent)
    solver = caffe.get_solver("run.prototxt")
    solver.restore(path.name)
    solver.step(2)
    np.testing.assert_allclose(
        solver.net.params["fc"][0].data, np.load("two_steps_on.npy"), atol=1e-5
    )


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_solver_refuses_to_be_copied(solver_file, clone):
    with pytest.raises(TypeError, match=r"caffe\.SGDSolver.*snapshot\(\).*restore") as refusal:
        clone(caffe.get_solver(solver_file()))
    assert isinstance(refusal.value, caffe.CaffeError)


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
def test_a_dropped_solver_needs_no_collector(solver_file, form):
    file = solver_file(f"snapshot: 5 snapshot_format: {form} test_iter: 1 test_interval: 6")
    gc.disable()
    try:
        solver = caffe.get_solver(file)
        solver.solve()
        solver.restore(next(Path().glob("run_iter_5.solverstate*")))
        solver.step(1)
        with pytest.raises(caffe.CaffeError):
            solver.restore(file)
        parts = [*map(weakref.ref, [solver, solver._updater, solver.net, *solver.test_nets])]
        del solver
        assert [part() for part in parts] == [None] * 4
    finally:
        gc.enable()
