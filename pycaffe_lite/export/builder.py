"""Collects ONNX nodes. A value in the graph is a Wire, and arithmetic on wires adds nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from pycaffe_lite.backend.forms import Form
from pycaffe_lite.backend.formula import Formula, Function, Symbol, log, trace, where
from pycaffe_lite.backend.tensor import Shape, Tensor
from pycaffe_lite.layer.base import Layer

FLOAT, DOUBLE, INT, BOOL = (
    TensorProto.FLOAT,
    TensorProto.DOUBLE,
    TensorProto.INT64,
    TensorProto.BOOL,
)
END = 2**62


def _operator(kind: str, swap: bool = False) -> Callable[[Wire, object], Wire]:
    return lambda wire, other: wire.builder(kind, *((other, wire) if swap else (wire, other)))


def _log1p(x: Symbol) -> Symbol:
    """ONNX lacks it. Near 0, where 1 + x would round x away, the series is exact to float32."""
    return where(abs(x) < 0.01, x * (1 - x * (0.5 - x / 3)), log(1 + x))


class Wire:
    """A Python float beside it becomes float32, and an int becomes int64."""

    __array_ufunc__ = None  # so that `array * wire` comes here

    def __init__(self, builder: Builder, name: str) -> None:
        self.builder, self.name = builder, name

    __add__, __radd__ = _operator("Add"), _operator("Add", swap=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swap=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swap=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swap=True)
    __gt__, __lt__ = _operator("Greater"), _operator("Less")

    def cast(self, kind: int) -> Wire:
        return self.builder("Cast", self, to=kind)

    def sizes(self, start: int = 0, stop: int | None = None) -> Wire:
        return self.builder("Shape", self, start=start, end=stop)

    def reshape(self, *parts: Wire | int) -> Wire:
        """0 keeps an axis's size, and -1 takes what is left."""
        if all(isinstance(part, int) for part in parts):
            return self.builder("Reshape", self, np.array(parts, np.int64))
        return self.builder("Reshape", self, self.builder.join(*parts))

    def cut(self, axis: int, start: int, stop: int = END) -> Wire:
        return self.builder("Slice", self, [start], [stop], [axis])


class Builder:
    def __init__(self, reserved: Sequence[str], dynamic_size: bool) -> None:
        self.dynamic_size, self.scope = dynamic_size, ""
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._taken, self._count = set(reserved), 0

    def fresh_name(self, hint: str) -> str:
        while True:
            self._count += 1
            if (name := f"{self.scope}/{hint}_{self._count}") not in self._taken:
                return name

    def constant(self, value: object) -> Wire:
        if isinstance(value, Tensor):
            value = value.to_numpy()
        array, name = np.asarray(value), self.fresh_name("constant")
        kind = {"f": np.float32, "b": np.bool_}.get(array.dtype.kind, np.int64)
        self.constants.append(numpy_helper.from_array(array.astype(kind), name))
        return Wire(self, name)

    def several(self, kind: str, count: int, *inputs: object, **attributes: Any) -> list[Wire]:
        names = [
            "" if x is None else (x if isinstance(x, Wire) else self.constant(x)).name
            for x in inputs
        ]
        outputs = [self.fresh_name(kind) for _ in range(count)]
        self.nodes.append(helper.make_node(kind, names, outputs, outputs[0], **attributes))
        return [Wire(self, name) for name in outputs]

    def __call__(self, kind: str, *inputs: object, **attributes: Any) -> Wire:
        return self.several(kind, 1, *inputs, **attributes)[0]

    def join(self, *parts: Wire | int) -> Wire:
        """A vector of sizes, from vectors and single numbers."""
        return self("Concat", *([p] if isinstance(p, int) else p for p in parts), axis=0)

    def counting(self, count: Wire) -> Wire:
        return self("Range", 0, count.reshape(), 1)

    def formula(self, function: Function, *inputs: object) -> list[Wire]:
        """The nodes of one of the layers' own element-wise functions."""
        return self.traced(trace(function, len(inputs)), *inputs)

    def traced(self, formula: Formula, *inputs: object) -> list[Wire]:
        values = [float(given) if isinstance(given, int) else given for given in inputs]
        for term in formula.terms[formula.arity :]:
            operands = [values[source] for source in term.sources]
            values.append(self._apply(term.op, operands) if operands else term.value)
        results = [values[index] for index in formula.results]
        return [result if isinstance(result, Wire) else self.constant(result) for result in results]

    def _apply(self, op: str, operands: list[object]) -> Wire:
        comparisons = {"lt": "Less", "le": "LessOrEqual", "eq": "Equal"}
        if op in comparisons:
            return self(comparisons[op], *operands).cast(FLOAT)
        if op == "ne":
            return 1.0 - self._apply("eq", operands)
        if op == "where":
            return self("Where", self("Cast", operands[0], to=BOOL), *operands[1:])
        if op == "log1p":
            return self.formula(_log1p, operands[0])[0]
        return self(op.title(), *operands)


Wires = Sequence[Wire]
Exporter = Callable[[Builder, Any, Wires, Sequence[Shape]], Wire | Wires]
E = TypeVar("E", bound=Exporter)
EXPORTERS: dict[type, Exporter] = {}


def exports(cls: type[Layer | Form]) -> Callable[[E], E]:
    """Registers a function from a form or a resolved layer, its inputs and their shapes to its
    results. A layer needs one only where it has no form."""

    def register(exporter: E) -> E:
        EXPORTERS[cls] = exporter
        return exporter

    return register
