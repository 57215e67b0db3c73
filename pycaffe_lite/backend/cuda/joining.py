"""Two maps as one, which gives the same results and keeps what lies between them in registers."""

from __future__ import annotations

import functools

from pycaffe_lite.ir.formula import Formula, Symbol, evaluate, trace_afresh
from pycaffe_lite.ir.memory import Memory
from pycaffe_lite.ir.ops import Map, Op
from pycaffe_lite.ir.program import memories
from pycaffe_lite.ir.tensor import NotAView, Shape, Tensor

MAX_TENSORS = 16  # in one kernel, whose threads keep a vector of each in registers
MAX_TERMS = 200

Wiring = tuple[int, ...]
"""For each input of a formula: the joined formula's input, or ~n for the first one's result n."""


def spread(operand: Tensor, shape: Shape) -> Tensor:
    """With all the axes of the shape to which it is broadcast."""
    if operand.shape == shape:
        return operand
    steps = (0 if n == 1 else step for n, step in zip(operand.shape, operand.strides, strict=True))
    strides = (0,) * (len(shape) - len(operand.shape)) + tuple(steps)
    return Tensor(operand.memory, shape, strides, operand.offset)


def in_shape(op: Map, shape: Shape) -> Map | None:
    """The same work, counted in another shape of the same size. None if its strides forbid that."""
    own = op.outputs[0].shape

    def seen(operand: Tensor) -> Tensor:
        return spread(operand, own).reshape(*shape)

    try:
        inputs = tuple([seen(x) if isinstance(x, Tensor) else x for x in op.inputs])
        return Map(tuple(map(seen, op.outputs)), op.formula, inputs)
    except NotAView:
        return None


def place_of(view: Tensor) -> tuple[object, ...]:
    """Equal for two views of one shape that have the same element at each index."""
    strides = (step for n, step in zip(view.shape, view.strides, strict=True) if n > 1)
    return view.memory, view.offset, *strides


def _is_element_by_element(first: Map, second: Map) -> bool:
    """Whether all that either writes is seen by both through a single view."""
    written: dict[Memory, tuple[object, ...]] = {}
    outputs = *first.outputs, *second.outputs
    for view in outputs:
        written.setdefault(view.memory, place_of(view))
    return all(
        written[view.memory] == place_of(view)
        for view in (*outputs, *first.inputs, *second.inputs)
        if isinstance(view, Tensor) and view.memory in written
    )


@functools.lru_cache(maxsize=1024)
def _chained(first: Formula, second: Formula, wiring: Wiring, kept: tuple[int, ...]) -> Formula:
    def function(*inputs: Symbol) -> list[Symbol]:
        between = evaluate(first, *inputs[: first.arity])
        given = (inputs[source] if source >= 0 else between[~source] for source in wiring)
        return [*evaluate(second, *given), *(between[index] for index in kept)]

    return trace_afresh(function, max((first.arity - 1, *wiring)) + 1)


def joined(earlier: Map, later: Map) -> Map | None:
    """Its inputs start with the earlier one's, and its outputs with the later one's."""
    if earlier.outputs[0].size != later.outputs[0].size:
        return None
    for shape in earlier.outputs[0].shape, later.outputs[0].shape:
        first, second = in_shape(earlier, shape), in_shape(later, shape)
        if first and second:
            break
    else:
        return None
    if not _is_element_by_element(first, second):
        return None
    inputs = list(first.inputs)
    sources = {place_of(x): index for index, x in enumerate(inputs) if isinstance(x, Tensor)}
    sources |= {place_of(view): ~index for index, view in enumerate(first.outputs)}
    wiring = []
    for operand in second.inputs:
        source = sources.get(place_of(operand)) if isinstance(operand, Tensor) else None
        wiring.append(len(inputs) if source is None else source)
        inputs += [operand] * (source is None)
    replaced = {view.memory for view in second.outputs}
    kept = tuple(index for index, view in enumerate(first.outputs) if view.memory not in replaced)
    outputs = *second.outputs, *(first.outputs[index] for index in kept)
    tensors = len(outputs) + sum(isinstance(operand, Tensor) for operand in inputs)
    if tensors > MAX_TENSORS or len(first.formula.terms + second.formula.terms) > MAX_TERMS:
        return None
    return Map(outputs, _chained(first.formula, second.formula, tuple(wiring), kept), tuple(inputs))


def are_apart(first: Op, second: Op) -> bool:
    """Whether they can run in either order."""
    return all(
        set(memories(one.writes())).isdisjoint(memories((*other.reads(), *other.writes())))
        for one, other in ((first, second), (second, first))
    )
