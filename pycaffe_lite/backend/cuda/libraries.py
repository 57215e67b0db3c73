"""Finds NVIDIA's shared libraries, and declares their functions to ctypes."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pycaffe_lite import system
from pycaffe_lite.errors import DeviceError, import_extra
from pycaffe_lite.ir.memory import DType

CUDNN_VERSION = 9  # version 10 may drop the calls that we use

# A signature is a letter for the result, a colon, and a letter for each parameter.
C_TYPES = {
    "i": ctypes.c_int,
    "q": ctypes.c_longlong,
    "z": ctypes.c_size_t,
    "f": ctypes.c_double,
    "p": ctypes.c_void_p,
    "s": ctypes.c_char_p,
}


@functools.cache
def find_cublas() -> Any:
    finder = import_extra("cuda.pathfinder", "cuda")
    try:
        return ctypes.CDLL(finder.load_nvidia_dynamic_lib("cublas").abs_path)
    except (OSError, RuntimeError) as error:
        raise DeviceError("cuBLAS cannot be loaded: pip install 'pycaffe-lite[cuda]'") from error


@functools.cache
def find_cudnn() -> Any:
    """None if it is not installed. Older releases of cuda.pathfinder do not know it."""
    find_cublas()
    wheel = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.cudnn")
    folders = (wheel and wheel.submodule_search_locations) or []
    return system.load_nvidia_library("cudnn", CUDNN_VERSION, map(Path, folders))


def declare(library: Any, signatures: Mapping[str, str]) -> dict[str, Any]:
    functions = {name: getattr(library, name) for name in signatures}
    for name, signature in signatures.items():
        result, parameters = signature.split(":")
        functions[name].restype = C_TYPES[result]
        functions[name].argtypes = [C_TYPES[letter] for letter in parameters]
    return functions


@functools.cache
def scalar(value: float, dtype: DType) -> Any:
    """A pointer to an alpha or a beta, which has the arrays' own type."""
    return ctypes.pointer((ctypes.c_float if dtype == np.float32 else ctypes.c_double)(value))
