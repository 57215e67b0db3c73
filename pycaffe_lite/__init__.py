"""Runs, trains and exports Caffe models through the pycaffe API.

What `__all__` lists is public and stays compatible. Everything else is internal.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from pycaffe_lite import _caffe, formula, io, net_spec, proto
from pycaffe_lite._caffe import (
    NCCL,
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    Blob,
    Layer,
    NesterovSolver,
    Net,
    RMSPropSolver,
    SGDSolver,
    Solver,
    Timer,
    __version__,
    get_solver,
    has_nccl,
    init_log,
    layer_type_list,
    log,
    set_device,
    set_mode_cpu,
    set_mode_gpu,
    set_multiprocess,
    set_random_seed,
    set_solver_count,
    set_solver_rank,
    solver_count,
    solver_rank,
)
from pycaffe_lite.alias import install_as_caffe
from pycaffe_lite.backend.cpu.machine import get_num_threads, set_num_threads
from pycaffe_lite.backend.mode import gpu_available, set_gpu_graphs, set_gpu_math
from pycaffe_lite.classifier import Classifier
from pycaffe_lite.detector import Detector
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.export import export_onnx
from pycaffe_lite.filler import fill
from pycaffe_lite.ir.exactness import set_exact_math
from pycaffe_lite.layer.bases.formula import FormulaLayer
from pycaffe_lite.layer.forks.dialects import set_fork
from pycaffe_lite.layer.registry import create_layer, register_layer
from pycaffe_lite.net_spec import NetSpec, layers, params, to_proto
from pycaffe_lite.permissions import allow_file_writes, allow_python_layers
from pycaffe_lite.proto.caffe_pb2 import TEST, TRAIN

if TYPE_CHECKING:
    from pycaffe_lite import coord_map, dnn, draw, model_libs, testing

__all__ = [
    "NCCL",
    "TEST",
    "TRAIN",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "Blob",
    "CaffeError",
    "Classifier",
    "Detector",
    "FormulaLayer",
    "Layer",
    "NesterovSolver",
    "Net",
    "NetSpec",
    "RMSPropSolver",
    "SGDSolver",
    "Solver",
    "Timer",
    "__version__",
    "allow_file_writes",
    "allow_python_layers",
    "coord_map",
    "create_layer",
    "dnn",
    "draw",
    "export_onnx",
    "fill",
    "formula",
    "get_num_threads",
    "get_solver",
    "gpu_available",
    "has_nccl",
    "init_log",
    "install_as_caffe",
    "io",
    "layer_type_list",
    "layers",
    "log",
    "model_libs",
    "net_spec",
    "params",
    "proto",
    "register_layer",
    "set_device",
    "set_exact_math",
    "set_fork",
    "set_gpu_graphs",
    "set_gpu_math",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_multiprocess",
    "set_num_threads",
    "set_random_seed",
    "set_solver_count",
    "set_solver_rank",
    "solver_count",
    "solver_rank",
    "testing",
    "to_proto",
]

pycaffe = _caffe  # pycaffe's module of this name had the same classes


def __getattr__(name: str) -> ModuleType:
    """The submodules that are imported on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
