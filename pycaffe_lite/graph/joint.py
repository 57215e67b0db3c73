"""The forward and backward programs of all layers, joined into one."""

from __future__ import annotations

from collections.abc import Sequence

from pycaffe_lite.backend.mode import active
from pycaffe_lite.graph.merged import MergedNorm
from pycaffe_lite.graph.node import Node
from pycaffe_lite.ir.program import Program
from pycaffe_lite.layer.bases.builtin import SourceLayer
from pycaffe_lite.layer.overrides import BOTH_WAYS, faithful_computer


class JointPass:
    """The `sources` run before the program, each on its own."""

    def __init__(self, nodes: list[Node]) -> None:
        self.sources = [node for node in nodes if isinstance(node.layer, SourceLayer)]
        self._blobs = list(dict.fromkeys(b for n in nodes for b in (*n.top, *n.layer.blobs)))
        self._layouts = [blob._layout for blob in self._blobs]
        self._backend, self._merged = active.backend, list[MergedNorm]()
        self._formulas: list[tuple[Node, Program]] = []  # a user may change their constants
        self._attributes = [vars(node.layer) for node in nodes if node not in self.sources]
        self.program = Program(is_whole_pass=True)

    @classmethod
    def of(cls, nodes: list[Node], units: Sequence[Node | MergedNorm]) -> JointPass | None:
        """From units that have just run both ways. None if one of them is no plain program."""
        joint, backward = cls(nodes), []
        for unit in (unit for unit in units if unit not in joint.sources):
            if isinstance(unit, MergedNorm):
                joint._merged.append(unit)
                joint.program.ops += unit.forward_program.ops
                backward.append(unit.backward_program)
                continue
            layer = faithful_computer(unit.layer, BOTH_WAYS)
            if layer is None or layer.shape_depends_on_data or unit.alias_diffs:
                return None
            if not layer._forward:
                return None
            if layer is not unit.layer:
                joint._formulas.append((unit, layer._forward))
            joint.program.ops += layer._forward.ops
            if unit.needs_backward:
                backward.append(layer._backward[tuple(unit.propagate_down)])
        joint.program.ops += [op for program in reversed(backward) for op in program.ops]
        return joint

    def is_current(self) -> bool:
        layouts = [blob._layout for blob in self._blobs]
        if active.backend is not self._backend or layouts != self._layouts:
            return False
        for attributes in self._attributes:
            if "forward" in attributes or "backward" in attributes or "reshape" in attributes:
                return False  # a method was patched
        for node, program in self._formulas:
            node.reshape()
            if node.computer is None or node.computer._forward is not program:
                return False
        return True

    def run(self) -> None:
        self.program.run(self._backend)
        for merged in self._merged:
            merged.ran_last = True
