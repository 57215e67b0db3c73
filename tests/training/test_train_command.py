import os
import re
import select
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.cli import main, plot
from tests.conftest import HAS_REAL_GPU
from tests.helpers import assert_close, command, conv, inputs, layer, net_of, python, written
from tests.systems import MPIEXEC, needs_fork, needs_mpi, needs_pipes, needs_signals
from tests.training.processes import ENDLESS, TIMEOUT, TRAIN, logged, running, wait_for, wait_until


def test_the_log_and_the_tools_that_follow(solver_file):
    log = command(
        "train",
        f"--solver={solver_file('display: 4 average_loss: 2 test_iter: 3 test_interval: 6')}",
    )
    assert ("Training on the CPU, because" in log) != HAS_REAL_GPU
    for line in (
        r"Solving ", r"Iteration 4 \([\d.e+]+ iter/s, [\d.e-]+s/4 iters\), loss = [\d.]+",
        r"Iteration 8, lr = 0.02",
        r"    Train net output #0: loss = [\d.]+ \(\* 1 = [\d.]+ loss\)",
        r"Iteration 12, Testing net \(#0\)",
        r"    Test net output #0: accuracy = [\d.]+", r"Optimization Done\.",
    ):  # fmt: skip
        assert re.search(
            rf"^I\d{{4}} \d\d:\d\d:\d\d\.\d{{6}} +\d+ [\w.]+:\d+\] {line}$", log, re.M
        ), line
    losses, others = plot.read_curves(log.splitlines())
    assert (list(losses["train loss"]), list(others["test accuracy"])) == (
        [0, 4, 8, 12],
        [0, 6, 12],
    )
    command("plot", written("log", log))
    assert Path("log.png").read_bytes().startswith(b"\x89PNG")

    text = Path("run_net.prototxt").read_text()
    written("run_net.prototxt", text.replace("mirror: true", ""))  # it is random in tests too
    net = caffe.Net("run_net.prototxt", caffe.TEST, weights="run_iter_12.caffemodel")
    scored = command(
        "-iterations=5", "test", "-model", "run_net.prototxt", "--weights", "run_iter_12.caffemodel"
    )
    assert float(re.search(r"\] loss = (\S+)", scored)[1]) == pytest.approx(
        np.mean([float(net.forward()["loss"]) for _ in range(5)]), rel=1e-4
    )
    assert re.search(
        r"conv\tbackward: [\d.]+ ms",
        command("time", "-model", "run_net.prototxt", "-iterations", 2),
    )
    assert "no GPU" in command("train", "-solver", "run.prototxt", "-gpu", 99, succeeds=False)
    assert "diverged" in command("train", "-solver", solver_file("base_lr: 1e30"), succeeds=False)


@needs_pipes
def test_a_terminal_gets_a_progress_bar(solver_file):
    import pty
    import termios

    ours, theirs = pty.openpty()
    if hasattr(termios, "tcsetwinsize"):
        termios.tcsetwinsize(theirs, (24, 120))
    else:
        subprocess.run(["stty", "cols", "120"], stdin=theirs, check=True, timeout=TIMEOUT)
    subprocess.run([*TRAIN, solver_file()], stderr=theirs, check=True, timeout=TIMEOUT)
    assert select.select([ours], [], [], TIMEOUT)[0]
    assert re.search(r"12/12 \[.*<.*it/s, loss \d", os.read(ours, 2**16).decode())


@needs_signals
def test_signals(solver_file):
    with running([*TRAIN, solver_file(ENDLESS)]) as training:
        wait_until(lambda: "Solving" in logged(), training)
        training.send_signal(signal.SIGHUP)
        wait_for("*.solverstate", 1, training)
        training.send_signal(signal.SIGINT)
        assert training.wait(TIMEOUT) == 0
    assert "stopped early" in logged()
    # The second may fall on the same iteration, and then takes the first one's place.
    assert logged().count("Snapshotting solver state") == 2


@needs_signals
def test_sigint_saves_when_it_has_also_ended_the_logs_reader(solver_file):
    words = [*TRAIN, solver_file(ENDLESS), "-log_dir", "."]
    with running(words, stderr=subprocess.PIPE) as training:
        wait_until(
            lambda: any("Solving" in p.read_text() for p in Path().glob("*.log.*")), training
        )
        training.stderr.close()
        training.send_signal(signal.SIGINT)
        training.wait(TIMEOUT)
    assert len(list(Path().glob("*.solverstate"))) == 1


def add_python_layer(code, settings=""):
    written("extra.py", f"import os, signal, pycaffe_lite as caffe\n{code}")
    param = f'python_param {{ module: "extra" layer: "Extra" }} {settings}'
    with open("run_net.prototxt", "a") as net:
        net.write(layer("Python", "extra", "label", param, ""))


