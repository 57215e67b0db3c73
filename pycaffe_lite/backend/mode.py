"""Which backend runs the work. The choice belongs to the thread, as in Caffe."""

from __future__ import annotations

import threading

from pycaffe_lite.backend.base import Backend
from pycaffe_lite.backend.cpu.backend import CPU


class _Mode(threading.local):
    backend: Backend = CPU


active = _Mode()


def set_mode_cpu() -> None:
    """Run this thread's nets and layers on the CPU, which is the default."""
    active.backend = CPU


def device_view(tensor, writable):
    raise NotImplementedError
