"""Finds NVIDIA's shared libraries, and declares their functions to ctypes."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from pycaffe_lite.backend.cuda.driver import INSTALL
from pycaffe_lite.errors import DeviceError, import_extra
from pycaffe_lite.ir.memory import DType

# A signature is a letter for the result, a colon, and a letter for each parameter.
C_TYPES = {
    "i": ctypes.c_int,
    "q": ctypes.c_longlong,
    "z": ctypes.c_size_t,
    "f": ctypes.c_double,
    "p": ctypes.c_void_p,
    "s": ctypes.c_char_p,
}


def _load(name: str, title: str) -> Any:
    """None if it is not installed."""
    finder = import_extra("cuda.pathfinder", "cuda13")
    try:
        return ctypes.CDLL(finder.load_nvidia_dynamic_lib(name).abs_path)
    except finder.DynamicLibNotFoundError:
        return None
    except (OSError, RuntimeError) as error:
        raise DeviceError(f"{title} cannot be loaded: {error}") from error


@functools.cache
def find_cublas() -> Any:
    if library := _load("cublas", "cuBLAS"):
        return library
    raise DeviceError(f"cuBLAS is not installed: {INSTALL}")


@functools.cache
def find_cudnn() -> Any:
    return _load("cudnn", "cuDNN")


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
