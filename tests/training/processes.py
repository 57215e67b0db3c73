"""Runs the training command in the background. No wait here is endless."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.systems import IS_WINDOWS

TIMEOUT = 120
TRAIN = [sys.executable, "-m", "pycaffe_lite", "train", "-solver"]
ENDLESS = "max_iter: 99999999 base_lr: 0.001 solver_mode: CPU"


@contextmanager
def running(words, **options):
    """Logs to the file `log`. What still runs at the end of the block is killed."""
    with open("log", "w") as log:
        options = {"stdin": subprocess.DEVNULL, "stderr": log, **options}
        with subprocess.Popen(words, start_new_session=True, **options) as process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    process.kill() if IS_WINDOWS else os.killpg(process.pid, signal.SIGKILL)


def logged():
    return Path("log").read_text()


def wait_until(condition, process):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert process.poll() is None or condition(), logged()
        assert time.monotonic() < deadline, logged()
        time.sleep(0.01)


def wait_for(pattern, count, process):
    wait_until(lambda: len(list(Path().glob(pattern))) >= count, process)