each_count = pytest.mark.parametrize("count", [1, pytest.param(2, marks=needs_mpi)])


def saved_states():
    return sorted(path.name for path in Path().glob("*.solverstate"))


@each_count
@needs_signals
def test_sigterm_saves_and_stops(solver_file, count):
    file = solver_file(f"{ENDLESS} snapshot_after_train: false")
    launcher = [MPIEXEC, "-n", "2"] if count > 1 else []
    with running([*launcher, *TRAIN, file]) as training:
        wait_until(lambda: "Solving" in logged(), training)
        training.terminate()
        assert training.wait(TIMEOUT) == 143, logged()
    [state] = saved_states()
    solver = caffe.get_solver(file)
    solver.restore(state)
    assert solver.iter > 0


@pytest.mark.parametrize(
    ("settings", "state"),
    [
        (f"{ENDLESS} test_interval: 3", "run_iter_4.solverstate"),
        ("test_interval: 12 snapshot_after_train: false", "run_iter_12.solverstate"),
    ],
)
def test_sigterm_cuts_a_test_short(solver_file, settings, state):
    file = solver_file(f"{settings} test_iter: 99999999 test_initialization: false")
    add_python_layer(
        "class Extra(caffe.Layer):\n def forward(self, b, t): signal.raise_signal(signal.SIGTERM)",
        "include { phase: TEST }",
    )
    done = python(*TRAIN[1:], file)
    assert (done.returncode, done.stderr.count("Snapshotting solver state")) == (143, 1)
    assert saved_states() == [state]


@each_count
def test_sigterm_during_a_snapshot_makes_that_the_last(solver_file, count):
    file = solver_file(f"{ENDLESS} snapshot: 3")
    add_python_layer(
        "class Extra(caffe.Layer):\n def forward(self, b, t): pass\n"
        "os.fsync = lambda file: signal.raise_signal(signal.SIGTERM)"
    )
    done = ranks(file) if count > 1 else python(*TRAIN[1:], file)
    assert (done.returncode, saved_states()) == (143, ["run_iter_3.solverstate"]), done.stderr
    assert not list(Path().glob(".*"))


def test_the_signals_of_every_system(solver_file):
    """Ctrl-Break is Windows' SIGHUP."""
    file = solver_file(ENDLESS)
    add_python_layer(
        "from pycaffe_lite.system import hangup_signal\n"
        "waiting = [0, hangup_signal(), 0, 0, signal.SIGINT]\n"
        "class Extra(caffe.Layer):\n def forward(self, b, t):\n"
        "  if number := waiting.pop(0): signal.raise_signal(number)"
    )
    assert "stopped early" in command("train", "-solver", file)
    assert saved_states() == ["run_iter_2.solverstate", "run_iter_5.solverstate"]


@needs_mpi
def test_sigterm_to_one_rank_stops_all(solver_file):
    file = solver_file(ENDLESS)
    add_python_layer(
        "class Extra(caffe.Layer):\n def forward(self, b, t):\n"
        "  if caffe.solver_rank(): signal.raise_signal(signal.SIGTERM)"
    )
    done = ranks(file)
    assert (done.returncode, saved_states()) == (143, ["run_iter_1.solverstate"]), done.stderr


@needs_fork
def test_sigterm_still_ends_a_python_layers_worker(solver_file):
    file = solver_file("max_iter: 1")
    add_python_layer(
        "class Extra(caffe.Layer):\n def forward(self, b, t):\n"
        "  if not os.fork(): signal.raise_signal(signal.SIGTERM); os._exit(0)\n"
        "  print('worker:', os.waitstatus_to_exitcode(os.wait()[1]))"
    )
    assert f"worker: {-signal.SIGTERM}" in command("train", "-solver", file)


def test_the_command_refuses_a_snapshot_before_training(solver_file):
    os.mkdir("run_iter_12.solverstate")
    log = command("train", "-solver", solver_file("display: 1"), succeeds=False)
    assert "a folder has this name" in log
    assert "Iteration" not in log


def test_a_python_layer_may_import_caffe(solver_file):
    file = solver_file()
    written(
        "old.py", "import caffe\nclass Show(caffe.Layer):\n def forward(self, b, t): print('ran')"
    )
    with open("run_net.prototxt", "a") as net:
        net.write(layer("Python", "p", "label", 'python_param { module: "old" layer: "Show" }', ""))
    assert command("train", "-solver", file).startswith("ran")
    load = "import pycaffe_lite; pycaffe_lite.Net('run_net.prototxt', 1)"
    assert "install_as_caffe()" in python("-c", load).stderr


