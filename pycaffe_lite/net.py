"""Net: pycaffe's interface to a graph of layers."""

from __future__ import annotations

import functools
import io
import os
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn, TypeVar, cast

import numpy as np
from google.protobuf.message import Message
from numpy.typing import ArrayLike, DTypeLike

from pycaffe_lite.blob import Blob, checked_dtype
from pycaffe_lite.containers import ByName, NamedParts
from pycaffe_lite.data import feeding
from pycaffe_lite.errors import (
    InvalidTypeError,
    OutOfRangeError,
    UnknownNameError,
    located,
    require,
    suggestion,
)
from pycaffe_lite.files import FilePath, naming
from pycaffe_lite.freeze.frozen import FrozenNet
from pycaffe_lite.garbage import seldom_collected
from pycaffe_lite.graph import parameters
from pycaffe_lite.graph.rules import choose_state
from pycaffe_lite.graph.runner import Callback, Runner
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.bases.layer import Layer
from pycaffe_lite.logs import logger
from pycaffe_lite.proto import reading
from pycaffe_lite.proto import weights as caffemodel
from pycaffe_lite.proto.caffe_pb2 import TEST, TRAIN, NetParameter

T = TypeVar("T")
Arrays = dict[str, Array]
Names = Iterable[str] | None


class Net:
    """``Net(model, phase, weights=None)``, or pycaffe's older ``Net(model, weights, phase)``.

    `network_file` is a prototxt's path or a NetParameter. `level` and `stages` choose layers by
    their include and exclude rules. `blobs` has the blobs by name, `layers` the layers in order,
    and `inputs` and `outputs` the names of the blobs at either end.
    """

    def __init__(
        self,
        network_file: FilePath | NetParameter,
        phase: int | reading.Weights = TEST,
        level: int | None = None,
        stages: Names = None,
        weights: reading.Weights | None = None,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        if isinstance(phase, (str, bytes, bytearray, memoryview, os.PathLike, io.IOBase, Message)):
            require(
                weights is None, f"the phase must be caffe.TRAIN or caffe.TEST, not {phase!r:.99}"
            )
            weights, phase, level = phase, TEST if level is None else level, None
        if phase not in (TRAIN, TEST):
            raise InvalidTypeError(f"the phase must be caffe.TRAIN or caffe.TEST, not {phase!r}")
        message = reading.read_net(network_file)
        choose_state(message, phase, level, stages or [])
        file = "" if isinstance(network_file, Message) else os.fsdecode(network_file)
        with seldom_collected():
            self._adopt(Runner(message, checked_dtype(dtype), file))
            if weights is not None:
                self.copy_from(weights)

    def _adopt(self, graph: Runner) -> None:
        self._graph = graph
        self._layer_names = [node.name for node in graph.nodes]
        self._blob_names = list(graph.names.values())
        self._blobs = list(graph.names)
        self.layers: list[Layer] = [node.layer for node in graph.nodes]
        self.blobs: OrderedDict[str, Blob] = self._parts(graph.blobs.items())
        self.inputs = [graph.names[blob] for blob in graph.inputs]
        self.outputs = [graph.names[blob] for blob in graph.outputs]

    def _parts(self, items: Iterable[tuple[str, T]]) -> OrderedDict[str, T]:
        parts = NamedParts(dict(items))
        parts._place = located(self._graph.file)
        return parts

    def __copy__(self) -> Net:
        """Another name for the same layers and blobs."""
        alias = object.__new__(type(self))
        vars(alias).update(vars(self))
        return alias

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError(
            f"a {type(self).__name__} cannot be deep-copied or pickled: save its weights, and "
            "load them into a new one"
        )

    @property
    def dtype(self) -> np.dtype[Any]:
        """float32 or float64, for every blob."""
        return self._graph.dtype

    @functools.cached_property
    def layer_dict(self) -> OrderedDict[str, Layer]:
        """The layers by name."""
        return ByName((node.name, node.layer) for node in self._graph.nodes)

    @functools.cached_property
    def params(self) -> OrderedDict[str, list[Blob]]:
        """The parameter blobs of each layer that has any, by the layer's name."""
        return self._parts((n.name, n.layer.blobs) for n in self._graph.nodes if n.layer.blobs)

    @functools.cached_property
    def top_names(self) -> OrderedDict[str, list[str]]:
        """The names of each layer's tops, by the layer's name."""
        return ByName((node.name, self._names(node.top)) for node in self._graph.nodes)

    @functools.cached_property
    def bottom_names(self) -> OrderedDict[str, list[str]]:
        """The names of each layer's bottoms, by the layer's name."""
        return ByName((node.name, self._names(node.bottom)) for node in self._graph.nodes)

    @functools.cached_property
    def blob_loss_weights(self) -> OrderedDict[str, float]:
        """Each blob's weight in the loss, by the blob's name."""
        weights = {blob: weight for node in self._graph.nodes for blob, weight in node.losses}
        return ByName((name, weights.get(blob, 0.0)) for name, blob in self.blobs.items())

    def _names(self, blobs: Iterable[Blob]) -> list[str]:
        return [self._graph.names[blob] for blob in blobs]

    def _known(self, kind: str, name: str, known: Mapping[str, object]) -> str:
        if name not in known:
            with located(self._graph.file):
                raise UnknownNameError(f"the net has no {kind} {name!r}{suggestion(name, known)}")
        return name

    def _position(self, layer: str) -> int:
        return self._layer_names.index(self._known("layer", layer, self.layer_dict))

    def _wanted(self, usual: list[str], extra: Names) -> list[str]:
        if extra is None:
            return usual
        names = [extra] if isinstance(extra, str) else list(extra)
        if not all(isinstance(name, str) for name in names):
            raise InvalidTypeError("the first argument names blobs: pass an array as name=array")
        return usual + [self._known("blob", name, self._graph.blobs) for name in names]

    def _fitted(self, given: Mapping[str, ArrayLike], names: list[str], kind: str) -> Arrays:
        with located(self._graph.file):
            feeding.require_names(given, names, kind)
            return {
                n: feeding.fitted(n, given[n], self._graph.blobs[n]._array_shape) for n in names
            }

    def reshape(self) -> None:
        """Carry the inputs' shapes through the net. `forward` does so too."""
        self._graph.reshape()

    def forward(
        self,
        blobs: Names = None,
        start: str | None = None,
        end: str | None = None,
        **inputs: ArrayLike,
    ) -> Arrays:
        """Run from layer `start` to layer `end`. Returns views of the outputs, and of `blobs`."""
        first = 0 if start is None else self._position(start)
        last = None if end is None else self._position(end)
        usual = self.outputs if last is None else self._names(self._graph.nodes[last].top)
        names = self._wanted(usual, blobs)
        if inputs:
            for name, values in self._fitted(inputs, self.inputs, "inputs").items():
                self._graph.blobs[name]._load(values)
        self._graph.forward(first, last)
        return {name: self._graph.blobs[name].data for name in names}

    def backward(
        self,
        diffs: Names = None,
        start: str | None = None,
        end: str | None = None,
        **outputs: ArrayLike,
    ) -> Arrays:
        """Run back from layer `start` to `end`. Returns the diffs of the inputs and `diffs`."""
        first = None if start is None else self._position(start)
        last = 0 if end is None else self._position(end)
        usual = self.inputs if end is None else self._names(self._graph.nodes[last].bottom)
        names = self._wanted(usual, diffs)
        if outputs:
            for name, values in self._fitted(outputs, self.outputs, "outputs").items():
                self._graph.blobs[name].diff[...] = values
        self._graph.backward(first, last)
        return {name: self._graph.blobs[name].diff for name in names}

    def _check_positions(self, *positions: int) -> None:
        if not all(0 <= position < len(self.layers) for position in positions):
            raise OutOfRangeError(f"the layers are 0 to {len(self.layers) - 1}, not {positions}")

    def _forward(self, start: int, end: int) -> float:
        self._check_positions(start, end)
        self._graph.forward(start, end)
        return self._graph.loss(start, end)

    def _backward(self, start: int, end: int) -> None:
        self._check_positions(start, end)
        self._graph.backward(start, end)

    def _batch(self, arrays: Mapping[str, Array]) -> Iterator[Arrays]:
        return feeding.batches(arrays, self._batch_size(arrays))

    def _batch_size(self, arrays: Mapping[str, Array]) -> int:
        require(arrays, "give the inputs as keyword arguments")
        blobs = self._graph.blobs
        name = self._known("blob", next(iter(arrays)), blobs)
        return (blobs[name].shape or (1,))[0]

    def forward_all(self, blobs: Names = None, **inputs: ArrayLike) -> Arrays:
        """Run any number of samples, a batch at a time. Returns arrays that the caller owns."""
        return self._run_all(self._wanted(self.outputs, blobs), None, inputs)[0]

    def forward_backward_all(
        self, blobs: Names = None, diffs: Names = None, **arrays: ArrayLike
    ) -> tuple[Arrays, Arrays]:
        """As `forward_all`, both ways. `arrays` holds the inputs' data and the outputs' diffs."""
        return self._run_all(
            self._wanted(self.outputs, blobs), self._wanted(self.inputs, diffs), arrays
        )

    def _run_all(
        self, blobs: list[str], diffs: list[str] | None, given: Mapping[str, ArrayLike]
    ) -> tuple[Arrays, Arrays]:
        arrays = {name: feeding.as_numbers(name, values) for name, values in given.items()}
        data_parts: dict[str, list[Array]] = {name: [] for name in blobs}
        diff_parts: dict[str, list[Array]] = {name: [] for name in diffs or []}
        for batch in self._batch(arrays):
            seeds = {} if diffs is None else {n: batch.pop(n) for n in self.outputs if n in batch}
            found = self.forward(blobs, None, None, **batch)
            for name, parts in data_parts.items():
                parts.append(found[name].copy())
            found = {} if diffs is None else self.backward(diffs, None, None, **seeds)
            for name, parts in diff_parts.items():
                parts.append(found[name].copy())
        sizes = self._batch_size(arrays), feeding.sample_count(arrays)
        return (
            {name: feeding.joined(parts, *sizes) for name, parts in data_parts.items()},
            {name: feeding.joined(parts, *sizes) for name, parts in diff_parts.items()},
        )

    def freeze(self, outputs: Names = None, *, precision: str = "full") -> FrozenNet:
        """A faster net for inference, over a copy of the weights as they are now.

        Its `forward` returns the net's outputs, or the blobs that `outputs` names. With
        `precision="fast"` it multiplies in 16-bit integers where that pays, or on a GPU in TF32.
        """
        wanted = self.outputs if outputs is None else self._wanted([], outputs)
        with seldom_collected():
            return FrozenNet(self._graph, wanted, precision=precision)

    def clear_param_diffs(self) -> None:
        """Backward adds to the parameters' diffs; this sets them to 0."""
        self._graph.clear_param_diffs()

    def set_input_arrays(self, data: ArrayLike, labels: ArrayLike) -> None:
        """Give the net's MemoryData layer its samples, which it reads in place from the start."""
        from pycaffe_lite.layer.feeds.memory import MemoryData

        feeds = [layer for layer in self.layers if isinstance(layer, MemoryData)]
        with located(self._graph.file):
            require(feeds, "set_input_arrays needs a MemoryData layer")
            feeds[0].reset(data, labels)

    _set_input_arrays = set_input_arrays

    def before_forward(self, callback: Callback) -> None:
        """Call `callback` with each layer's position, before that layer runs."""
        self._graph.add_callback("before_forward", callback)

    def after_forward(self, callback: Callback) -> None:
        """Call `callback` with each layer's position, after that layer has run."""
        self._graph.add_callback("after_forward", callback)

    def before_backward(self, callback: Callback) -> None:
        """As `before_forward`, for the backward pass."""
        self._graph.add_callback("before_backward", callback)

    def after_backward(self, callback: Callback) -> None:
        """As `after_forward`, for the backward pass."""
        self._graph.add_callback("after_backward", callback)

    def copy_from(self, path: reading.Weights) -> None:
        """Load a caffemodel or HDF5 weights into layers of the same names, or change nothing.

        A caffemodel may also come as its bytes, an open file or a NetParameter. A net that needs
        no weights also takes an empty file.
        """
        content = reading.content_in_memory(path)
        if content is None:
            self._copy_from_file(cast(FilePath, path))
            return
        may_be_empty = not parameters.needs_a_file(self._graph.nodes)
        self._load(caffemodel.decode(content, may_be_empty), "The caffemodel")

    load_hdf5 = copy_from

    def _copy_from_file(self, path: FilePath) -> list[caffemodel.StoredLayer]:
        """Returns what the file holds."""
        nodes = self._graph.nodes
        room = sum(blob.count for node in nodes for blob in node.layer.blobs)
        with naming(path):
            stored = reading.read_weights(path, room, not parameters.needs_a_file(nodes))
            self._load(stored, os.fsdecode(path))
        return stored

    def _load(
        self,
        stored: list[caffemodel.StoredLayer],
        source: str,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        """`check` runs just before anything is written, when the blobs have their final shapes."""
        self._graph.load(stored, check)
        self._update_params()
        if names := [node.name for node in parameters.lacking_weights(self._graph.nodes)]:
            logger.warning("%s has no weights for %s", source, ", ".join(map(repr, names)))

    def _require_weights(self, outputs: Names = None) -> None:
        """Raises if these blobs, or else any layer, need weights that nobody has given."""
        blobs = None if outputs is None else [self.blobs[n] for n in self._wanted([], outputs)]
        with located(self._graph.file):
            parameters.require_weights(self._graph.nodes, blobs)

    def _update_params(self) -> None:
        """Weights can show that a layer is a namesake which has no blobs, or one that has."""
        held = [node.name for node in self._graph.nodes if node.layer.blobs]
        if self.params.keys() != set(held):
            del self.params

    def share_with(self, other: Net) -> None:
        """Use the other net's weights, uncopied, in the layers of the same names."""
        if not isinstance(other, Net):
            raise InvalidTypeError(f"share_with takes a Net, not {type(other).__name__}")
        with located(self._graph.file):
            self._graph.share(other._graph)
        self._update_params()

    def save(self, path: FilePath, diff: bool = False) -> None:
        """Write a caffemodel. An existing file is replaced only once the new one is whole."""
        layers = parameters.for_saving(self._graph.nodes, diff)
        caffemodel.write(path, caffemodel.encode(self._graph.name, layers))

    def save_hdf5(self, path: FilePath, diff: bool = False) -> None:
        """As `save`, in HDF5, which has no limit of 2 GiB."""
        from pycaffe_lite.proto import hdf5

        hdf5.write(path, parameters.for_saving(self._graph.nodes, diff))
