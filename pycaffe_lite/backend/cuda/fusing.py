"""Rewrites a list of operations so that it takes fewer launches, and fewer passes over memory.

Every array ends up as it would have. Only what nothing could have seen is left unwritten.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from pycaffe_lite.backend.cuda import normalization
from pycaffe_lite.backend.cuda.joining import in_shape, joined, place_of, spread
from pycaffe_lite.backend.cuda.own_ops import Finished, Many
from pycaffe_lite.backend.cuda.sweep import flat_kind
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.epilogue import NO_EPILOGUE
from pycaffe_lite.ir.formula import identity, plus, trace
from pycaffe_lite.ir.fusion import as_maps
from pycaffe_lite.ir.memory import Memory
from pycaffe_lite.ir.program import memories
from pycaffe_lite.ir.tensor import Tensor

LARGEST_BATCHED = 2**22  # elements; a larger map hides the cost of its launch


def fused(operations: Sequence[ops.Op], is_one_call: Callable[[Finished], bool]) -> list[ops.Op]:
    return _batched(_chained(_in_pieces(operations), is_one_call))


def _in_pieces(operations: Sequence[ops.Op]) -> Iterator[ops.Op]:
    """With all element-wise work as maps."""
    for op in operations:
        if isinstance(op, ops.Normalize):
            yield from normalization.expanded(op)
        elif isinstance(op, ops.TopK):
            yield from op.passes
        elif isinstance(op, ops.Resample):
            yield from op.passes()
        elif isinstance(op, ops.MatMul) and op.bias:
            yield dataclasses.replace(op, bias=None)
            yield ops.Map((op.output,), trace(plus, 2), (op.output, op.bias))
        elif isinstance(op, ops.Convolve) and op.epilogue != NO_EPILOGUE:
            yield dataclasses.replace(op, epilogue=NO_EPILOGUE)
            yield from as_maps(op.epilogue, op.result.grouped(1, 2))
        else:
            yield op


class _Schedule:
    """Operations in their order, and for each memory the latest that writes it or touches it."""

    def __init__(self) -> None:
        self.slots: list[ops.Op | None] = []
        self.writer: dict[Memory, int] = {}
        self._user: dict[Memory, int] = {}

    def note(self, op: ops.Op, position: int) -> None:
        written = memories(op.writes())
        for memory in memories(op.reads()) + written:
            self._user[memory] = max(position, self._user.get(memory, -1))
        self.writer.update(dict.fromkeys(written, position))

    def append(self, op: ops.Op) -> int:
        self.note(op, len(self.slots))
        self.slots.append(op)
        return len(self.slots) - 1

    def latest_conflict(self, op: ops.Op) -> int:
        """The last position whose operation must keep its order with this one."""
        changes = (self.writer.get(memory, -1) for memory in memories(op.reads()))
        uses = (self._user.get(memory, -1) for memory in memories(op.writes()))
        return max([-1, *changes, *uses])

    def last_in_line(self, position: int) -> ops.Op | None:
        """The operation there, if it could as well run after all the others."""
        op = self.slots[position]
        return op if op and self.latest_conflict(op) <= position else None

    def operations(self) -> list[ops.Op]:
        return list(filter(None, self.slots))


def _with_finish(op: ops.Convolve | Finished, later: ops.Map) -> Finished | None:
    convolve = op.convolve if isinstance(op, Finished) else op
    y = convolve.result.grouped(1, 2)
    if convolve.direction is not ops.Direction.FORWARD or later.outputs[0].size != y.size:
        return None
    start = op.finish if isinstance(op, Finished) else ops.Map((y,), trace(identity, 1), (y,))
    finish = joined(start, later)
    finish = finish and in_shape(finish, y.shape)
    if not finish or list(map(place_of, finish.outputs)) != [place_of(y)]:
        return None
    return Finished(convolve, finish)


def _chained(pieces: Iterator[ops.Op], is_one_call: Callable[[Finished], bool]) -> list[ops.Op]:
    """Joins each map to the maps, or the convolution, that write its inputs."""
    schedule = _Schedule()
    for op in pieces:
        while isinstance(op, ops.Map):
            written = (schedule.writer.get(memory, -1) for memory in memories(op.inputs))
            for position in sorted(set(written) - {-1}, reverse=True):
                source = schedule.slots[position]
                if not isinstance(source, (ops.Map, ops.Convolve, Finished)):
                    continue
                if not schedule.last_in_line(position):
                    continue
                both = (
                    joined(source, op) if isinstance(source, ops.Map) else _with_finish(source, op)
                )
                if both and (isinstance(both, ops.Map) or is_one_call(both)):
                    schedule.slots[position], op = None, both
                    break
            else:
                break
        schedule.append(op)
    return schedule.operations()


def _batched(operations: list[ops.Op]) -> list[ops.Op]:
    """Gathers independent flat maps of one formula, such as the updates of all parameters."""
    schedule = _Schedule()
    latest: dict[object, int] = {}
    for op in operations:
        kind = flat_kind(op) if isinstance(op, ops.Map) else None
        if not (kind and isinstance(op, ops.Map)) or _is_large_activation(op):
            schedule.append(op)
            continue
        position = latest.get(kind, -1)
        batch = schedule.slots[position] if position >= 0 else None
        if isinstance(batch, Many) and schedule.latest_conflict(op) < position:
            batch.maps.append(op)
            schedule.note(op, position)
            continue
        maps = [op]
        if isinstance(batch, Many) and schedule.last_in_line(position) and _are_apart(batch, op):
            schedule.slots[position], maps = None, [*batch.maps, op]
        latest[kind] = schedule.append(Many(maps))
    return [
        op.maps[0] if isinstance(op, Many) and len(op.maps) == 1 else op
        for op in schedule.operations()
    ]


def _is_large_activation(op: ops.Map) -> bool:
    """Moving it would keep its arrays alive for longer, to no gain."""
    return op.outputs[0].size > LARGEST_BATCHED and len(op.outputs[0].shape) > 1


def _are_apart(first: ops.Op, second: ops.Op) -> bool:
    return all(
        set(memories(one.writes())).isdisjoint(memories((*other.reads(), *other.writes())))
        for one, other in ((first, second), (second, first))
    )


def _addends(op: ops.Map, index: int) -> list[Tensor | float | None]:
    """Of one of its terms. None stands for any that is not an input or a number."""
    term = op.formula.terms[index]
    if term.op == "add":
        return [addend for source in term.sources for addend in _addends(op, source)]
    if term.op == "input":
        return [op.inputs[index]]
    return [term.value if term.op == "literal" else None]


def as_bias_residual_relu(finish: ops.Map) -> tuple[Tensor, Tensor | None, bool] | None:
    """If the map is y + bias, perhaps with a dense residual and perhaps rectified."""
    terms, shape = finish.formula.terms, finish.outputs[0].shape
    along_channels = [int(axis == 1) for axis, size in enumerate(shape) if size > 1]

    (result,) = finish.formula.results
    rectifies = terms[result].op == "max" and _addends(finish, terms[result].sources[1]) == [0]
    found = _addends(finish, terms[result].sources[0] if rectifies else result)
    tensors = [addend for addend in found if isinstance(addend, Tensor)]
    others = [each for each in tensors if each is not finish.inputs[0]]
    if not len(found) == len(tensors) == len(others) + 1:
        return None
    biases = [x for x in others if list(place_of(spread(x, shape))[2:]) == along_channels]
    rest = [each for each in others if not biases or each is not biases[0]]
    if not biases or len(rest) > 1 or not all(x.is_dense and x.shape == shape for x in rest):
        return None
    return biases[0], rest[0] if rest else None, rectifies
