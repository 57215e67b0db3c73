"""Builds the graph of a Net, and runs it in both directions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from pycaffe_lite.backend import eager
from pycaffe_lite.backend.cpu._plan import release_workspaces
from pycaffe_lite.backend.mode import active
from pycaffe_lite.blob import Blob, Stamp, stamp_of
from pycaffe_lite.errors import located
from pycaffe_lite.graph import adaptation, debug_info, gradients, parameters, ties
from pycaffe_lite.graph.alignment import align_crop
from pycaffe_lite.graph.fused_batch_norm import find_fused
from pycaffe_lite.graph.graph import AUTOMATIC_TOP, Graph
from pycaffe_lite.graph.replay import Unit, WholePass, run_unit
from pycaffe_lite.graph.rules import included_layers
from pycaffe_lite.graph.splits import insert_splits
from pycaffe_lite.ir.formula import identity
from pycaffe_lite.ir.memory import DType
from pycaffe_lite.ir.program import Program
from pycaffe_lite.layer.bases.builtin import BuiltinLayer, protect_inputs
from pycaffe_lite.layer.bases.layer import Layer
from pycaffe_lite.layer.forks import dialects
from pycaffe_lite.layer.forks.signs import Signs
from pycaffe_lite.layer.registry import instantiate, refuse_unknown
from pycaffe_lite.logs import logger
from pycaffe_lite.proto.caffe_pb2 import LayerParameter, NetParameter
from pycaffe_lite.proto.weights import StoredLayer

Callback = Callable[[int], object]
Moment = Literal["before_forward", "after_forward", "before_backward", "after_backward"]


class Runner(Graph):
    """`net` must be the caller's own, upgraded message."""

    _release_workspaces = staticmethod(release_workspaces)  # still here when the interpreter exits

    def __init__(
        self,
        net: NetParameter,
        dtype: DType,
        file: str = "",
        make_layer: Callable[[LayerParameter], Layer] = instantiate,
    ) -> None:
        super().__init__(net.name, dtype, file)
        self.callbacks: dict[Moment, list[Callback]] = {}
        self.logs_layers = net.debug_info
        self._forces_backward = net.force_backward
        self._clearing = Program()
        self._cleared: Stamp | None = None
        self._signs = Signs.of_net(net)
        with located(file):
            self._build(net, make_layer)
            protect_inputs([node.layer for node in self.nodes])
            self._plan()
        unread: set[Blob] = set()
        for node in self.nodes:
            unread.difference_update(node.bottom)
            unread.update(blob for blob in node.top if self.names[blob] != AUTOMATIC_TOP)
            if isinstance(node.layer, BuiltinLayer):
                node.layer.blobs._is_settled = True
                node.layer.blobs._place = located(file, node.name)
        self.outputs = sorted(unread, key=self.names.__getitem__)

    def __del__(self) -> None:
        self._release_workspaces()

    def _build(self, net: NetParameter, make_layer: Callable[[LayerParameter], Layer]) -> None:
        messages = included_layers(net)
        refuse_unknown(messages)
        inferred = set(map(id, dialects.identify(messages, net.fork, self._signs)))
        exact = set(map(id, ties.before_masks(messages)))
        phase = net.state.phase
        for message in insert_splits(messages):
            with located(layer=message.name):
                if not message.HasField("phase"):
                    message.phase = phase
                align_crop(message, self.nodes)
                node = self.add(message, make_layer(message))
            logger.debug("Layer %s has the tops %s", node.name, node.top)
            if id(message) in inferred:
                node.is_fork_named = False
            if id(message) in exact:
                ties.keep_ties(node.layer)

    def _plan(self) -> None:
        self.learnables = parameters.share_by_name(self.nodes)
        gradients.plan_backward(self.nodes, self._forces_backward)
        self._fused = find_fused(self.nodes)
        units = dict.fromkeys(self._fused.get(i, node) for i, node in enumerate(self.nodes))
        forward = [(unit, False) for unit in units]
        backward = [(unit, True) for unit in reversed(units)]
        self._forward = WholePass(forward, self.file)
        self._backward = WholePass(backward, self.file)
        self._forward_backward = WholePass(forward + backward, self.file)
        self._planned = [node.message for node in self.nodes]

    def follow_conversions(self) -> None:
        """After weights were loaded or shared, which may have changed what a layer is."""
        if self._planned != [node.message for node in self.nodes]:
            self.reshape()
            self._plan()

    def load(self, stored: list[StoredLayer], check: Callable[[], None]) -> None:
        """`check` runs just before anything is written, when the blobs have their final shapes."""

        def before_writing() -> None:
            self.follow_conversions()
            check()

        with self._following(Signs.of_weights(stored)):
            parameters.load(self.nodes, stored, keeps_arrays=True, before_writing=before_writing)

    def share(self, other: Runner) -> None:
        with self._following(other._signs):
            parameters.share(self.nodes, other.nodes)

    @contextmanager
    def _following(self, signs: Signs) -> Iterator[None]:
        try:
            with adaptation.following_signs(self.nodes, self._signs | signs):
                yield
            self._signs |= signs
        finally:
            self.follow_conversions()

    def add_callback(self, moment: Moment, callback: Callback) -> None:
        self.callbacks.setdefault(moment, []).append(callback)

    @property
    def _is_watched(self) -> bool:
        return bool(self.callbacks or self.logs_layers)

    def forward(self, first: int = 0, last: int | None = None) -> None:
        positions = range(first, len(self.nodes) if last is None else last + 1)
        if self._is_watched or len(positions) < len(self.nodes):
            self._visit(positions, False)
        else:
            self._forward.run()

    def backward(self, first: int | None = None, last: int = 0, *listeners: Callback) -> None:
        """Listeners get each position once its weights' diffs are whole, and look at no blob."""
        positions = range(len(self.nodes) - 1 if first is None else first, last - 1, -1)
        if self._is_watched or listeners or len(positions) < len(self.nodes):
            self._visit(positions, True, *listeners)
        else:
            self._backward.run()

    def forward_backward(self) -> None:
        """Both passes. While no shape changes and nothing watches, they run as one program."""
        if self._is_watched:
            self.forward()
            self.backward()
        else:
            self._forward_backward.run()

    def _visit(self, positions: range, is_backward: bool, *listeners: Callback) -> None:
        earlier = self.callbacks.get("before_backward" if is_backward else "before_forward", ())
        later = self.callbacks.get("after_backward" if is_backward else "after_forward", [])
        later = [*later, *listeners]
        if self.logs_layers:
            log = debug_info.log_backward if is_backward else debug_info.log_forward
            later.append(lambda position: log(self.nodes[position], self.names))
        with active.backend.whole_pass():
            for position in positions:
                for callback in earlier:
                    callback(position)
                if unit := self._unit_at(position, positions):
                    run_unit(unit, is_backward, self.file)
                for callback in later:
                    callback(position)

    def _unit_at(self, position: int, positions: range) -> Unit | None:
        """Fused layers run at the first of their positions that is reached."""
        fused = self._fused.get(position)
        if fused is None:
            return self.nodes[position]
        if self._is_watched or not all(each in positions for each in fused.positions):
            fused.hand_over()
            return self.nodes[position]
        return None if position - positions.step in fused.positions else fused

    def clear_param_diffs(self) -> None:
        blobs = [each.blob for each in self.learnables if not each.blob._diff.is_blank]
        stamp = stamp_of(*blobs)
        if stamp != self._cleared:
            self._clearing = Program(is_whole_pass=True)
            for blob in blobs:
                self._clearing.copy(blob._tensor(diff=True), 0.0)
            self._cleared = stamp
        self._clearing.run(active.backend)

    def loss(self, first: int = 0, last: int | None = None) -> float:
        nodes = self.nodes[first : None if last is None else last + 1]
        return sum((weight * _total(blob) for n in nodes for blob, weight in n.losses), 0.0)


def _total(blob: Blob) -> float:
    return (
        float(blob.const_data.item()) if blob.count == 1 else eager.total(identity, blob._tensor())
    )
