"""Recovers a prototxt from a caffemodel, which holds each layer's settings beside its weights."""

from __future__ import annotations

import copy
import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from google.protobuf import text_format
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError

from pycaffe_lite.errors import InvalidInputError, require
from pycaffe_lite.files import FilePath, using
from pycaffe_lite.graph.splits import remove_splits
from pycaffe_lite.layer.registry import builtin_class
from pycaffe_lite.proto import reading, strings, weights, wire
from pycaffe_lite.proto.caffe_pb2 import BlobProto, LayerParameter, NetParameter, V1LayerParameter
from pycaffe_lite.proto.outline import type_of
from pycaffe_lite.proto.recognise import Kind
from pycaffe_lite.proto.upgrade import upgrade_net
from pycaffe_lite.proto.weights import StoredLayer

AnyLayer = LayerParameter | V1LayerParameter
HEADING = "# Recovered from a caffemodel."
BLOCKS_OF_ANY_LAYER = "transform_param", "loss_param", "python_param"
NVIDIA_PRECISIONS = range(145, 149)  # forward_type and its kin, which that fork gives every layer
FIELD_BY_NUMBER = re.compile(r"^ *\d+(:| \{)", re.MULTILINE)


class Recovered(NamedTuple):
    net: NetParameter
    foreign: dict[str, bytes]
    """By layer, the encoded fields whose numbers mean something else in our schema, or nothing."""

    def as_text(self) -> tuple[str, list[str]]:
        """The prototxt, and what its reader must still see to. That is in its comments too."""
        texts = [self._layer_text(layer) for layer in self.net.layer]
        layers_by_note = defaultdict(list)
        for layer, text in zip(self.net.layer, texts, strict=True):
            for note in _notes(layer, text):
                layers_by_note[note].append(layer.name)
        notes = [f"{_listed(names)}: {note}" for note, names in layers_by_note.items()]
        head = copy.deepcopy(self.net)
        head.ClearField("layer")
        title = text_format.MessageToString(head, as_utf8=True)
        comments = "".join(f"# {note}\n" for note in notes)
        return f"{HEADING}\n{comments}{title}{''.join(texts)}", notes

    def _layer_text(self, layer: LayerParameter) -> str:
        """A field with no name is printed by number. No reader takes that, so none misreads it."""
        parts = layer, Empty.FromString(self.foreign.get(layer.name, b""))
        lines = (
            text_format.MessageToString(part, as_utf8=True, indent=2, print_unknown_fields=True)
            for part in parts
        )
        return f"layer {{\n{''.join(lines)}}}\n"


def recover(path: FilePath) -> Recovered:
    """The layers that ran in the net which was saved, for use in either phase."""
    net = NetParameter()
    foreign: dict[str, bytes] = defaultdict(bytes)
    with using(path):
        require(not reading.is_hdf5(path), "HDF5 weights do not hold the layers' settings")
        content = reading.binary_content(path, Kind.WEIGHTS)
        for stored in weights.decode(content):
            foreign[stored.name] += _read_layer(stored, net)
        for number, kind, payload in wire.fields(memoryview(content)):
            if (number, kind) == (weights.NET_NAME, wire.DELIMITED):
                strings.merge(wire.field(number, kind, payload), net)
        wired: list[AnyLayer] = [*net.layer, *net.layers]
        require(
            any(layer.bottom or layer.top for layer in wired),
            "it holds weights alone, and not how its layers are joined",
        )
        # Those that no layer makes become an Input layer.
        net.input.extend(dict.fromkeys(name for layer in wired for name in layer.bottom))
        upgrade_net(net)
    _forget_phase(net)
    layers = remove_splits(list(net.layer))
    net.ClearField("layer")
    net.layer.extend(layers)
    return Recovered(net, foreign)


def _read_layer(stored: StoredLayer, net: NetParameter) -> bytes:
    """Adds the layer to the net, without its blobs. Returns its foreign fields."""
    message = net.layers.add() if stored.is_old else net.layer.add()
    cls = builtin_class(type_of(stored))
    blocks = (*BLOCKS_OF_ANY_LAYER, *(cls.blocks + cls.unused_blocks if cls else ()))
    foreign = b""
    for number, kind, payload in wire.fields(memoryview(stored.encoded)):
        field = message.DESCRIPTOR.fields_by_number.get(number)
        if field and field.name == "blobs":
            continue
        if number in NVIDIA_PRECISIONS and kind == wire.VARINT:
            net.default_forward_type = BlobProto.FLOAT  # which shows the fork
            continue
        encoded = wire.field(number, kind, payload)
        is_its_own = field and (field.name in blocks or not field.name.endswith("_param"))
        if not (is_its_own and _merged(encoded, message)):
            foreign += encoded
    if isinstance(message, V1LayerParameter) and message.HasField("layer"):
        message.layer.ClearField("blobs")
    return foreign


def _merged(encoded: bytes, message: AnyLayer) -> bool:
    """False, with nothing changed, if the schema does not fit the field."""
    part: Any = type(message)()
    try:
        strings.merge(encoded, part)
    except (DecodeError, InvalidInputError):
        return False
    if not part.ListFields():
        return False
    message.MergeFrom(part)
    return True


def _forget_phase(net: NetParameter) -> None:
    """A net gives its phase to each layer that names none, and has applied their rules."""
    ((usual, _),) = Counter(layer.phase for layer in net.layer).most_common(1)
    for layer in net.layer:
        layer.ClearField("include")
        layer.ClearField("exclude")
        if layer.phase == usual:
            layer.ClearField("phase")


def _notes(layer: LayerParameter, text: str) -> list[str]:
    notes = []
    if FIELD_BY_NUMBER.search(text):
        notes.append("a fork's fields are given by number: look their names up in its caffe.proto")
    if layer.pooling_param.HasField("round_mode"):
        notes.append("round_mode has the number of some forks' ceil_mode, whose false is FLOOR")
    if layer.type == "Input" and not layer.input_param.shape:
        notes.append("the file does not hold the input's shape: add an input_param")
    elif layer.type.endswith("Data") and not layer.bottom:
        notes.append("it reads the training data: to deploy the net, put an Input layer here")
    return notes


def _listed(names: list[str]) -> str:
    return f"Layer {names[0]!r}" + (f" and {len(names) - 1} more" if names[1:] else "")
