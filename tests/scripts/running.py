"""Starts `exec`, or a shell, as on a machine with no GPU."""

import os
import subprocess
import sys

from tests.helpers import python

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def environment(**variables):
    """A PYTHONPATH goes before the one that may be needed to find the library."""
    if "PYTHONPATH" in variables and os.environ.get("PYTHONPATH"):
        variables["PYTHONPATH"] += os.pathsep + os.environ["PYTHONPATH"]
    return os.environ | NO_GPU | variables


def execute(*words, status=0, input="", **variables):
    done = python("-m", "pycaffe_lite", "exec", *words, input=input, env=environment(**variables))
    assert done.returncode == status, done.stderr
    return done


def shell(line, status=0):
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    done = subprocess.run(
        line, shell=True, capture_output=True, text=True, env=environment(PATH=path), timeout=240
    )
    assert done.returncode == status, done.stderr
    return done
