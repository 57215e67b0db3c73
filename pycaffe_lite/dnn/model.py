"""A Caffe model as OpenCV sees it: numbered layers, which may be changed after loading."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from pycaffe_lite.dnn import custom, leniency, naming
from pycaffe_lite.dnn.building import Builder
from pycaffe_lite.dnn.layer import DnnLayer, Shared
from pycaffe_lite.errors import UnknownNameError, located, require, suggestion
from pycaffe_lite.graph.graph import Graph
from pycaffe_lite.graph.rules import choose_state, is_included
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.forks.signs import Signs
from pycaffe_lite.layer.registry import builtin_class
from pycaffe_lite.proto.arrays import StoredBlob
from pycaffe_lite.proto.caffe_pb2 import TEST, LayerParameter, NetParameter
from pycaffe_lite.proto.weights import StoredLayer

INPUT_TYPES = "Input", "MemoryData"
WEIGHTED = """augmentation batch_norm bias bn convolution convolution3d denseblock embed
    inner_product lstm multi_stage_meanfield norm prelu recurrent scale"""
WEIGHTED_BLOCKS = {f"{name}_param" for name in WEIGHTED.split()}


class Model:
    def __init__(self, net: NetParameter, stored: list[StoredLayer], file: str) -> None:
        self.file = file
        self.name = net.name
        self._fork = net.fork
        self._signs = Signs.of_net(net) | Signs.of_weights(stored)
        self.shared = Shared()
        self._has_run = False
        self._builder: Builder | None = None
        self._built_for: object = None
        entries = naming.listed(_for_inference(net))
        self.inputs: dict[str, Shape | None] = {}
        """By their blobs' names, which `setInputsNames` leaves as they are."""
        for entry in entries:
            self.inputs |= _declared_inputs(entry.message)
        self.shared.input_names = list(self.inputs)
        entries = [entry for entry in entries if entry.kind not in INPUT_TYPES]
        source = LayerParameter(name="_input", type="Input", top=self.inputs)
        self.layers = [DnnLayer(source, self.shared, kind="")]
        self.layers += [DnnLayer(entry.message, self.shared, entry.kind) for entry in entries]
        self._parts = {number for number, entry in enumerate(entries, 1) if entry.is_part}
        self._written = {entry.written_name: number for number, entry in enumerate(entries, 1)}
        self._hand_out(stored, entries)
        bare = {each.name for each in stored if not each.blobs}
        fork = self._fork or self._signs.forks_by_type().get("Normalize")
        for entry in entries:
            if entry.written_name in bare:
                leniency.allow_no_scale(entry.message, fork)

    def __getstate__(self) -> dict[str, object]:
        """A copy builds its own layers."""
        return vars(self) | {"_builder": None}

    def _hand_out(self, stored: list[StoredLayer], entries: list[naming.Listed]) -> None:
        """Lets `blobs` answer before any shape is known."""
        waiting = defaultdict(list)
        for each in stored:
            if each.blobs:
                waiting[each.name].append(each.blobs)
        require(
            not waiting or not waiting.keys().isdisjoint(self._written),
            "the weights match no layer of the net",
        )
        by_position = {}
        shared: dict[str, StoredBlob] = {}
        takers = list(zip(self.layers[1:], entries, strict=True))
        if len(self._written) < len(entries):
            takers.sort(key=lambda taker: _is_bare(taker[0]))
        for layer, entry in takers:
            if entry.position not in by_position and waiting[entry.written_name]:
                by_position[entry.position] = waiting[entry.written_name].pop(0)
            if entry.position in by_position:
                layer._stored = dict(by_position[entry.position])
                layer._assigned = None  # the file's weights replace the prototxt's
                names = _param_names(layer)
                shared |= {names[i]: blob for i, blob in layer._stored.items() if i in names}
        for layer in self.layers if shared else ():
            layer._stored |= {i: shared[n] for i, n in _param_names(layer).items() if n in shared}

    @property
    def version(self) -> tuple[int, bool]:
        """Changes whenever the net must be built again."""
        return self.shared.changes, self.shared.allows_winograd

    def number_of(self, name: str) -> int:
        """By OpenCV's name for the layer, or else by the prototxt's; -1 if there is neither."""
        numbers = (number for number, layer in enumerate(self.layers) if layer.name == name)
        return next(numbers, self._written.get(name, -1))

    def layer(self, key: int | str) -> DnnLayer:
        number = self.number_of(key) if isinstance(key, str) else int(key)
        if not 0 <= number < len(self.layers):
            hint = suggestion(key, (layer.name for layer in self.layers))
            with located(self.file):
                raise UnknownNameError(f"there is no layer {key!r}{hint}")
        return self.layers[number]

    def input_blob(self, name: str) -> str:
        """With no name, the first input's."""
        if self.inputs and not name:
            return next(iter(self.inputs))
        blobs = dict(zip(self.shared.input_names, self.inputs, strict=True))
        if name not in blobs:
            with located(self.file):
                raise UnknownNameError(f"there is no input {name!r}{suggestion(name, blobs)}")
        return blobs[name]

    def name_inputs(self, names: list[str]) -> None:
        """Adds inputs if there are more names, and leaves the rest as they are if fewer."""
        while len(self.inputs) < len(names):
            self.inputs[f"input #{len(self.inputs)}"] = None
        self.shared.input_names[: len(names)] = names
        self.layers[0]._message.top[:] = self.inputs

    def add(self, message: LayerParameter) -> int:
        with located(self.file):
            is_new = all(layer.name != message.name for layer in self.layers)
            require(is_new, f"there is a layer {message.name!r} already")
        message.top[:] = [f"layer #{len(self.layers)}"]
        self.layers.append(DnnLayer(message, self.shared))
        return len(self.layers) - 1

    def connect(self, source: DnnLayer, port: int, target: DnnLayer) -> None:
        if source is self.layers[0] and not self.inputs:
            self.name_inputs([""])
        tops = self.tops(source)
        with located(self.file, target.name):
            require(0 <= port < len(tops), f"{source.name!r} has no output {port}")
            is_earlier = self.layers.index(source) < self.layers.index(target)
            require(is_earlier, f"it cannot read {source.name!r}, which does not come before it")
        target._message.bottom[:1] = [tops[port]]
        self.shared.changes += 1

    def tops(self, layer: DnnLayer) -> list[str]:
        """OpenCV reads Silence as passing its bottoms on."""
        return layer._message.top[:] or layer._message.bottom[:]

    def unconnected(self) -> list[int]:
        read = {name for layer in self.layers for name in layer._message.bottom}
        numbers = [number for number in range(1, len(self.layers)) if number not in self._parts]
        return [number for number in numbers if read.isdisjoint(self.layers[number]._message.top)]

    def needed_for(self, tops: Iterable[str]) -> tuple[list[str], list[DnnLayer]]:
        """The inputs and the layers."""
        wanted = set(tops)
        layers = []
        for layer in reversed(self.layers[1:]):
            if not wanted.isdisjoint(layer._message.top[:]):
                wanted.update(layer._message.bottom[:])
                layers.append(layer)
        return [name for name in self.inputs if name in wanted], layers[::-1]

    def build(
        self, shapes: Mapping[str, Shape], layers: list[DnnLayer], is_for_a_pass: bool = True
    ) -> Graph:
        """It holds until the next call."""
        if not self._has_run:  # OpenCV makes its layers at the first pass
            self.shared.custom |= custom.registered()
        state = self.version, len(self.layers), dict(self.shared.custom)
        with located(self.file):
            if self._builder is None or state != self._built_for:
                self._builder = Builder(self.layers[1:], [*self.inputs], self._fork, self._signs)
                self._built_for = state
            graph = self._builder.graph(self.name, self.file, shapes, layers)
        self._has_run |= is_for_a_pass
        return graph


