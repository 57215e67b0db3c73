"""A net's learned blobs: sharing them by name, loading them and listing them for saving."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import prod
from typing import TypeVar

import numpy as np

from pycaffe_lite.blob import Blob
from pycaffe_lite.containers import BlobList
from pycaffe_lite.errors import InvalidInputError, located, require
from pycaffe_lite.graph.adaptation import following_blobs
from pycaffe_lite.graph.node import Node
from pycaffe_lite.ir.memory import Array, Memory
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.bases.builtin import BuiltinLayer, Stored
from pycaffe_lite.layer.forks.signs import NO_FORK
from pycaffe_lite.proto.arrays import StoredBlob
from pycaffe_lite.proto.caffe_pb2 import LayerParameter, ParamSpec
from pycaffe_lite.proto.weights import LayerWeights, StoredLayer
from pycaffe_lite.records import Record

T = TypeVar("T")


class Learnable(Record):
    """A blob that no earlier layer owns, with what every layer that shares it has said."""

    blobs: Sequence[Blob]
    index: int
    owner: str
    spec: ParamSpec

    @property
    def blob(self) -> Blob:
        """The one that the layer has now, since a user may assign another."""
        return self.blobs[self.index]


def share_by_name(nodes: list[Node]) -> list[Learnable]:
    learnables: list[Learnable] = []
    named: dict[str, Learnable] = {}
    for node in nodes:
        specs, blobs = len(node.message.param), node.layer.blobs
        node.borrowed = []
        if not (specs or blobs):
            continue
        with located(layer=node.name):
            require(specs <= len(blobs), f"{specs} param blocks are given for {len(blobs)} blob(s)")
            for index, blob in enumerate(blobs):
                spec = ParamSpec()
                spec.CopyFrom(node.param_spec(index))
                if spec.name in named:
                    _borrow(blob, spec, named[spec.name])
                    node.borrowed.append(index)
                    _pin(blobs, index)
                    _pin(named[spec.name].blobs, named[spec.name].index)
                    continue
                learnables.append(Learnable(blobs, index, node.name, spec))
                if spec.name:
                    named[spec.name] = learnables[-1]
    return learnables


def _pin(blobs: Sequence[Blob], index: int) -> None:
    if isinstance(blobs, BlobList):
        blobs._shared = {*blobs._shared, index}


def _borrow(blob: Blob, spec: ParamSpec, source: Learnable) -> None:
    shared = f"the param {spec.name!r}, shared with layer {source.owner!r},"
    is_permissive = spec.share_mode == ParamSpec.PERMISSIVE
    require(
        blob.count == source.blob.count if is_permissive else blob.shape == source.blob.shape,
        f"{shared} has the shape {blob.shape} here and {source.blob.shape} there",
    )
    for name in "lr_mult", "decay_mult":
        if spec.HasField(name):
            agrees = getattr(spec, name) == getattr(source.spec, name)
            require(agrees or not source.spec.HasField(name), f"{shared} differs in its {name}")
            setattr(source.spec, name, getattr(spec, name))
    blob.share_data(source.blob)
    blob.share_diff(source.blob)


def _namesakes(
    nodes: list[Node], others: Iterable[tuple[str, bool, T]]
) -> Iterator[tuple[Node, T]]:
    """Pairs up layers of one name, in order. Those that hold blobs go before those that do not."""
    waiting: dict[str, deque[Node]] = defaultdict(deque)
    for node in sorted(nodes, key=lambda node: not node.layer.blobs):
        waiting[node.name].append(node)
    for name, _, other in sorted(others, key=lambda other: not other[1]):
        if waiting[name]:
            yield waiting[name].popleft(), other


def _fits_strictly(source: StoredBlob, shape: Shape) -> bool:
    # Forks and versions of Caffe disagree on whether a scalar has an axis.
    return source.fits(shape) or {source.shape, shape} == {(), (1,)}


def _fits_loosely(source: StoredBlob, shape: Shape) -> bool:
    """Shapes may differ in their axes of length 1, and a flat array fits any shape."""
    theirs, ours = ([size for size in sizes if size != 1] for sizes in (source.shape, shape))
    is_flattened = min(len(theirs), len(ours)) <= 2 and theirs[:1] in (ours[:1], [prod(shape)])
    return theirs == ours or (is_flattened and prod(source.shape) == prod(shape))


def _stored_for(nodes: list[Node], stored: list[StoredLayer]) -> Iterator[tuple[Node, Stored]]:
    return _namesakes(nodes, ((each.name, bool(each.blobs), each.blobs) for each in stored))


def _adapted(node: Node, found: Stored) -> Stored | LayerParameter:
    return node.layer.adapt(found) if isinstance(node.layer, BuiltinLayer) else found


def load(
    nodes: list[Node],
    stored: list[StoredLayer],
    keeps_arrays: bool = False,
    before_writing: Callable[[], None] = lambda: None,
) -> None:
    """Everything is checked before anything is written.

    With `keeps_arrays`, the stored arrays themselves become the weights where they can.
    """
    # OpenCV's layers may go without weights until they run.
    strict = [node for node in nodes if not node.message.as_opencv]
    pairs = [
        (n, found) for n, found in _stored_for(nodes, stored) if found or not n.message.as_opencv
    ]
    saved_so = {(layer.name, layer.fork) for layer in stored if layer.fork}
    answers = [_adapted(node, found) for node, found in pairs]
    shown = {
        node: settings
        for (node, _), settings in zip(pairs, answers, strict=True)
        if isinstance(settings, LayerParameter)
        if not (settings.fork == NO_FORK and (node.name, node.message.fork) in saved_so)
    }
    copies: list[tuple[Blob, Array]] = []
    with following_blobs(nodes, shown):
        if shown:
            answers = [_adapted(node, found) for node, found in pairs]
        for (node, found), answer in zip(pairs, answers, strict=True):
            if found or node.layer.blobs or answer:
                arranged = found if isinstance(answer, LayerParameter) else answer
                with located(layer=node.name):
                    copies += _checked_copies(node, arranged)
        wanting = [node.name for node in nodes if node.layer.blobs]
        offered = [layer.name for layer in stored if layer.blobs]
        require(
            copies or not needs_a_file(strict),
            f"these weights match no layer of the net: the file has {_some(offered)}, "
            f"and the net has {_some(wanting)}",
        )
        before_writing()
    kept: set[int] = set()  # no array serves two blobs
    for blob, values in copies:
        if keeps_arrays and id(values.base) not in kept and blob._data.adopt(values):
            kept.add(id(values.base))
        else:
            blob._load(values)
    for node, found in pairs:
        node.has_weights |= bool(found)


def _checked_copies(node: Node, found: Stored) -> list[tuple[Blob, Array]]:
    """OpenCV also takes shapes that only nearly fit, and reads a missing bias as 0."""
    as_opencv = node.message.as_opencv
    blobs = node.layer.blobs
    allowed = set(range(len(blobs)))
    if found.keys() != allowed:
        needed = allowed.difference(node.borrowed)
        if as_opencv and found.keys() == {0} and needed - {0} == {1}:
            found = found | {1: StoredBlob(blobs[1].shape, np.zeros(blobs[1].count))}
        require(
            needed <= found.keys() <= allowed,
            f"the file has {len(found)} blob(s) for it, and the net has {len(blobs)}",
        )
    fits = _fits_loosely if as_opencv else _fits_strictly
    copies = []
    for index, source in found.items():
        shape = blobs[index].shape
        if source.shape != shape and not fits(source, shape):
            raise InvalidInputError(
                f"blob {index} has the shape {source.shape} in the file and {shape} in the "
                "net; to learn it afresh, rename the layer"
            )
        copies.append((blobs[index], source.values()))
    return copies


def _unfilled(nodes: list[Node]) -> Iterator[Memory]:
    """The weights that the prototxt does not give. Of a shared blob, the owner's filler counts."""
    for node in nodes:
        for index in node.wanted_from_file():
            if index not in node.borrowed:
                yield node.layer.blobs[index]._data


