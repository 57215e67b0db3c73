"""Runs, trains and exports Caffe models through the pycaffe API.

What `__all__` lists is public and stays compatible. Everything else is internal.
"""

from typing import TYPE_CHECKING

from pycaffe_lite import lazy

# Nothing is imported before it is used. A test holds the two branches equal.
if TYPE_CHECKING:
    from pycaffe_lite import (
        _caffe,
        coord_map,
        dnn,
        draw,
        formula,
        io,
        model_libs,
        net_spec,
        proto,
        testing,
    )
    from pycaffe_lite._caffe import NCCL, has_nccl, set_multiprocess
    from pycaffe_lite.alias import install_as_caffe
    from pycaffe_lite.backend.cpu.machine import get_num_threads, set_num_threads
    from pycaffe_lite.backend.mode import (
        gpu_available,
        set_device,
        set_gpu_graphs,
        set_gpu_math,
        set_mode_cpu,
        set_mode_gpu,
    )
    from pycaffe_lite.backend.rng import set_random_seed
    from pycaffe_lite.blob import Blob
    from pycaffe_lite.classifier import Classifier
    from pycaffe_lite.data.shards import (
        set_solver_count,
        set_solver_rank,
        solver_count,
        solver_rank,
    )
    from pycaffe_lite.detector import Detector
    from pycaffe_lite.errors import CaffeError
    from pycaffe_lite.export import export_onnx
    from pycaffe_lite.filler import fill
    from pycaffe_lite.ir.options import set_exact_math
    from pycaffe_lite.layer.bases.formula import FormulaLayer
    from pycaffe_lite.layer.bases.layer import Layer
    from pycaffe_lite.layer.forks.choice import set_fork
    from pycaffe_lite.layer.registry import create_layer, layer_type_list, register_layer
    from pycaffe_lite.legacy.setup import load_ipython_extension
    from pycaffe_lite.logs.glog import init_log, log
    from pycaffe_lite.net import Net
    from pycaffe_lite.net_spec import NetSpec, layers, params, to_proto
    from pycaffe_lite.permissions import allow_file_writes, allow_python_layers
    from pycaffe_lite.proto.caffe_pb2 import TEST, TRAIN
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

    pycaffe = _caffe
else:
    __getattr__, __dir__ = lazy.attach(
        __name__,
        {
            "_caffe": "NCCL has_nccl set_multiprocess",
            "alias": "install_as_caffe",
            "backend.cpu.machine": "get_num_threads set_num_threads",
            "backend.mode": """gpu_available set_device set_gpu_graphs set_gpu_math set_mode_cpu
                set_mode_gpu""",
            "backend.rng": "set_random_seed",
            "blob": "Blob",
            "classifier": "Classifier",
            "data.shards": "set_solver_count set_solver_rank solver_count solver_rank",
            "detector": "Detector",
            "errors": "CaffeError",
            "export": "export_onnx",
            "filler": "fill",
            "ir.options": "set_exact_math",
            "layer.bases.formula": "FormulaLayer",
            "layer.bases.layer": "Layer",
            "layer.forks.choice": "set_fork",
            "layer.registry": "create_layer layer_type_list register_layer",
            "legacy.setup": "load_ipython_extension",
            "logs.glog": "init_log log",
            "net": "Net",
            "net_spec": "NetSpec layers params to_proto",
            "permissions": "allow_file_writes allow_python_layers",
            "proto.caffe_pb2": "TEST TRAIN",
            "pycaffe": "",
            "solver.solver": """AdaDeltaSolver AdaGradSolver AdamSolver NesterovSolver RMSPropSolver
                SGDSolver Solver get_solver""",
            "timer": "Timer",
            "version": "__version__",
        },
    )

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
    "load_ipython_extension",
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
