"""Tells from the environment, without loading MPI, whether this process is a rank of a job."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

JOB_SIZES = (
    "PMI_SIZE",  # MPICH, Intel MPI, and srun with pmi2 or cray_shasta
    "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_SIZE",  # MVAPICH's mpirun_rsh
    "MPIRUN_NPROCS",  # its older versions
)
RANKS = (
    "PMI_ID",  # MPICH with -pmi-port
    "PMI_RANK",
    "PMIX_RANK",
    "OMPI_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_RANK",
    "PALS_RANKID",  # Cray's mpiexec
    "ALPS_APP_PE",  # Cray's aprun
)
RANKS_ON_THIS_HOST = "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE"


class Launch(NamedTuple):
    sign: str  # the variable that shows it, with its value
    has_others: bool  # if not, only MPI can tell


def detect() -> Launch | None:
    """None if this process is known to be alone.

    A launcher's variables reach the launchers inside it, so the innermost kinds are asked first.
    """
    if sign := _first_over(1, JOB_SIZES):
        return Launch(sign, True)
    if "PMI_ID" in os.environ and "PMI_PORT" in os.environ:
        return _without_size()
    if _first_over(0, JOB_SIZES) or _is_in_slurm_shell():
        return None
    # A batch script also has SLURM_NTASKS, though it runs only once.
    is_slurm_task = "PMIX_RANK" in os.environ and "SLURM_STEP_NUM_TASKS" not in os.environ
    tasks = ["SLURM_NTASKS" if is_slurm_task else "SLURM_STEP_NUM_TASKS"]
    if sign := _first_over(1, tasks) or _first_over(0, ["SLURM_PROCID"]):
        return Launch(sign, True)
    launch = _without_size()
    if launch and not launch.has_others and _first_over(0, tasks):
        return None
    return launch


def _without_size() -> Launch | None:
    if sign := _first_over(0, RANKS) or _first_over(1, RANKS_ON_THIS_HOST):
        return Launch(sign, True)
    if sign := _first_over(-1, RANKS):
        return Launch(sign, False)
    return None


def _is_in_slurm_shell() -> bool:
    """What is typed into `srun --pty bash` runs once, however many tasks were asked for."""
    has_terminal = "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_PROCID") == "0"
    return has_terminal and os.environ.get("SLURM_TASK_PID") != str(os.getpid())


def _first_over(limit: int, names: Iterable[str]) -> str | None:
    for name in names:
        value = os.environ.get(name, "")
        if value.isdecimal() and int(value) > limit:
            return f"{name}={value}"
    return None
