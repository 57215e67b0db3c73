"""The base of layers that describe their work as backend operations, for any device.

A subclass turns shapes into shapes (`resolve`) and tensors into programs (`describe_forward`,
`describe_backward`). These run when a blob's shape or memory changes; a pass runs the programs.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pycaffe_lite.backend.mode import active
from pycaffe_lite.blob import Blob, Stamp, stamp_of
from pycaffe_lite.errors import (
    InvalidInputError,
    UnsupportedError,
    WeightsMisfitError,
    located,
    require,
)
from pycaffe_lite.filler import RANDOM, fill_on_first_use
from pycaffe_lite.ir.coordinates import CoordinateMap
from pycaffe_lite.ir.forms import Form
from pycaffe_lite.ir.memory import DType, Memory
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import BuiltinLayer, require_dtype
from pycaffe_lite.layer.bases.layer import Blobs
from pycaffe_lite.layer.parts.scratch import Scratch
from pycaffe_lite.proto.caffe_pb2 import FillerParameter, LayerParameter

Shapes = Sequence[Shape]
Tensors = Sequence[Tensor]
WeightSpec = tuple[Shape, FillerParameter | float]
"""A number is the value that the layer starts from when the prototxt states no filler."""


class Pair(NamedTuple):
    """A blob's data and diff, and whether this backward pass is to compute the diff."""

    data: Tensor
    diff: Tensor
    wanted: bool = True

    def reshape(self, *shape: int) -> Pair:
        return Pair(self.data.reshape(*shape), self.diff.reshape(*shape), self.wanted)

    def grouped(self, *cuts: int) -> Pair:
        return self.reshape(*self.data.grouped(*cuts).shape)


Pairs = Sequence[Pair]


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


