"""What a device must offer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager

from pycaffe_lite.backend.memory import Device
from pycaffe_lite.backend.ops import Op

Step = Callable[[], object]


class Backend(ABC):
    device: Device | None
    """Where this backend keeps arrays; None is the host."""

    @abstractmethod
    def bind(self, op: Op) -> list[Step]:
        """Choose kernels and resolve addresses. The op's memory is already on this device."""

    @abstractmethod
    def whole_pass(self) -> AbstractContextManager[object]:
        """A context around many steps, so that they can share a costly preparation."""
