"""Lists a prototxt's layers as OpenCV 4 numbers and names them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from pycaffe_lite.errors import located, require
from pycaffe_lite.proto.caffe_pb2 import LayerParameter
from pycaffe_lite.records import Record


class Listed(Record):
    message: LayerParameter
    kind: str
    """The type that OpenCV shows."""
    written_name: str
    position: int
    """Of its layer in the prototxt."""
    is_part: bool = False
    """OpenCV runs some layers in two parts. The first is computed here only if it is asked for."""


def listed(messages: list[LayerParameter]) -> list[Listed]:
    """Changes the messages. Afterwards no two layers, and no two tops, share a name."""
    entries: list[Listed] = []
    repeats = Counter[str]()
    own_names = []
    for position, message in enumerate(messages):
        written = message.name
        if repeats[written]:
            message.name = f"{written}_{repeats[written]}"
        repeats[written] += 1
        own_name = message.name
        for entry in _entries(message, written, position):
            own_names.append(own_name)
            entries.append(entry)
    _part_namesakes(entries, own_names)
    _give_each_top_its_own_name([entry.message for entry in entries])
    return entries


def _entries(message: LayerParameter, written: str, position: int) -> Iterator[Listed]:
    kind = message.type
    bottoms = message.bottom[:]

    def first_part(kind: str, suffix: str, **fields: object) -> Listed:
        name = f"{message.name}/{suffix}"
        part = LayerParameter(name=name, type=kind, top=[f"{name} #"], **fields)  # type: ignore[arg-type]
        return Listed(part, kind, name, -1, is_part=True)

    if kind == "Convolution" and len(bottoms) == len(message.top) == 1:
        message.name = message.top[0]
    elif kind == "Convolution" and bottoms:
        with located(layer=written):
            require(len(bottoms) == len(message.top), "each bottom needs a top of its own")
        for bottom, top in zip(bottoms, message.top, strict=True):
            single = LayerParameter()
            single.CopyFrom(message)
            single.name = top
            single.bottom[:] = [bottom]
            single.top[:] = [top]
            yield Listed(single, kind, written, position)
        return
    if kind == "BatchNorm":
        norm = message.batch_norm_param
        if norm.HasField("use_global_stats") and not norm.use_global_stats:
            yield first_part("MVN", "mvn", bottom=bottoms, mvn_param={"eps": norm.eps})
    elif kind == "Axpy":
        yield first_part("Scale", "scale", bottom=bottoms[1::-1], scale_param={"axis": 0})
        kind = "Eltwise"
    elif kind == "ConvolutionDepthwise":
        kind = "Convolution"
    elif kind == "Proposal" and len(message.top) == 1:
        message.top.append(f"{message.name} #scores")
    yield Listed(message, kind, written, position)


def _part_namesakes(entries: list[Listed], own_names: list[str]) -> None:
    """OpenCV refuses a net in which its names clash. Here the layers then keep their own."""
    entries_and_names = [
        pair for pair in zip(entries, own_names, strict=True) if pair[0].kind != "Input"
    ]
    counts = Counter(entry.message.name for entry, _ in entries_and_names)
    if len(counts) == len(entries_and_names):
        return
    taken = set()
    for entry, own in entries_and_names:
        name = own if counts[entry.message.name] > 1 else entry.message.name
        while name in taken:
            name += "_"
        taken.add(name)
        entry.message.name = name


def _give_each_top_its_own_name(messages: list[LayerParameter]) -> None:
    """Nothing works in place then, so any layer's output can be asked for."""
    latest: dict[str, str] = {}
    counts = Counter[str]()
    for message in messages:
        for index, name in enumerate(message.bottom[:]):
            if name in latest:
                message.bottom[index] = latest[name]
        for index, name in enumerate(message.top[:]):
            counts[name] += 1
            if counts[name] > 1:
                message.top[index] = latest[name] = f"{name} #{counts[name]}"
