"""Element-wise arithmetic, written once as a Python function and traced for each backend."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import CodeType
from typing import NamedTuple


class Node(NamedTuple):
    """`op` applied to earlier nodes; or an "input" or a "literal", with its number in `value`."""

    op: str
    sources: tuple[int, ...] = ()
    value: float = 0


class Formula(NamedTuple):
    """The first `arity` nodes are the inputs."""

    arity: int
    nodes: tuple[Node, ...]
    results: tuple[int, ...]
    unused_inputs: frozenset[int]


def _operator(op: str, swap: bool = False) -> Callable[[Value, Value | float], Value]:
    def method(self: Value, other: Value | float) -> Value:
        return _apply(op, other, self) if swap else _apply(op, self, other)

    return method


class Value:
    """A number in a formula being traced. Comparisons give 1 or 0."""

    __slots__ = ("index", "nodes")

    def __init__(self, nodes: dict[Node, int], node: Node) -> None:
        self.nodes = nodes
        self.index = nodes.setdefault(node, len(nodes))  # equal expressions share a node

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __pow__ = _operator("pow")

    def __neg__(self) -> Value:
        return _apply("neg", self)

    def __abs__(self) -> Value:
        return _apply("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch; use where()")


Function = Callable[..., object]


def _index(nodes: dict[Node, int], operand: object) -> int:
    if isinstance(operand, Value):
        return operand.index
    assert isinstance(operand, (int, float))
    return Value(nodes, Node("literal", value=float(operand))).index


def _apply(op: str, *operands: object) -> Value:
    nodes = next(operand.nodes for operand in operands if isinstance(operand, Value))
    return Value(nodes, Node(op, tuple(_index(nodes, operand) for operand in operands)))


def _function(op: str) -> Callable[..., Value]:
    return lambda *operands: _apply(op, *operands)


exp, log, log1p, tanh, sqrt, floor = map(
    _function, ["exp", "log", "log1p", "tanh", "sqrt", "floor"]
)
maximum, minimum = _function("max"), _function("min")  # a NaN in the first operand is passed on
where = _function("where")


def identity(x: Value) -> Value:
    return x


def magnitude(x: Value) -> Value:
    return abs(x)


def square(x: Value) -> Value:
    return x * x


def product(a: Value, b: Value) -> Value:
    return a * b


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def softplus(x: Value) -> Value:
    return maximum(x, 0) + log1p(exp(-abs(x)))


def sign(x: Value) -> Value:
    return (x > 0) - (x < 0)


_traced: dict[tuple[CodeType, int], Formula] = {}


def trace(function: Function, arity: int) -> Formula:
    """Numbers that `function` mentions become part of the kernel; pass settings as inputs."""
    if function.__closure__:
        return _trace(function, arity)
    key = function.__code__, arity  # a lambda is a new function each time
    if key not in _traced:
        _traced[key] = _trace(function, arity)
    return _traced[key]


@functools.lru_cache(maxsize=256)
def _trace(function: Function, arity: int) -> Formula:
    nodes: dict[Node, int] = {}
    returned = function(*(Value(nodes, Node("input", value=i)) for i in range(arity)))
    results = returned if isinstance(returned, tuple) else (returned,)
    indices = tuple(_index(nodes, result) for result in results)
    unused = frozenset(range(arity)).difference(indices, *(node.sources for node in nodes))
    return Formula(arity, tuple(nodes), indices, unused)
