"""Element-wise arithmetic, written once as a Python function and traced for each backend.

The functions here take symbols, which record them, or numbers and arrays, which NumPy computes.
"""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple, NoReturn
from weakref import WeakKeyDictionary

import numpy as np

from pycaffe_lite.errors import InvalidTypeError

Function = Callable[..., object]
MAX_FACTORS = 4  # whole powers up to this are products


class Term(NamedTuple):
    """`op` applied to earlier terms; or an "input" or a "literal", with its number in `value`."""

    op: str
    sources: tuple[int, ...] = ()
    value: float = 0


class Formula(NamedTuple):
    """A traced function. The first `arity` terms are the inputs."""

    arity: int
    terms: tuple[Term, ...]
    results: tuple[int, ...]
    unused_inputs: frozenset[int]


# fmt: off
_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "neg": np.negative, "abs": np.abs, "sqrt": np.sqrt, "floor": np.floor,
    "exp": np.exp, "log": np.log, "log1p": np.log1p, "tanh": np.tanh,
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power,
    "max": np.maximum, "min": np.minimum, "where": np.where,
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)), "softplus": lambda x: np.logaddexp(x, 0),
}
# NumPy's scalars call these for their operators: np.float32(2) * x.
_OPERATORS_OF_UFUNCS = {
    "add": "__radd__", "subtract": "__rsub__", "multiply": "__rmul__", "divide": "__rtruediv__",
    "floor_divide": "__rfloordiv__", "remainder": "__rmod__",
    "power": "__rpow__", "less": "__gt__", "less_equal": "__ge__", "greater": "__lt__",
    "greater_equal": "__le__", "equal": "__eq__", "not_equal": "__ne__",
}
# fmt: on
_VOCABULARY = (
    "write it with operators, abs() and pycaffe_lite.formula's exp, log, log1p, tanh, sqrt, floor, "
    "sigmoid, softplus, maximum, minimum and where, or subclass caffe.Layer"
)


def _refuse(what: str) -> NoReturn:
    raise InvalidTypeError(f"a formula cannot {what}: {_VOCABULARY}")


class _UnknownAttributeError(InvalidTypeError, AttributeError):
    """Still an AttributeError, so that hasattr works on a symbol."""


def _operator(op: str, swap: bool = False) -> Callable[[Symbol, Symbol | float], Symbol]:
    def method(self: Symbol, other: Symbol | float) -> Symbol:
        operands = (other, self) if swap else (self, other)
        return self.trace.add(op, operands)

    return method