def _for_inference(net: NetParameter) -> list[LayerParameter]:
    """OpenCV reads no rules. A Dropout that they leave out does no harm, and so keeps its name."""
    choose_state(net, TEST, None, [])
    messages = []
    for message in net.layer:
        is_idle = message.type == "Dropout" and message.top == message.bottom
        is_idle = is_idle and message.dropout_param.scale_train and not message.HasField("phase")
        is_idle = is_idle and not message.dropout_param.sample_weights_test
        if is_included(message, net.state) or is_idle:
            message.ClearField("include")
            message.ClearField("exclude")
            messages.append(message)
    return messages


def _declared_inputs(message: LayerParameter) -> dict[str, Shape | None]:
    shapes: list[Shape | None]
    if message.type == "MemoryData":
        param = message.memory_data_param
        shapes = [(param.batch_size, param.channels, param.height, param.width), None]
    elif message.type == "Input":
        shapes = [tuple(shape.dim) for shape in message.input_param.shape] or [None]
    else:
        return {}
    return {name: shapes[index % len(shapes)] for index, name in enumerate(message.top)}


def _is_bare(layer: DnnLayer) -> bool:
    """Of layers that share a name, these are the last to be given the file's blobs."""
    cls = builtin_class(layer._message.type)
    return cls is not None and WEIGHTED_BLOCKS.isdisjoint(cls.blocks)


def _param_names(layer: DnnLayer) -> dict[int, str]:
    return {index: spec.name for index, spec in enumerate(layer._message.param[:]) if spec.name}
