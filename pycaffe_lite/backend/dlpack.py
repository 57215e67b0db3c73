"""The fields of DLPack's capsules. NumPy makes ours, and they are then marked as on the device."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from pycaffe_lite.ir.memory import DType

CUDA, CUDA_MANAGED = 2, 13
KINDS = {0: "i", 1: "u", 2: "f"}

_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    @property
    def dtype(self) -> DType | None:
        is_known = self.code in KINDS and self.lanes == 1 and self.bits in (8, 16, 32, 64)
        return np.dtype(f"{KINDS[self.code]}{self.bits // 8}") if is_known else None


def tensor_in(capsule: object) -> DLTensor:
    """Valid while the capsule lives."""
    return DLTensor.from_address(_contents(capsule, b"dltensor"))


class _Unread:
    """Shows NumPy an address that it will only pass on."""

    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__ = interface
        self._owner = owner


def capsule_for(
    address: int, shape: tuple[int, ...], dtype: DType, number: int, owner: object
) -> Any:
    interface = {"version": 3, "shape": shape, "typestr": dtype.str, "data": (address, False)}
    capsule = np.asarray(_Unread(interface, owner)).__dlpack__()
    tensor = tensor_in(capsule)
    tensor.device_type, tensor.device_id = CUDA, number
    return capsule
