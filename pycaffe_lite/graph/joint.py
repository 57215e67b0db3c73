"""The forward and backward programs of all layers, joined into one."""

from __future__ import annotations

from pycaffe_lite.backend.program import Program
from pycaffe_lite.graph.node import Node
from pycaffe_lite.layer.builtin import SourceLayer
from pycaffe_lite.layer.compute import ComputeLayer


class JointPass:
    """The `sources` run before the program, each on its own."""

    def __init__(self, nodes: list[Node]) -> None:
        self.sources = [node for node in nodes if isinstance(node.layer, SourceLayer)]
        self._blobs = list(dict.fromkeys(b for n in nodes for b in (*n.top, *n.layer.blobs)))
        self._layouts = [blob._layout for blob in self._blobs]
        self.program = Program(is_whole_pass=True)

    @classmethod
    def of(cls, nodes: list[Node]) -> JointPass | None:
        """From layers that have just run both ways. None if one of them is no plain program."""
        joint, backward = cls(nodes), []
        for node in (node for node in nodes if node not in joint.sources):
            layer = node.layer
            if (
                not isinstance(layer, ComputeLayer)
                or layer.shape_depends_on_data
                or not layer._forward
            ):
                return None
            joint.program.ops += layer._forward.ops
            if node.needs_backward:
                backward.append(layer._backward[tuple(node.propagate_down)])
        joint.program.ops += [op for program in reversed(backward) for op in program.ops]
        return joint

    def is_current(self) -> bool:
        return [blob._layout for blob in self._blobs] == self._layouts
