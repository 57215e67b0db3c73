"""The step that stands for one layer."""

from __future__ import annotations

from pycaffe_lite.graph.node import Node
from pycaffe_lite.ir.steps import Step
from pycaffe_lite.layer.overrides import faithful_computer, form_of


class LayerStep(Step):
    """It is opaque if the layer runs a user's code, has a state, or takes its shapes from data."""

    def take(self, node: Node) -> None:
        self.node = node
        self.form = None
        self.describer = None
        computer = node.computer
        if not computer or computer.has_memory or computer.shape_depends_on_data:
            return
        self.form = form_of(node.layer)
        if self.form or faithful_computer(node.layer):
            self.describer = computer
