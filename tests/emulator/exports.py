"""Turns Python methods into C functions, so that calls reach them through the real C ABI."""

import ctypes
import functools
import traceback
import types

# Declarations here are written from NVIDIA's headers, not taken from the library's tables.
C_TYPES = {
    "i": ctypes.c_int,
    "u": ctypes.c_uint,
    "q": ctypes.c_longlong,
    "z": ctypes.c_size_t,
    "f": ctypes.c_double,
    "p": ctypes.c_size_t,
}


class Fault(Exception):
    """A misuse, and the status that the real library would give for it."""

    def __init__(self, status, complaint):
        super().__init__(complaint)
        self.status = status


def insist(condition, status, complaint):
    if not condition:
        raise Fault(status, complaint)


def exported(parameters, result="i"):
    def mark(method):
        method.prototype = ctypes.CFUNCTYPE(C_TYPES[result], *map(C_TYPES.get, parameters))
        return method

    return mark


def put(address, value, kind=ctypes.c_size_t):
    kind.from_address(address).value = value


def ints(address, count):
    return tuple((ctypes.c_int * count).from_address(address))


class Library:
    unknown_error = 999

    def __init__(self):
        self.exports = types.SimpleNamespace()
        self.last_complaint = ctypes.create_string_buffer(b"no error")
        for name in dir(type(self)):
            if hasattr(getattr(type(self), name), "prototype"):
                self.export(name, getattr(self, name).prototype, getattr(self, name))

    def export(self, name, prototype, method):
        setattr(self.exports, name, prototype(functools.partial(self._guarded, method)))

    def _guarded(self, method, *arguments):
        try:
            return method(*arguments) or 0
        except Fault as fault:
            status, complaint = fault.status, str(fault)
        except Exception:
            status, complaint = self.unknown_error, traceback.format_exc()
        self.last_complaint = ctypes.create_string_buffer(complaint.encode())
        return status
