"""Drops each copy that is later overwritten, if its readers can read its source instead."""

from __future__ import annotations

import collections
import dataclasses

from pycaffe_lite.backend.cuda.own_ops import GradientSums
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import identity, trace
from pycaffe_lite.ir.memory import Memory
from pycaffe_lite.ir.program import memories
from pycaffe_lite.ir.tensor import Tensor


def _as_dense_copy(op: ops.Op | None) -> tuple[Tensor, Tensor] | None:
    if not isinstance(op, ops.Map) or op.formula != trace(identity, 1):
        return None
    source, copy = op.inputs[0], op.outputs[0]
    if not isinstance(source, Tensor) or source.memory is copy.memory:
        return None
    is_plain = source.is_dense and copy.is_dense and source.size == copy.size
    return (source, copy) if is_plain else None


def _reading_instead(op: ops.Op, source: Tensor, copy: Tensor) -> ops.Op | None:
    """None unless it is element-wise, and sees the copy's memory only as that whole copy."""
    if isinstance(op, GradientSums):
        terms = _reading_instead(op.terms, source, copy)
        if not isinstance(terms, ops.Map) or copy.memory in memories(op.sums):
            return None
        return dataclasses.replace(op, terms=terms)
    if not isinstance(op, ops.Map):
        return None
    tensors = (each for each in (*op.inputs, *op.outputs) if isinstance(each, Tensor))
    views = [each for each in tensors if each.memory is copy.memory]
    if not all(view.is_dense and view.grouped() == copy.grouped() for view in views):
        return None
    instead: dict[object, Tensor] = {view: source.reshape(*view.shape) for view in views}
    return dataclasses.replace(op, inputs=tuple(instead.get(each, each) for each in op.inputs))


def without_copies(operations: list[ops.Op]) -> list[ops.Op]:
    slots: list[ops.Op | None] = list(operations)
    users: dict[Memory, set[int]] = collections.defaultdict(set)
    for position, op in enumerate(operations):
        for memory in memories((*op.reads(), *op.writes())):
            users[memory].add(position)
    for position, first in enumerate(slots):
        if not (pair := _as_dense_copy(first)):
            continue
        source, copy = pair
        changed: dict[int, ops.Op | None] = {position: None}
        for later in sorted(n for n in users[source.memory] | users[copy.memory] if n > position):
            user = slots[later]
            assert user
            written = memories(user.writes())
            if source.memory in written:
                break
            if later not in users[copy.memory]:
                continue
            changed[later] = _reading_instead(user, source, copy)
            if not changed[later]:
                break
            if copy.memory in written:
                for each, replacement in changed.items():
                    slots[each] = replacement
                users[source.memory].update(changed)
                break
    return list(filter(None, slots))
