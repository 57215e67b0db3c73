"""What a device must offer."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from pycaffe_lite.backend.lowering import Lowering
from pycaffe_lite.backend.ports import DevicePort, Port
from pycaffe_lite.ir.memory import Device, DType
from pycaffe_lite.ir.ops import Normalize, Op
from pycaffe_lite.ir.steps import Segment
from pycaffe_lite.ir.tensor import Shape, Tensor

Call = Callable[[], object]
"""An operation, or a part of one, with its kernel chosen and its addresses resolved."""


class Backend(ABC):
    device: Device | None
    """Where this backend keeps arrays; None is the host."""

    def rewritten(self, operations: list[Op]) -> list[Op]:
        """The same work, as the operations that `bind` takes."""
        return operations

    @abstractmethod
    def bind(self, op: Op) -> list[Call]:
        """Choose kernels and resolve addresses. The op's memory is already on this device."""

    @abstractmethod
    def link(self, calls: Sequence[Call], is_whole_pass: bool = False) -> Call:
        """One call that runs them all. A whole pass may be worth recording."""

    @functools.cached_property
    def faster(self) -> Backend:
        """Its twin for `precision="fast"`."""
        return self

    def offers(self, op: Normalize) -> bool:
        """Whether it runs this optional operation, which its layers can also do one by one."""
        return False

    def lowering(self, segment: Segment, shapes: Sequence[Shape], dtype: DType) -> Lowering:
        """How this backend turns the steps of a frozen net into operations."""
        return Lowering(segment, shapes, dtype)

    def elastic_lowering(
        self, segment: Segment, shapes: Sequence[Shape], dtype: DType
    ) -> Lowering | None:
        """One that has run, and whose calls can be resized for smaller images, if that pays."""
        return None

    def port(self, tensor: Tensor, calls: Sequence[Call]) -> Port:
        """For an input or output of a frozen net. `calls` are all that touch its memory."""
        return Port(tensor) if self.device is None else DevicePort(tensor, self.device)

    def whole_pass(self) -> AbstractContextManager[object]:
        """A context around many runs, so that they can share a costly preparation."""
        return nullcontext()
