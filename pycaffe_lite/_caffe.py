"""The names of pycaffe's compiled module, which scripts import directly."""

from __future__ import annotations

from pycaffe_lite.backend.mode import set_device, set_mode_cpu, set_mode_gpu
from pycaffe_lite.backend.rng import set_random_seed
from pycaffe_lite.blob import Blob
from pycaffe_lite.containers import BlobList as BlobVec
from pycaffe_lite.data.shards import set_solver_count, set_solver_rank, solver_count, solver_rank
from pycaffe_lite.errors import UnsupportedError
from pycaffe_lite.layer.bases.layer import Layer
from pycaffe_lite.layer.registry import layer_type_list
from pycaffe_lite.logs.glog import init_log, log
from pycaffe_lite.net import Net
from pycaffe_lite.proto.caffe_pb2 import LayerParameter, SolverParameter
from pycaffe_lite.solver.solver import (
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
    Solver,
    get_solver,
)
from pycaffe_lite.timer import Timer
from pycaffe_lite.version import __version__

__all__ = [
    "NCCL",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "Blob",
    "BlobVec",
    "Layer",
    "LayerParameter",
    "NesterovSolver",
    "Net",
    "RMSPropSolver",
    "SGDSolver",
    "Solver",
    "SolverParameter",
    "Timer",
    "__version__",
    "get_solver",
    "has_nccl",
    "init_log",
    "layer_type_list",
    "log",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_multiprocess",
    "set_random_seed",
    "set_solver_count",
    "set_solver_rank",
    "solver_count",
    "solver_rank",
]

NO_NCCL = "there is no NCCL here: train on MPI, with `mpiexec -n 2 pycaffe-lite train ...`"


def has_nccl() -> bool:
    """Always False: several processes train through MPI."""
    return False


def set_multiprocess(enabled: bool) -> None:
    """Caffe needed this for NCCL. It has no effect here."""


class NCCL:
    """Stands in for pycaffe's class, and raises an error that points to MPI training."""

    def __init__(self, *arguments: object) -> None:
        raise UnsupportedError(NO_NCCL)

    @staticmethod
    def new_uid() -> str:
        """Raises, as the class does."""
        raise UnsupportedError(NO_NCCL)
