"""Checks the GPU path on this machine's card: `python -m tests.gpu.report` in the checkout.

Each part has its own process, because an illegal address spoils a context, and its own time limit.
Whatever fails, the rest still runs. Full logs go to build/gpu-report.
"""

import importlib.metadata
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tests.emulator import has_real_gpu
from tests.helpers import ROOT

LOGS = ROOT / "build" / "gpu-report"
CHECK_SECONDS, RACE_SECONDS = 270, 90
PACKAGES = ("pycaffe", "numpy", "scipy", "cuda-", "nvidia-", "torch")
# Unlike the command, this fails without cuDNN.
ROUTES = """
import tests.conftest
from pycaffe_lite.cli.gpu_check import verdicts
found = dict(verdicts(0))
print(*(f"{name}: {verdict}" for name, verdict in found.items()), sep="\\n")
faults = [name for name, verdict in found.items() if verdict != "passed"]
raise SystemExit(f"Not shown to work: {', '.join(faults)}" if faults else print("each route ran"))
"""


def pytest_on(path, selection):
    options = "-q", "-p", "no:cacheprovider", "--continue-on-collection-errors"
    return [sys.executable, "-m", "pytest", *options, *path.split(), "-k", selection]


def checks(device):
    both = f"float32-{device} or float64-{device}"
    recordings = "tests/recordings"
    parts = {
        "routes": [sys.executable, "-c", ROUTES],
        "backend": pytest_on("tests/gpu", "not test_headers and not test_faults"),
        "layers-float32": pytest_on("tests/layers", f"float32-{device}"),
        "layers-float64": pytest_on("tests/layers", f"float64-{device}"),
        "caffe-cases": pytest_on("tests/caffe_cases tests/kernels/test_tuned.py", both),
        "freeze": pytest_on("tests/api/test_freeze.py", both),
        "solvers": pytest_on("tests/training/test_solver.py", both),
        "recordings-float32": pytest_on(recordings, f"float32-{device}"),
        "recordings-float64": pytest_on(recordings, f"float64-{device}"),
    }
    for tool in "memcheck", "racecheck":
        kinds = "BatchNorm or Pooling or Softmax or Im2col or Embed or Depthwise or blobs_and_diffs"
        subset = f"float32-{device} and ({kinds})"
        sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
        parts[tool] = [*sanitizer, *pytest_on("tests/layers tests/gpu/test_fusing.py", subset)]
    return parts


def run(name, command, deadline):
    """The verdict, and the log."""
    if not shutil.which(command[0]):
        return "not run", f"{command[0]} is not installed"
    path = LOGS / f"{name}.log"
    with path.open("w") as log:
        process = subprocess.Popen(
            command, cwd=ROOT, stdout=log, stderr=log, start_new_session=True
        )
        try:
            verdict = "FAILED" if process.wait(deadline - time.monotonic()) else "passed"
        except subprocess.TimeoutExpired:
            verdict = "TIMED OUT"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return verdict, path.read_text(errors="replace").strip() or "no output"


def main():
    LOGS.mkdir(parents=True, exist_ok=True)
    versions = {f"{each.name} {each.version}" for each in importlib.metadata.distributions()}
    print(
        f"Python {sys.version.split()[0]};",
        ", ".join(sorted(v for v in versions if v.startswith(PACKAGES))),
    )
    query = [sys.executable, "-m", "pycaffe_lite", "device_query"]
    print(run("device", query, time.monotonic() + 15)[1])
    device = "gpu" if has_real_gpu() else "emulated"
    if device == "emulated":
        print("There is no usable GPU: what follows ran on the emulator, and is no GPU result.")

    parts, deadline, verdicts = checks(device), time.monotonic() + CHECK_SECONDS, []
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        patience = CHECK_SECONDS + 30  # each check is killed at the deadline
        results = pool.map(lambda name: run(name, parts[name], deadline), parts, timeout=patience)
        for name, (verdict, log) in zip(parts, results, strict=True):
            print(f"{name:20}{verdict:11}{log.splitlines()[-1][:90]}", flush=True)
            verdicts.append(verdict)

    races = {"infer": "lenet:1 resnet50:1 squeezenet:64", "train": "lenet:64 dcgan:64"}
    if device == "emulated" or not importlib.util.find_spec("torch"):
        races = {}
        print("Timings need a GPU and PyTorch.")
    for mode, work in races.items():
        race = [
            sys.executable,
            Path("benchmarks/race.py"),
            mode,
            *work.split(),
            "--gpu",
            "--rounds=3",
        ]
        verdict, log = run(f"race-{mode}", race, time.monotonic() + RACE_SECONDS)
        print(f"\n{mode}: {verdict}\n{log}")
        verdicts.append(verdict)
    print(f"\nThe logs are in {LOGS}")
    return device == "emulated" or any(map(str.isupper, verdicts))


if __name__ == "__main__":
    sys.exit(main())
