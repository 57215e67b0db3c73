import os
import sys
from types import SimpleNamespace

import pytest

from pycaffe_lite.cli import main
from pycaffe_lite.solver import launchers
from tests import environment

SRUN = "SLURM_NTASKS={0} SLURM_STEP_NUM_TASKS={0} SLURM_PROCID=0"
ALONE = {
    "no launcher": "",
    "empty values": "PMI_SIZE= PMIX_RANK=",
    "a batch script": "SLURM_NTASKS=8 SLURM_PROCID=0",
    "srun": SRUN.format(1),
    "srun, pmix": f"{SRUN.format(1)} PMIX_RANK=0",
    "srun, pmi2": f"{SRUN.format(1)} PMI_RANK=0 PMI_SIZE=1",
    "a shell under srun": f"{SRUN.format(4)} PMIX_RANK=0 SLURM_PTY_PORT=1 SLURM_TASK_PID=0",
    "mpiexec -n 1 on two nodes": f"{SRUN.format(2)} PMI_RANK=0 PMI_SIZE=1",
    "tasks told to train apart": "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1 PMIX_RANK=1 PMI_SIZE=1",
}
WITH_OTHERS = {
    "srun, no MPI": SRUN.format(2),
    "srun, pmix": f"{SRUN.format(2)} PMIX_RANK=0",
    "srun, pmi2": f"{SRUN.format(2)} PMI_RANK=0 PMI_SIZE=2",
    "srun --pty": f"{SRUN.format(2)} SLURM_PTY_PORT=1 SLURM_TASK_PID={os.getpid()}",
    "MPICH by port": "PMI_PORT=127.0.0.1:0 PMI_ID=0 MPI_LOCALNRANKS=2",
    "MPICH by port, in a task": f"{SRUN.format(1)} PMI_SIZE=1 PMI_PORT=127.0.0.1:0 PMI_ID=1",
    "Intel MPI in a task": f"{SRUN.format(1)} PMI_RANK=0 PMI_SIZE=2",
    "Open MPI": "OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=0",
    "MVAPICH": "MV2_COMM_WORLD_SIZE=2",
    "PMIx": "PMIX_RANK=1",
    "PALS": "PALS_RANKID=0 PALS_LOCAL_SIZE=2",
    "aprun": "ALPS_APP_PE=3",
}
PERHAPS_WITH_OTHERS = ["PMIX_RANK=0", "ALPS_APP_PE=0", "PALS_RANKID=0 PALS_LOCAL_SIZE=1"]


@pytest.fixture
def train(solver_file, monkeypatch):
    """Runs the command under these variables. `mpi` stands in for mpi4py; None, if it is absent."""
    monkeypatch.setattr("pycaffe_lite.cli.glog.init_log", lambda: None)

    def run(variables, mpi):
        for variable in variables.split():
            monkeypatch.setenv(*variable.split("="))
        monkeypatch.setitem(sys.modules, "mpi4py", mpi)
        monkeypatch.setitem(sys.modules, "mpi4py.MPI", mpi)
        status = main(["train", "-solver", solver_file("solver_mode: CPU max_iter: 1")])
        return status, os.path.exists("run_iter_1.caffemodel")

    return run


@pytest.mark.parametrize("variables", ALONE.values(), ids=ALONE)
def test_a_lone_process_needs_no_mpi(train, variables):
    assert train(variables, None) == (0, True)


@pytest.mark.parametrize(
    "variables",
    [*WITH_OTHERS.values(), *PERHAPS_WITH_OTHERS],
    ids=[*WITH_OTHERS, *PERHAPS_WITH_OTHERS],
)
def test_a_rank_without_mpi4py_fails(train, variables, capsys):
    assert train(variables, None) == (1, False)
    assert "pycaffe-lite[mpi]" in capsys.readouterr().err


@pytest.mark.parametrize("variables", WITH_OTHERS.values(), ids=WITH_OTHERS)
def test_a_rank_that_finds_no_others_fails(train, variables, capsys):
    world = SimpleNamespace(Get_rank=lambda: 0, Get_size=lambda: 1)
    assert train(variables, SimpleNamespace(COMM_WORLD=world)) == (1, False)
    assert "MPI sees no other" in capsys.readouterr().err


def test_the_tests_clear_every_launchers_variables():
    for name in *launchers.JOB_SIZES, *launchers.RANKS, *launchers.RANKS_ON_THIS_HOST:
        assert name.startswith(environment.PREFIXES)