def test_the_length_of_a_test_changes_no_training(solver_file):
    found = []
    for batches in 1, 5:
        file = solver_file(f"test_iter: {batches} test_interval: 4")
        noise = 'dummy_data_param { shape { dim: 1 } data_filler { type: "gaussian" } }'
        with open("run_net.prototxt", "a") as net:
            net.write(layer("DummyData", "noise", "", noise))
        solver = caffe.get_solver(file)
        solver.step(10)
        found.append(solver.net.params["conv"][0].data)
    assert np.array_equal(*found)


def test_a_mean_replaces_only_a_mean(solver_file):
    caffe.get_solver(solver_file()).net.save("weights")
    before = Path("weights").read_bytes()
    assert "a caffemodel" in command("compute_image_mean", "db", "weights", succeeds=False)
    assert Path("weights").read_bytes() == before
    for _ in range(2):
        command("compute_image_mean", "db", "mean")


def test_features_need_the_weights_that_make_them(solver_file):
    solver_file()
    net_of(inputs(data=(1, 2, 5, 5)) + conv("conv", "data", 3)).save("weights")
    words = "extract_features weights run_net.prototxt {} out 1 lmdb".format
    assert "'fc'" in command(*words("fc").split(), succeeds=False)
    command(*words("conv").split())


@needs_signals
def test_a_terminated_tool_leaves_no_half_written_database(solver_file):
    command("train", "-solver", solver_file())
    words = "extract_features run_iter_12.caffemodel run_net.prototxt fc out 999999999 lmdb"
    with running([*TRAIN[:3], *words.split()]) as tool:
        wait_for(".*.partial/data.mdb", 1, tool)
        tool.terminate()
        tool.wait(TIMEOUT)
    assert not [*Path().glob(".*.partial"), *Path().glob("out")]


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
def test_every_snapshot_is_whole_after_a_kill(solver_file, form):
    file = solver_file(f"{ENDLESS} snapshot: 1 snapshot_format: {form}")
    with running([*TRAIN, file]) as training:
        wait_for("*.solverstate*", 5, training)
        training.kill()
    solver = caffe.get_solver(file)
    for path in Path().glob("run_iter*"):
        (solver.restore if "solverstate" in path.name else solver.net.copy_from)(path)


def ranks(*arguments, launch=()):
    with running([MPIEXEC, *launch, "-n", "2", *TRAIN, *arguments]) as job:
        return subprocess.CompletedProcess(job.args, job.wait(TIMEOUT), stderr=logged())


def trained(name):
    return (
        caffe.Net("two_net.prototxt", caffe.TEST, weights=f"{name}_iter_12.caffemodel")
        .params["conv"][0]
        .data
    )


BY_PORT = "-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -iface lo -pmi-port".split()


@pytest.mark.parametrize("launch", [[], BY_PORT], ids=["usual", "by port"])
@needs_mpi
def test_two_ranks_match_one_with_twice_the_batch(solver_file, launch):
    settings = (
        "solver_mode: CPU iter_size: 2 clip_gradients: 1 display: 6 test_iter: 1 test_interval: 6"
    )
    command("train", "-solver", solver_file(settings, batch=8, dropout=0, name="one"))
    done = ranks(solver_file(settings, dropout=0, name="two"), launch=launch)
    assert (done.returncode, done.stderr.count("Optimization Done")) == (0, 1), done.stderr
    assert_close(trained("two"), trained("one"), 1e-5)


@needs_mpi
def test_ranks_resume_with_the_same_bits(solver_file):
    file = solver_file("solver_mode: CPU snapshot: 5 random_seed: -1", name="two")
    assert ranks(file).returncode == 0
    unbroken = trained("two")
    assert ranks(file, "-snapshot", "two_iter_5.solverstate").returncode == 0
    assert np.array_equal(trained("two"), unbroken)


@needs_mpi
def test_a_failing_rank_ends_the_job(solver_file):
    file = solver_file(ENDLESS)
    written(
        "faulty.py",
        "import pycaffe_lite as c\nclass Fault(c.Layer):\n"
        " def forward(self, b, t): assert not c.solver_rank(), 'planted'",
    )
    with open("run_net.prototxt", "a") as net:
        net.write(
            layer(
                "Python", "fault", "label", 'python_param { module: "faulty" layer: "Fault" }', ""
            )
        )
    done = ranks(file)
    assert done.returncode and "error on rank 1" in done.stderr and "planted" in done.stderr


def test_several_gpus_start_their_own_ranks(solver_file, driver, monkeypatch):
    monkeypatch.setattr(os, "execv", lambda program, words: sys.exit(words))
    with pytest.raises(SystemExit) as started:
        main(["train", "-gpu", "0,1", "-solver", solver_file()])
    assert started.value.code == [
        MPIEXEC,
        "-n",
        "2",
        *TRAIN[:-1],
        "-gpu",
        "0,1",
        "-solver",
        "run.prototxt",
    ]
