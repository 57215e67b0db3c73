"""Builds the layers of a net, in order, and runs them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from pycaffe_lite.backend import eager
from pycaffe_lite.backend.cpu._threads import release_scratch
from pycaffe_lite.backend.mode import active
from pycaffe_lite.blob import Blob
from pycaffe_lite.errors import CaffeError, located, require
from pycaffe_lite.graph import adaptation, debug_info, gradients, parameters, ties
from pycaffe_lite.graph.joint import JointPass
from pycaffe_lite.graph.merged import MergedNorm, find_merged
from pycaffe_lite.graph.node import Node
from pycaffe_lite.graph.rules import included_layers
from pycaffe_lite.graph.runs import Run, Visit, runs_in
from pycaffe_lite.graph.splits import insert_splits
from pycaffe_lite.ir.formula import identity
from pycaffe_lite.ir.memory import DType
from pycaffe_lite.ir.program import Program
from pycaffe_lite.layer.bases.builtin import BuiltinLayer
from pycaffe_lite.layer.bases.layer import Layer
from pycaffe_lite.layer.feeds.writer import protect_inputs
from pycaffe_lite.layer.forks import dialects
from pycaffe_lite.layer.forks.signs import Signs
from pycaffe_lite.layer.registry import instantiate, refuse_unknown
from pycaffe_lite.logs import logger
from pycaffe_lite.proto.caffe_pb2 import LayerParameter, NetParameter
from pycaffe_lite.proto.weights import StoredLayer

AUTOMATIC_TOP = "(automatic)"
Callback = Callable[[int], object]
Moment = Literal["before_forward", "after_forward", "before_backward", "after_backward"]


class Graph:
    """`net` must be the caller's own, upgraded message; `file` is named in errors.

    `signs` are those of the fork that lie outside `net`.
    """

    _release_scratch = staticmethod(release_scratch)  # still here when the interpreter exits

    def __init__(
        self,
        net: NetParameter,
        dtype: DType,
        file: str = "",
        make_layer: Callable[[LayerParameter], Layer] = instantiate,
        signs: Signs | None = None,
    ) -> None:
        self.name, self.file, self.dtype, self.state = net.name, file, dtype, net.state
        self.nodes: list[Node] = []
        self.inputs: list[Blob] = []
        self.names: dict[Blob, str] = {}
        self.blobs: dict[str, Blob] = {}
        self.callbacks: dict[Moment, list[Callback]] = {}
        self._unused: set[Blob] = set()
        self._joint: JointPass | None = None
        self._clearing: tuple[list[object], Program] = [], Program(is_whole_pass=True)
        self._signs = Signs.of_net(net) | (signs or Signs())
        with located(file):
            messages = included_layers(net)
            refuse_unknown(messages)
            inferred = set(map(id, dialects.identify(messages, net.fork, self._signs)))
            for message in insert_splits(messages):
                with located(layer=message.name):
                    if not message.HasField("phase"):
                        message.phase = net.state.phase
                    self._add(message, make_layer(message))
                if id(message) in inferred:
                    self.nodes[-1].is_fork_named = False
            protect_inputs([node.layer for node in self.nodes])
            self._forces_backward = net.force_backward
            self._plan()
        for node in self.nodes:
            if isinstance(node.layer, BuiltinLayer):
                node.layer.blobs._is_settled = True
                node.layer.blobs._place = located(file, node.name)
        self.outputs = sorted(self._unused, key=self.names.__getitem__)
        self.logs_layers = net.debug_info

    def __del__(self) -> None:
        self._release_scratch()

    def _plan(self) -> None:
        ties.keep_ties(self.nodes)
        self.learnables = parameters.share_by_name(self.nodes)
        gradients.plan_backward(self.nodes, self._forces_backward)
        self._merged = find_merged(self.nodes)
        self._runs: dict[bool, dict[int, Run]] = {False: {}, True: {}}
        self._planned = [node.message for node in self.nodes]

    def follow_conversions(self) -> None:
        """After weights were loaded or shared, which may have changed what a layer is."""
        if self._planned != [node.message for node in self.nodes]:
            self._joint = None
            self.reshape()
            self._plan()

    def load(self, stored: list[StoredLayer], check: Callable[[], None]) -> None:
        """`check` runs just before anything is written, when the blobs have their final shapes."""

        def before_writing() -> None:
            self.follow_conversions()
            check()

        with self._following(Signs.of_weights(stored)):
            parameters.load(self.nodes, stored, before_writing=before_writing)

    def share(self, other: Graph) -> None:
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

    def _add(self, message: LayerParameter, layer: Layer) -> None:
        flags, names = len(message.propagate_down), list(message.bottom)
        require(
            flags in (0, len(names)),
            f"{flags} propagate_down values are given for {len(names)} bottom(s)",
        )
        message.ClearField("blobs")
        bottom = [self.blobs[name] for name in names]
        top = [self.blobs[name] if name in names else self._new_blob(name) for name in message.top]
        self._unused.difference_update(bottom)
        if message.type == "Input":
            self.inputs += top
        self._unused.update(top)
        if not top and isinstance(layer, BuiltinLayer) and layer.is_loss:
            top.append(self._new_blob(AUTOMATIC_TOP))
        self.nodes.append(Node(message, layer, bottom, top))
        self.nodes[-1].setup()
        logger.debug("Layer %s has the tops %s", message.name, top)

    def _new_blob(self, name: str) -> Blob:
        require(
            self.blobs.get(name) not in self.inputs,
            f"it cannot work in place on the input {name!r}, which other layers read too",
        )
        blob = self.blobs[name] = Blob(dtype=self.dtype)
        self.names[blob] = name
        return blob

    def add_callback(self, moment: Moment, callback: Callback) -> None:
        self.callbacks.setdefault(moment, []).append(callback)

    def reshape(self) -> None:
        for node in self.nodes:
            with located(self.file, node.name):
                node.reshape()

    def forward(self, first: int = 0, last: int | None = None) -> None:
        self._visit(range(first, len(self.nodes) if last is None else last + 1), False)

    def backward(self, first: int | None = None, last: int = 0, *listeners: Callback) -> None:
        """Listeners get each position once its weights' diffs are whole, and look at no blob."""
        positions = range(len(self.nodes) - 1 if first is None else first, last - 1, -1)
        self._visit(positions, True, *listeners)

    def _units(
        self, positions: Sequence[int], is_backward: bool
    ) -> Iterator[tuple[int, Node | MergedNorm | None]]:
        """What runs at each position. Merged layers run at the first of theirs that is reached."""
        is_watched, latest = self.callbacks or self.logs_layers, None
        for position in positions:
            merged = self._merged.get(position)
            if merged is None:
                yield position, self.nodes[position]
            elif merged is latest:
                yield position, None
            elif (
                not is_watched
                and merged.positions[0] in positions
                and merged.positions[-1] in positions
                and (merged.ran_last or not is_backward)
                and merged.is_usable()
            ):
                latest = merged
                yield position, merged
            else:
                merged.hand_over()
                yield position, self.nodes[position]

    def _visit(self, positions: Sequence[int], is_backward: bool, *listeners: Callback) -> None:
        earlier = self.callbacks.get("before_backward" if is_backward else "before_forward", ())
        later = self.callbacks.get("after_backward" if is_backward else "after_forward", [])
        later = [*later, *listeners]
        if self.logs_layers:
            log = debug_info.log_backward if is_backward else debug_info.log_forward
            later = [*later, lambda position: log(self.nodes[position], self.names)]
        is_unwatched = not (later or self.callbacks) and len(positions) == len(self.nodes)
        with active.backend.whole_pass():
            if is_unwatched:
                self._visit_in_runs(positions, is_backward)
                return
            for position, unit in self._units(positions, is_backward):
                for callback in earlier:
                    callback(position)
                self._run_unit(position, unit, is_backward)
                for callback in later:
                    callback(position)

    def _run_unit(self, position: int, unit: Node | MergedNorm | None, is_backward: bool) -> None:
        try:
            if unit and is_backward:
                unit.backward()
            elif unit:
                unit.forward()
        except CaffeError as error:
            located(self.file, self.nodes[position].name).mark(error)
            raise

    def _visit_in_runs(self, positions: Sequence[int], is_backward: bool) -> None:
        runs, done = self._runs[is_backward], 0
        while done < len(positions):
            run = runs.pop(positions[done], None)
            if run and run.is_current():
                runs[positions[done]] = run
                with located(self.file):
                    run()
                done += run.length
                continue
            visits: list[Visit] = []
            for position, unit in self._units(positions[done:], is_backward):
                if visits and unit and position in runs:
                    break
                self._run_unit(position, unit, is_backward)
                visits.append((position, unit))
            runs |= runs_in(self.nodes, self._merged, visits, is_backward)
            done += len(visits)

    def forward_backward(self) -> None:
        """Both passes. While no shape changes and nothing watches, they run as one program."""
        everything = range(len(self.nodes))
        if self.callbacks or self.logs_layers:
            self._joint = None
            self.forward()
            self.backward()
        elif self._joint is None:
            self.forward()
            self.backward()
            units = [unit for _, unit in self._units(everything, True) if unit]
            self._joint = JointPass.of(self.nodes, units)
        else:
            with located(self.file), active.backend.whole_pass():
                for node in self._joint.sources:
                    node.forward()
                if self._joint.is_current():
                    self._joint.run()
                    return
            self._visit([i for i in everything if self.nodes[i] not in self._joint.sources], False)
            self.backward()
            self._joint = None

    def clear_param_diffs(self) -> None:
        blobs = [each.blob for each in self.learnables if not each.blob._diff.is_blank]
        layouts = [blob._layout for blob in blobs]
        if layouts != self._clearing[0]:
            program = Program(is_whole_pass=True)
            for blob in blobs:
                program.copy(blob._tensor(diff=True), 0.0)
            self._clearing = layouts, program
        self._clearing[1].run(active.backend)

    def loss(self, first: int = 0, last: int | None = None) -> float:
        nodes = self.nodes[first : None if last is None else last + 1]
        return sum((weight * _total(blob) for n in nodes for blob, weight in n.losses), 0.0)


def _total(blob: Blob) -> float:
    return (
        float(blob.const_data.item()) if blob.count == 1 else eager.total(identity, blob._tensor())
    )
