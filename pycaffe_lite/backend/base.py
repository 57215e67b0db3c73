"""What a device must offer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from pycaffe_lite.backend.memory import Device, DType
from pycaffe_lite.backend.ops import Op

Step = Callable[[], object]


class Backend(ABC):
    device: Device | None
    """Where this backend keeps arrays; None is the host."""

    @abstractmethod
    def bind(self, op: Op) -> list[Step]:
        """Choose kernels and resolve addresses. The op's memory is already on this device."""

    @abstractmethod
    def link(self, steps: Sequence[Step], is_whole_pass: bool = False) -> Step:
        """One step that runs them all. A whole pass may be worth recording."""

    def takes_channels_last(self, dtype: DType) -> bool:
        return False

    def normalizes_in_one_pass(self, dtype: DType) -> bool:
        return False

    def whole_pass(self) -> AbstractContextManager[object]:
        """A context around many runs, so that they can share a costly preparation."""
        return nullcontext()
