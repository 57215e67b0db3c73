import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.cli import main, plot
from tests.conftest import DRIVER
from tests.helpers import assert_close, command, layer, python, written

TRAIN = [sys.executable, "-m", "pycaffe_lite", "train", "-solver"]
MPIEXEC = shutil.which(
    "mpiexec", path=os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
)
ENDLESS = "max_iter: 99999999 base_lr: 0.001 solver_mode: CPU"


def test_the_log_and_the_tools_that_follow(solver_file):
    log = command(
        "train",
        f"--solver={solver_file('display: 4 average_loss: 2 test_iter: 3 test_interval: 6')}",
    )
    assert ("Training on the CPU, because" in log) == bool(DRIVER)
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

    net = caffe.Net("run_net.prototxt", caffe.TEST, weights="run_iter_12.caffemodel")
    scored = command(
        "-iterations=5", "test", "-model", "run_net.prototxt", "--weights", "run_iter_12.caffemodel"
    )
    assert float(re.search(r"\] loss = (\S+)", scored)[1]) == pytest.approx(
        np.mean([float(net.forward()["loss"]) for _ in range(5)]), rel=0.2
    )
    assert re.search(
        r"conv\tbackward: [\d.]+ ms",
        command("time", "-model", "run_net.prototxt", "-iterations", 2),
    )
    assert "no GPU" in command("train", "-solver", "run.prototxt", "-gpu", 99, succeeds=False)
    assert "diverged" in command("train", "-solver", solver_file("base_lr: 1e30"), succeeds=False)


def test_a_terminal_gets_a_progress_bar(solver_file):
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120)) if hasattr(termios, "tcsetwinsize") else subprocess.run(
        ["stty", "cols", "120"], stdin=theirs, check=True
    )
    subprocess.run([*TRAIN, solver_file()], stderr=theirs, check=True)
    assert re.search(r"12/12 \[.*<.*it/s, loss \d", os.read(ours, 2**16).decode())


def wait_for(pattern, count):
    deadline = time.monotonic() + 120
    while len(list(Path().glob(pattern))) < count:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_signals(solver_file):
    with subprocess.Popen(
        [*TRAIN, solver_file(ENDLESS)], stderr=subprocess.PIPE, text=True
    ) as training:
        next(line for line in training.stderr if "Solving" in line)
        training.send_signal(signal.SIGHUP)
        wait_for("*.solverstate", 1)
        training.send_signal(signal.SIGINT)
        assert "stopped early" in training.stderr.read()
    assert training.returncode == 0
    assert len(list(Path().glob("*.solverstate"))) == 2


def test_sigint_saves_when_it_has_also_ended_the_logs_reader(solver_file):
    with subprocess.Popen([*TRAIN, solver_file(ENDLESS)], stderr=subprocess.PIPE) as training:
        next(line for line in training.stderr if b"Solving" in line)
        training.stderr.close()
        training.send_signal(signal.SIGINT)
    assert len(list(Path().glob("*.solverstate"))) == 1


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


def test_a_terminated_tool_leaves_no_half_written_database(solver_file):
    command("train", "-solver", solver_file())
    words = "extract_features run_iter_12.caffemodel run_net.prototxt fc out 999999999 lmdb"
    with subprocess.Popen([*TRAIN[:3], *words.split()]) as tool:
        wait_for(".*.partial/data.mdb", 1)
        tool.terminate()
    assert not [*Path().glob(".*.partial"), *Path().glob("out")]


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
def test_every_snapshot_is_whole_after_a_kill(solver_file, form):
    file = solver_file(f"{ENDLESS} snapshot: 1 snapshot_format: {form}")
    with subprocess.Popen([*TRAIN, file], stderr=subprocess.DEVNULL) as training:
        wait_for("*.solverstate*", 5)
        training.kill()
    solver = caffe.get_solver(file)
    for path in Path().glob("run_iter*"):
        (solver.restore if "solverstate" in path.name else solver.net.copy_from)(path)


def ranks(*arguments):
    return subprocess.run(
        [MPIEXEC, "-n", "2", *TRAIN, *arguments],
        capture_output=True,
        text=True,
        timeout=200,
        check=False,
    )


def trained(name):
    return (
        caffe.Net("two_net.prototxt", caffe.TEST, weights=f"{name}_iter_12.caffemodel")
        .params["conv"][0]
        .data
    )


def test_two_ranks_match_one_with_twice_the_batch(solver_file):
    settings = (
        "solver_mode: CPU iter_size: 2 clip_gradients: 1 display: 6 test_iter: 1 test_interval: 6"
    )
    command("train", "-solver", solver_file(settings, batch=8, dropout=0, name="one"))
    done = ranks(solver_file(settings, dropout=0, name="two"))
    assert (done.returncode, done.stderr.count("Optimization Done")) == (0, 1), done.stderr
    assert_close(trained("two"), trained("one"), 1e-5)


def test_ranks_resume_with_the_same_bits(solver_file):
    file = solver_file("solver_mode: CPU snapshot: 5 random_seed: -1", name="two")
    assert ranks(file).returncode == 0
    unbroken = trained("two")
    assert ranks(file, "-snapshot", "two_iter_5.solverstate").returncode == 0
    assert np.array_equal(trained("two"), unbroken)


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
