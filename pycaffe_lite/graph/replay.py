"""Runs neighbouring layers' programs as one, so that a device can fuse and replay across layers.

Only programs that an earlier pass has left, and that still suit their blobs, are joined. So a net
that runs once, or whose shapes keep changing, pays nothing for it.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable
from contextlib import nullcontext

from pycaffe_lite.backend.mode import active
from pycaffe_lite.blob import stamp_of
from pycaffe_lite.errors import CaffeError, located
from pycaffe_lite.garbage import seldom_collected
from pycaffe_lite.graph.fused_batch_norm import FusedBatchNorm
from pycaffe_lite.graph.node import Node
from pycaffe_lite.ir.program import Program
from pycaffe_lite.layer.bases.formula import FormulaLayer
from pycaffe_lite.layer.overrides import BOTH_WAYS

Unit = Node | FusedBatchNorm
Visit = tuple[Unit, bool]
"""What runs, and whether it runs backward."""


def run_unit(unit: Unit, is_backward: bool, file: str) -> None:
    try:
        if is_backward:
            unit.backward()
        else:
            unit.forward()
    except CaffeError as error:
        located(file, unit.name).mark(error)
        raise


class Replay:
    """The first `length` of these visits: as many as are nothing but programs."""

    def __init__(self, visits: Iterable[Visit]) -> None:
        self.length = 0
        self.program = Program(is_whole_pass=True)
        self._formulas: list[Node] = []
        units: dict[Unit, None] = {}
        for unit, is_backward in visits:
            programs = unit.ready_programs(is_backward)
            if programs is None:
                break
            self.length += 1
            for program in programs:
                self.program.ops += program.ops
                units[unit] = None
            if isinstance(unit, Node) and isinstance(unit.layer, FormulaLayer) and not is_backward:
                self._formulas.append(unit)
        self._fused = [unit for unit in units if isinstance(unit, FusedBatchNorm)]
        nodes = [unit for unit in units if isinstance(unit, Node)]
        nodes += [node for fused in self._fused for node in fused.nodes]
        self._blobs = list({b: None for n in nodes for b in (*n.bottom, *n.top, *n.layer.blobs)})
        self._attributes = [vars(node.layer) for node in nodes]
        self._computers = [node.computer for node in nodes if node.computer]
        self._stamp = stamp_of(*self._blobs)
        self._state = self._present_state()

    def _present_state(self) -> list[object]:
        """A layer drops its programs together, so the forward one stands for all."""
        programs = [computer._forward for computer in self._computers]
        return [active.backend, programs, [fused.ran_last for fused in self._fused]]

    def is_current(self) -> bool:
        if stamp_of(*self._blobs) != self._stamp:
            return False
        for name in BOTH_WAYS:
            if any(map(operator.contains, self._attributes, itertools.repeat(name))):
                return False  # a method was patched
        for node in self._formulas:  # a user may have changed what the formula uses
            node.reshape()
        return self._present_state() == self._state


class WholePass:
    """Runs its visits in replays where it can, and one by one between those."""

    def __init__(self, visits: list[Visit], file: str) -> None:
        self._visits = visits
        self._file = file
        self._has_run = False
        self.replays: dict[int, Replay] = {}
        """By the index of their first visit."""

    def run(self) -> None:
        done = 0
        collecting = nullcontext() if self._has_run else seldom_collected()
        self._has_run = True
        with collecting, active.backend.whole_pass(), located(self._file):
            while done < len(self._visits):
                done += self._run_from(done)

    def _run_from(self, first: int) -> int:
        """Returns how many visits it ran."""
        replay = self.replays.get(first)
        if replay and not replay.is_current():
            del self.replays[first]
            return self._run_singly(first, replay.length)
        could_be_longer = replay and self._is_ready(first + replay.length)
        if could_be_longer or (not replay and self._is_ready(first) and self._is_ready(first + 1)):
            replay = Replay(itertools.islice(self._visits, first, None))
            for index in range(first, first + replay.length):
                self.replays.pop(index, None)
            self.replays[first] = replay
        if not replay:
            return self._run_singly(first, 1)
        replay.program.run(active.backend)
        return replay.length

    def _run_singly(self, first: int, count: int) -> int:
        for unit, is_backward in self._visits[first : first + count]:
            run_unit(unit, is_backward, self._file)
        return count

    def _is_ready(self, index: int) -> bool:
        if index == len(self._visits):
            return False
        unit, is_backward = self._visits[index]
        return unit.ready_programs(is_backward) is not None
