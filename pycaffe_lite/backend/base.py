"""What a device must offer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from pycaffe_lite.ir.memory import Array, Device, DType
from pycaffe_lite.ir.ops import Normalize, Op
from pycaffe_lite.ir.options import Options
from pycaffe_lite.ir.steps import Segment
from pycaffe_lite.ir.tensor import Shape

Call = Callable[[], object]
"""Work whose kernels are chosen, and whose addresses are resolved."""
Target = Callable[[Shape], Array]
"""Gives the array, of this shape, that an output is to be written into."""
WholePass = Callable[[dict[str, Any]], dict[str, Array] | None]
"""From a net's inputs to its outputs, by name. Gives None for inputs that it was not made for."""


class Job(NamedTuple):
    """A piece of a frozen net's pass."""

    layer: str
    algorithm: str
    layout: str
    milliseconds: float


class Prepared(ABC):
    """A segment of a frozen net, ready for inputs of any size, and for several threads at once."""

    @abstractmethod
    def run(
        self, inputs: Sequence[Array], targets: Sequence[Target | None], options: Options
    ) -> list[Array]:
        """An output with no target goes into a new array."""

    def reshape(self, shapes: list[Shape], options: Options) -> None:  # noqa: B027
        """Does now what the first run at these shapes would do, if that is of any use."""

    def replay(
        self, inputs: dict[str, Shape], outputs: dict[str, int], options: Options
    ) -> WholePass | None:
        """A quicker way to repeat a run, if it has one. `outputs` has each name's position."""
        return None

    def run_on_device(self, inputs: Sequence[Any], options: Options) -> list[Any]:
        """The inputs may lie on the device, and the outputs do."""
        raise NotImplementedError

    @abstractmethod
    def jobs(self) -> list[Job]:
        """Of its last run."""


class Backend(ABC):
    device: Device | None
    """Where this backend keeps arrays; None is the host."""
    detects = False
    """Whether its segments may have steps of the form Detect."""

    @abstractmethod
    def rewritten(self, operations: list[Op], options: Options) -> list[Op]:
        """The same work, as the operations that `bind` takes."""

    @abstractmethod
    def bind(self, operations: list[Op], options: Options, is_whole_pass: bool) -> Call:
        """Their memory is already on this device. A whole pass may be worth recording."""

    @abstractmethod
    def offers(self, op: Normalize) -> bool:
        """Whether it runs this optional operation, which its layers can also do one by one."""

    @abstractmethod
    def prepare(self, segment: Segment, dtype: DType) -> Prepared: ...

    def whole_pass(self) -> AbstractContextManager[object]:
        """A context around many runs, so that they can share a costly preparation."""
        return nullcontext()