class Symbol:
    """Stands for one element while a formula is traced. Comparisons give 1 or 0."""

    __slots__ = ("index", "trace")

    def __init__(self, trace: _Trace, index: int) -> None:
        self.trace = trace
        self.index = index

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __rpow__ = _operator("pow", swap=True)

    def __pow__(self, power: Symbol | float) -> Symbol:
        if isinstance(power, numbers.Real) and power in range(1, MAX_FACTORS + 1):
            return functools.reduce(product, [self] * int(power))
        return self.trace.add("pow", (self, power))

    def __and__(self, other: Symbol | float) -> Symbol:
        return (self != 0) * (other != 0)

    def __or__(self, other: Symbol | float) -> Symbol:
        return self.trace.add("max", (self != 0, other != 0))

    def __xor__(self, other: Symbol | float) -> Symbol:
        return (self != 0) != (other != 0)

    __rand__ = __and__
    __ror__ = __or__
    __rxor__ = __xor__

    def __invert__(self) -> Symbol:
        return self == 0

    def __pos__(self) -> Symbol:
        return self

    def __neg__(self) -> Symbol:
        return self.trace.add("neg", (self,))

    def __abs__(self) -> Symbol:
        return self.trace.add("abs", (self,))

    def __floordiv__(self, other: Symbol | float) -> Symbol:
        return floor(self / other)

    def __rfloordiv__(self, other: float) -> Symbol:
        return floor(other / self)

    def __mod__(self, other: Symbol | float) -> Symbol:
        return self - self // other * other

    def __rmod__(self, other: float) -> Symbol:
        return other - other // self * self

    def __divmod__(self, other: Symbol | float) -> tuple[Symbol, Symbol]:
        return self // other, self % other

    def __bool__(self) -> bool:
        raise InvalidTypeError(
            "a formula cannot branch on a value: write where(condition, a, b) for `if`, & and | "
            "for `and` and `or`, and maximum and minimum for max and min (pycaffe_lite.formula)"
        )

    def __float__(self, *_: object) -> NoReturn:
        _refuse("turn a value into a Python number, as the math module does")

    __int__ = __index__ = __round__ = __trunc__ = __float__

    def __getitem__(self, *_: object) -> NoReturn:
        _refuse("see more than one element")

    __len__ = __iter__ = __matmul__ = __rmatmul__ = __getitem__

    def __getattr__(self, name: str) -> NoReturn:
        raise _UnknownAttributeError(f"a formula's values have no .{name}: {_VOCABULARY}")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        _refuse("put a value in a NumPy array")

    def __array_function__(self, function: Function, *_: object) -> NoReturn:
        _refuse(f"call np.{function.__name__}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: object) -> Any:
        operator = _OPERATORS_OF_UFUNCS.get(ufunc.__name__)
        if operator is None or method != "__call__" or operands[1] is not self:
            _refuse(f"call np.{ufunc.__name__}")
        return getattr(self, operator)(operands[0])


class _Trace:
    """The terms so far, with their positions. Equal expressions share a term."""

    def __init__(self) -> None:
        self.terms: dict[Term, int] = {}

    def symbol(self, term: Term) -> Symbol:
        return Symbol(self, self.terms.setdefault(term, len(self.terms)))

    def add(self, op: str, operands: tuple[object, ...]) -> Symbol:
        return self.symbol(Term(op, tuple(map(self.index_of, operands))))

    def index_of(self, operand: object) -> int:
        if not isinstance(operand, Symbol):
            return self.symbol(Term("literal", value=_number(operand))).index
        if operand.trace is not self:
            raise InvalidTypeError("a formula cannot keep a value from one call for the next")
        return operand.index


def _number(operand: object) -> float:
    if isinstance(operand, (np.ndarray, np.generic)) and operand.size == 1:
        operand = operand.item()
    if not isinstance(operand, numbers.Real):
        raise InvalidTypeError(
            f"a formula works on its arguments and on single numbers, and met the type "
            f"{type(operand).__name__}: an array must be a bottom, or one of self.blobs"
        )
    return float(operand)


def apply(op: str, *operands: Any) -> Any:
    for operand in operands:
        if isinstance(operand, Symbol):
            return operand.trace.add(op, operands)
    with np.errstate(all="ignore"):
        result = _IN_NUMPY[op](*(np.asarray(operand, float) for operand in operands))
    return np.asarray(result, float)[()]


_symbol: Callable[..., Symbol] = apply


def exp(x: Symbol | float) -> Symbol:
    """e to the power of x."""
    return _symbol("exp", x)


def log(x: Symbol | float) -> Symbol:
    """The natural logarithm."""
    return _symbol("log", x)


def log1p(x: Symbol | float) -> Symbol:
    """log(1 + x), exact near 0."""
    return _symbol("log1p", x)


def tanh(x: Symbol | float) -> Symbol:
    """The hyperbolic tangent."""
    return _symbol("tanh", x)


def sqrt(x: Symbol | float) -> Symbol:
    """The square root."""
    return _symbol("sqrt", x)


def floor(x: Symbol | float) -> Symbol:
    """The whole number at or below x. Its gradient is 0."""
    return _symbol("floor", x)


def sigmoid(x: Symbol | float) -> Symbol:
    """1 / (1 + exp(-x)), with a gradient that never overflows."""
    return _symbol("sigmoid", x)


def softplus(x: Symbol | float) -> Symbol:
    """log(1 + exp(x)), which never overflows."""
    return _symbol("softplus", x)


def maximum(a: Symbol | float, b: Symbol | float) -> Symbol:
    """The larger. A NaN in `a` is passed on. In a tie, the gradient goes to `b`."""
    return _symbol("max", a, b)


def minimum(a: Symbol | float, b: Symbol | float) -> Symbol:
    """The smaller. A NaN in `a` is passed on. In a tie, the gradient goes to `b`."""
    return _symbol("min", a, b)


def where(condition: Symbol | float, a: Symbol | float, b: Symbol | float) -> Symbol:
    """`a` where the condition holds, else `b`. A NaN on the other side does no harm."""
    return _symbol("where", condition, a, b)


def identity(x: Symbol) -> Symbol:
    return x


def magnitude(x: Symbol) -> Symbol:
    return abs(x)


def square(x: Symbol) -> Symbol:
    return x * x


def plus(a: Symbol, b: Symbol) -> Symbol:
    return a + b


def product(a: Symbol, b: Symbol) -> Symbol:
    return a * b


def sign(x: Symbol) -> Symbol:
    return (x > 0) - (x < 0)


def leaky(x: Symbol, slope: Symbol) -> Symbol:
    return where(x > 0, x, x * slope)


def trace_afresh(function: Function, arity: int) -> Formula:
    """Call `function` on symbols. The numbers that it mentions become literals."""
    tracing = _Trace()
    returned = function(*(tracing.symbol(Term("input", value=i)) for i in range(arity)))
    results = returned if isinstance(returned, (tuple, list)) else (returned,)
    indices = tuple(map(tracing.index_of, results))
    unused = frozenset(range(arity)).difference(indices, *(t.sources for t in tracing.terms))
    return Formula(arity, tuple(tracing.terms), indices, unused)


_traced: dict[CodeType, dict[int, Formula]] = {}
# A closure may hold a layer, which must not outlive its net.
_traced_closures: WeakKeyDictionary[Function, dict[int, Formula]] = WeakKeyDictionary()


def trace(function: Function, arity: int) -> Formula:
    """As trace_afresh, but remembered: only for our own functions, whose settings are inputs."""
    if function.__closure__:
        known = _traced_closures.setdefault(function, {})
    else:
        known = _traced.setdefault(function.__code__, {})  # a lambda is a new function each time
    if arity not in known:
        known[arity] = trace_afresh(function, arity)
    return known[arity]


def evaluate_terms(formula: Formula, *inputs: Any) -> list[Any]:
    """The value of every term. With symbols as inputs, this traces one formula into another."""
    values = list(inputs)
    for term in formula.terms[formula.arity :]:
        if term.op == "literal":
            values.append(term.value)
        else:
            values.append(apply(term.op, *(values[source] for source in term.sources)))
    return values


def evaluate(formula: Formula, *inputs: Any) -> tuple[Any, ...]:
    values = evaluate_terms(formula, *inputs)
    return tuple(values[index] for index in formula.results)


def literals_as_inputs(formula: Formula) -> tuple[Formula, tuple[float, ...]]:
    """The formula with further inputs for its literals, so that one kernel serves any values."""
    terms = formula.terms
    literals = [index for index, term in enumerate(terms) if term.op == "literal"]
    computed = [index for index, term in enumerate(terms) if term.sources]
    order = [*range(formula.arity), *literals, *computed]
    moved = {old: new for new, old in enumerate(order)}
    arity = formula.arity + len(literals)
    lifted = [Term("input", value=index) for index in range(arity)]
    for index in computed:
        lifted.append(Term(terms[index].op, tuple(moved[s] for s in terms[index].sources)))
    results = tuple(moved[index] for index in formula.results)
    values = tuple(terms[index].value for index in literals)
    return Formula(arity, tuple(lifted), results, formula.unused_inputs), values
