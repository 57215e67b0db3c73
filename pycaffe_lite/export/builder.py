"""Collects ONNX nodes. A value in the graph is a Wire, and arithmetic on wires adds nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from onnx import TensorProto, helper

from pycaffe_lite.ir.forms import Form
from pycaffe_lite.ir.formula import Formula, Function, Symbol, log, trace, where
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.layer import Layer

FLOAT, DOUBLE, INT, BOOL = (
    TensorProto.FLOAT,
    TensorProto.DOUBLE,
    TensorProto.INT64,
    TensorProto.BOOL,
)
END = 2**62
FOLDED = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.floor_divide}

Axes = tuple[int | str | None, ...]
"""Each is a size, the name of a free one, or unknown."""


def _operator(kind: str, swap: bool = False) -> Callable[[Wire, object], Wire]:
    return lambda wire, other: wire.builder(kind, *((other, wire) if swap else (wire, other)))


def _log1p(x: Symbol) -> Symbol:
    """ONNX lacks it. Near 0, where 1 + x would round x away, the series is exact to float32."""
    return where(abs(x) < 0.01, x * (1 - x * (0.5 - x / 3)), log(1 + x))


class Wire:
    """A Python float beside it becomes float32, and an int becomes int64."""

    __array_ufunc__ = None  # so that `array * wire` comes here

    def __init__(self, builder: Builder, name: str) -> None:
        self.builder = builder
        self.name = name
        self.axes: Axes | None = None

    __add__, __radd__ = _operator("Add"), _operator("Add", swap=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swap=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swap=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swap=True)
    __gt__, __lt__ = _operator("Greater"), _operator("Less")

    def cast(self, kind: int) -> Wire:
        return self.builder("Cast", self, to=kind)

    def knows(self, axis: int) -> bool:
        return self.axes is not None and isinstance(self.axes[axis], int)

    def sizes(self, start: int = 0, stop: int | None = None) -> Wire:
        """A constant if they are known, since OpenCV 4 reads few sizes that are computed."""
        known = self.axes[start:stop] if self.axes else [None]
        if all(isinstance(size, int) for size in known):
            return self.builder.constant(np.array(known, np.int64))
        whole = self.builder("Shape", self)
        return whole.cut(0, start, END if stop is None else stop) if start or stop else whole

    def reshape(self, *parts: Wire | int) -> Wire:
        """0 keeps an axis's size, and -1 takes what is left."""
        if all(isinstance(part, int) for part in parts):
            return self.builder("Reshape", self, np.array(parts, np.int64))
        return self.builder("Reshape", self, self.builder.join(*parts))

    def cut(self, axis: int, start: int, stop: int = END) -> Wire:
        return self.builder("Slice", self, [start], [stop], [axis])


class Builder:
    def __init__(self, reserved: Sequence[str], dynamic_size: bool) -> None:
        self.dynamic_size = dynamic_size
        self.scope = ""
        self.nodes: list[Any] = []
        self.constants: dict[str, Array] = {}
        """Weights stay views of the net's, if they are float32."""
        self._taken = set(reserved)
        self._repeats = Counter[str]()

    def fresh_name(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._taken.add(name)
        return name

    def constant(self, value: object, role: str = "constant") -> Wire:
        """Its name is the layer's and the role, such as "conv1.weight"."""
        array = value.to_numpy() if isinstance(value, Tensor) else np.asarray(value)
        kind = np.float32 if array.dtype.kind == "f" else np.int64
        name = self.fresh_name(f"{self.scope}.{role}")
        self.constants[name] = np.asarray(array, kind, order="C")
        return Wire(self, name)

    def parameters(self, weight: object, bias: object = None) -> list[Wire]:
        wires = [self.constant(weight, "weight")]
        return wires if bias is None else [*wires, self.constant(bias, "bias")]

    def _name_of(self, operand: object) -> str:
        if operand is None:
            return ""
        return (operand if isinstance(operand, Wire) else self.constant(operand)).name

    def several(self, kind: str, count: int, *inputs: object, **attributes: Any) -> list[Wire]:
        names = list(map(self._name_of, inputs))
        outputs = [self.fresh_name(f"{self.scope}/{kind}") for _ in range(count)]
        self.nodes.append(helper.make_node(kind, names, outputs, outputs[0], **attributes))
        return [Wire(self, name) for name in outputs]

    def __call__(self, kind: str, *inputs: object, **attributes: Any) -> Wire:
        if kind in FOLDED or kind == "Concat":
            arrays = [self._known_sizes(each) for each in inputs]
            known = [array for array in arrays if array is not None]
            if len(known) == len(inputs):
                is_join = kind == "Concat"
                folded = np.concatenate(known, **attributes) if is_join else FOLDED[kind](*known)
                return self.constant(folded)
        return self.several(kind, 1, *inputs, **attributes)[0]

    def _known_sizes(self, operand: object) -> Array | None:
        is_wire = isinstance(operand, Wire)
        array = np.asarray(self.constants.get(self._name_of(operand)) if is_wire else operand)
        return array if array.dtype.kind == "i" and (array >= -1).all() else None

    def scan(
        self, step: Callable[[Wires, Wires], Wires], states: Wires, sequences: Wires
    ) -> list[Wire]:
        """The last states, and then the first one's history. `step` gives the next states."""
        outer = self.nodes
        self.nodes = []
        given = [Wire(self, self.fresh_name(f"{self.scope}/step")) for _ in (*states, *sequences)]
        made = step(given[: len(states)], given[len(states) :])
        results = [self("Identity", wire) for wire in (*made, made[0])]
        inputs, outputs = (
            [helper.make_tensor_value_info(wire.name, FLOAT, [None, None]) for wire in wires]
            for wires in (given, results)
        )
        body = helper.make_graph(self.nodes, self.scope, inputs, outputs)
        self.nodes = outer
        settings = {"body": body, "num_scan_inputs": len(sequences)}
        return self.several("Scan", len(results), *states, *sequences, **settings)

    def join(self, *parts: Wire | int) -> Wire:
        """A vector of sizes, from vectors and single numbers."""
        return self("Concat", *([p] if isinstance(p, int) else p for p in parts), axis=0)

    def counting(self, count: Wire) -> Wire:
        if count.name in self.constants:
            return self.constant(np.arange(self.constants[count.name].item()))
        return self("Range", 0, self("Gather", count, 0), 1)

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
