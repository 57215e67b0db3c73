"""Marks for the tests that some system cannot run. Each says why."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

import pytest

IS_WINDOWS = sys.platform == "win32"
IS_LINUX = sys.platform == "linux"
HAS_SOURCES = (Path(__file__).parents[1] / "pyx").exists()
MPIEXEC = shutil.which(
    "mpiexec", path=os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
)


def is_installed(module):
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


CAN_EMULATE = IS_LINUX and HAS_SOURCES and is_installed("cuda.bindings")


def _not_on_windows(what):
    return pytest.mark.skipif(IS_WINDOWS, reason=f"Windows has no {what}")


needs_fork = pytest.mark.skipif(
    IS_WINDOWS or "UNDER_QEMU" in os.environ,
    reason="Windows has no fork, and qemu may abort when a forked child starts a thread",
)
needs_pipes = _not_on_windows("pipes or devices among its files")
needs_modes = _not_on_windows("owners' and groups' permission bits")
needs_links = _not_on_windows("symbolic links for ordinary users")
needs_shell = _not_on_windows("POSIX shell")
needs_signals = _not_on_windows("signals from one process to another")
needs_size_limit = _not_on_windows("limit on a file's size, to stand for a full disk")
needs_sparse_files = _not_on_windows("holes in a file that is extended")
needs_byte_names = pytest.mark.skipif(not IS_LINUX, reason="only Linux has names of any bytes")
needs_linux = pytest.mark.skipif(not IS_LINUX, reason="it reads Linux's /proc or /dev")
needs_sources = pytest.mark.skipif(not HAS_SOURCES, reason="it reads the sources, not the wheel")
needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and is_installed("mpi4py")), reason="pip has no MPI for this system"
)