def needs_a_file(nodes: list[Node]) -> bool:
    return next(_unfilled(nodes), None) is not None


def lacking_weights(nodes: list[Node], outputs: Iterable[Blob] | None = None) -> list[Node]:
    """The layers that would run on weights which nobody gave them, to compute these blobs."""
    unfilled = set(_unfilled([node for node in nodes if node.layer.blobs and not node.has_weights]))
    if not unfilled:
        return []
    unfilled -= {blob._data for node in nodes if node.has_weights for blob in node.layer.blobs}
    running = nodes if outputs is None else _needed_for(nodes, outputs)
    return [node for node in running if any(blob._data in unfilled for blob in node.layer.blobs)]


def _needed_for(nodes: list[Node], outputs: Iterable[Blob]) -> list[Node]:
    wanted, needed = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.top):
            wanted.update(node.bottom)
            needed.append(node)
    return needed[::-1]


def require_weights(nodes: list[Node], outputs: Iterable[Blob] | None = None) -> None:
    """For inference, where nothing will be learned. Without `outputs`, every layer counts."""
    names = ", ".join(repr(node.name) for node in lacking_weights(nodes, outputs))
    require(
        not names,
        f"no weights were given for {names}: give a caffemodel that has layers of these names, "
        "or state fillers that are not random",
    )


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:3])) + ", ..." * (len(names) > 3) or "no weights"


def share(nodes: list[Node], sources: list[Node]) -> None:
    def pairs() -> Iterator[tuple[Node, Node]]:
        return _namesakes(nodes, ((each.name, bool(each.layer.blobs), each) for each in sources))

    shown = {
        node: source.added_settings
        for node, source in pairs()
        if source.added_settings and source.added_settings != node.added_settings
        if node.layer.type == source.layer.type
    }
    with following_blobs(nodes, shown):
        for node, source in pairs():
            ours, theirs = node.layer.blobs, source.layer.blobs
            with located(layer=node.name):
                require(
                    [(b.shape, b.dtype) for b in ours] == [(b.shape, b.dtype) for b in theirs],
                    f"it has the blobs {list(ours)}, and the other net has {list(theirs)}",
                )
    lacking = set(lacking_weights(sources))
    for node, source in pairs():
        node.has_weights = source not in lacking
        for blob, owner in zip(node.layer.blobs, source.layer.blobs, strict=True):
            blob.share_data(owner)


def for_saving(nodes: list[Node], with_diffs: bool) -> Iterator[LayerWeights]:
    for node in nodes:
        message = LayerParameter()
        message.CopyFrom(node.message)
        message.ClearField("unknown_field")
        blobs = [(b.const_data, b.const_diff if with_diffs else None) for b in node.layer.blobs]
        yield LayerWeights(message, blobs, node.borrowed)