class ComputeLayer(BuiltinLayer):
    works_in_place: ClassVar[bool] = False
    """Whether the programs are right when top 0 is bottom 0. If not, they are given copies."""
    shares_data = False
    """Whether the tops are views of bottom 0's data."""
    shares_diff = False
    has_memory = False
    """Whether a forward pass leaves something behind for the next."""
    fixed_map: ClassVar[CoordinateMap | None] = None
    """Its coordinate map, if no setting changes that."""

    def __init__(self, layer_param: LayerParameter | None = None) -> None:
        super().__init__(layer_param)
        # A net sets these three, through `brief`.
        self.expects_backward = True
        self.fixed_weights: Collection[int] = ()
        self.overwritten_later: Collection[int] = ()  # positions among the bottoms, then the tops

        self.diff_sharers: Collection[int] = ()
        """The bottoms that the net lets use top 0's diff as their own."""

        self.top_count = 0
        self.weights: list[Pair] = []
        self._weight_specs: Sequence[WeightSpec] = ()
        self._scratch = Scratch()
        self._stamp: Stamp | None = None
        self._forward: Program | None = None
        self._backward: dict[tuple[bool, ...], Program] = {}

    def resolve(self, bottom: Shapes) -> Shapes:
        """Check the settings against these shapes, and return the tops' shapes."""
        return bottom[:1]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        pass

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        """Write the wanted diffs of the differentiable bottoms, and add to those of the weights."""

    def form(self) -> Form | None:
        """What the resolved layer is, if a form says it. It then folds, fuses and exports."""
        return None

    def coordinate_map(self) -> CoordinateMap | None:
        """Where the pixels go, if it can be told. From the settings: a NetSpec has no shapes."""
        return self.fixed_map

    def passes_gradient_on(self, index: int) -> bool:
        """Whether this bottom's diff is a plain copy of the top's."""
        return False

    def expect_weights(self, *specs: WeightSpec) -> None:
        """From `resolve`: make the blobs the first time, and later check that they still fit."""
        if not self.blobs:
            made = [Blob(shape, dtype=self.blobs.dtype) for shape, _ in specs]
            for blob, (_, filler) in zip(made, specs, strict=True):
                fill_on_first_use(blob, filler)
            self.blobs._replace(made)
        held = len(self.blobs)
        if held != len(specs):
            raise InvalidInputError(f"the layer needs {len(specs)} weight blob(s) and has {held}")
        for blob, (shape, _) in zip(self.blobs, specs, strict=True):
            if blob._shape != shape and _without_ones(blob._array_shape) != _without_ones(shape):
                raise WeightsMisfitError(
                    f"the input no longer fits the weights: it needs the shape {shape}, "
                    f"and they have {blob.shape}"
                )
        self._weight_specs = specs

    def wanted_from_file(self) -> Collection[int]:
        """A stated filler gives the first blob, and a bias may then be left to its default."""
        fillers = {
            index: filler
            for index, (_, filler) in enumerate(self._weight_specs)
            if isinstance(filler, FillerParameter)
        }
        wanted = {index for index, filler in fillers.items() if filler.type in RANDOM}
        if self.blobs and not (0 in fillers and fillers[0].ListFields()):
            wanted.add(0)
        statistics = set(self.statistics).intersection(range(len(self.blobs)))
        # A layer that updates its statistics works from the batch's own.
        return wanted - statistics if self.has_memory else wanted | statistics

    def writes_weights(self) -> bool:
        return self.has_memory

    def scratch(self, name: str, shape: Shape, dtype: DType | None = None) -> Tensor:
        """Memory of the layer's own. The same name gives the same memory in both directions."""
        return self._scratch.tensor(name, shape, self.blobs.dtype if dtype is None else dtype)

    def positions(self, name: str, shape: Shape) -> Tensor:
        return self.scratch(name, shape, np.dtype(np.int32))

    def counting(self, count: int) -> Tensor:
        return Tensor.counting(count, self.blobs.dtype)

    def resolved_for(self, bottom: Shapes) -> tuple[ComputeLayer, Shapes]:
        """A copy for inference at these shapes, which shares the weights; and its tops' shapes."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _scratch=Scratch(), expects_backward=False)
        return twin, twin.resolve(bottom)

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves the programs behind, since they point into this layer's memory."""
        return vars(self) | {"_stamp": None, "_forward": None, "_backward": {}, "weights": []}

    def brief(self, expects_backward: bool, fixed: Collection[int], lost: Collection[int]) -> None:
        self.expects_backward, self.fixed_weights = expects_backward, fixed
        self.overwritten_later = lost
        self._forward, self._backward = None, {}
        self.weights = [Pair(*pair[:2], i not in fixed) for i, pair in enumerate(self.weights)]

    def invalidate(self) -> None:
        self._stamp = None

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        self.top_count = len(top)
        self._weight_specs = ()
        self.invalidate()

    def is_resolved_for(self, bottom: Blobs, top: Blobs) -> bool:
        return stamp_of(*bottom, *top, *self.blobs) == self._stamp

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        if not self.is_resolved_for(bottom, top):
            with located(layer=self.name):
                self._resolve_blobs(bottom, top)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.reshape(bottom, top)
        if self._forward is None:
            with located(layer=self.name):
                self._forward = self._forward_program(bottom, top)
        self._forward.run(active.backend)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        ComputeLayer.reshape(self, bottom, top)
        wanted = tuple(propagate_down)
        if wanted not in self._backward:
            with located(layer=self.name):
                if not self.expects_backward:
                    raise UnsupportedError("its net keeps nothing for this: set force_backward")
                require(len(wanted) == len(bottom), "propagate_down needs one value per bottom")
                self._backward[wanted] = self._backward_program(top, wanted, bottom)
        self._backward[wanted].run(active.backend)

    def _resolve_blobs(self, bottom: Blobs, top: Blobs) -> None:
        self._stamp, self._forward, self._backward = None, None, {}
        require(
            len(top) == self.top_count
            and len(bottom) in self.bottoms
            and self.top_count in self.tops,
            "call setup first, with as many blobs as now",
        )
        require_dtype([*bottom, *top, *self.blobs], self.blobs.dtype)
        shapes = self.resolve([blob._array_shape for blob in bottom])
        if len(self.blobs) != len(self._weight_specs):
            raise InvalidInputError(f"{self.type} has no use for weight blobs")
        for blob, shape in zip(top, shapes, strict=False):
            if blob in bottom and blob._array_shape != shape:
                raise InvalidInputError(
                    f"{self.type} turns the shape {blob.shape} into {shape}, so it cannot work in "
                    "place: give its top another name"
                )
            blob.reshape(shape)
            if self.shares_data:
                blob.share_data(bottom[0])
            if self.shares_diff:
                blob.share_diff(bottom[0])
        for index in self.diff_sharers:
            bottom[index].share_diff(top[0])
        self.weights = [
            Pair(Tensor(blob._data, shape), Tensor(blob._diff, shape), i not in self.fixed_weights)
            for i, (blob, (shape, _)) in enumerate(zip(self.blobs, self._weight_specs, strict=True))
        ]
        self._stamp = stamp_of(*bottom, *top, *self.blobs)

    def _needs_copies(self, bottom: Blobs, top: Blobs) -> list[int]:
        """The bottoms that are also tops, in a way that the programs do not allow for."""
        safe = 1 if self.works_in_place and bottom[:1] == top[:1] else 0
        return [i for i, blob in enumerate(bottom) if i >= safe and blob in top]

    def _stashes(self, bottom: Blobs, top: Blobs) -> dict[int, Tensor]:
        """A stand-in for each blob whose data is gone by the time of the backward pass."""
        blobs = [*bottom, *top]
        lost = {*self.overwritten_later, *[i for i, blob in enumerate(bottom) if blob in top]}
        return {i: self.scratch(f"stash {i}", blobs[i]._array_shape) for i in sorted(lost)}

    def _forward_program(self, bottom: Blobs, top: Blobs) -> Program:
        tensors, split = [blob._tensor() for blob in (*bottom, *top)], len(bottom)
        copied = self._needs_copies(bottom, top)
        stashes = self._stashes(bottom, top) if copied or self.expects_backward else {}
        read_later: list[Memory] = []
        if stashes and self.expects_backward:
            wanted = [self.is_differentiable(i) for i in range(split)]
            read_later = self._backward_program(top, wanted, bottom).needs()
        kept = [i for i, stash in stashes.items() if stash.memory in read_later or i in copied]

        program = Program()
        for i in kept:
            if i < split:
                program.copy(stashes[i], tensors[i])
        sources = [stashes[i] if i in copied else tensors[i] for i in range(split)]
        self.describe_forward(program, sources, tensors[split:])
        for i in kept:
            if i >= split:
                program.copy(stashes[i], tensors[i])
        return program

    def _backward_program(self, top: Blobs, wanted: Sequence[bool], bottom: Blobs) -> Program:
        program, stashes = Program(), self._stashes(bottom, top)
        copied = [bottom[i] for i in self._needs_copies(bottom, top)]
        sources = [
            Pair(
                stashes.get(i) or blob._tensor(),
                blob._tensor(diff=True),
                bool(wanted[i]) and self.is_differentiable(i),
            )
            for i, blob in enumerate(bottom)
        ]
        results = []
        for i, blob in enumerate(top, len(bottom)):
            diff = blob._tensor(diff=True)
            if blob in copied:
                diff = self.scratch(f"diff {i}", diff.shape)
                program.copy(diff, blob._tensor(diff=True))
            results.append(Pair(stashes.get(i) or blob._tensor(), diff))
        if any(pair.wanted for pair in (*sources, *self.weights)):
            self.describe_backward(program, results, sources)
        for pair, is_wanted in zip(sources, wanted, strict=True):
            if is_wanted and not pair.wanted:
                program.copy(pair.diff, 0.0)
        return program
