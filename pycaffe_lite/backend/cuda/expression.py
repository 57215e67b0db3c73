"""Writes a formula as the C function that formula.cuh calls."""

from __future__ import annotations

import math

from pycaffe_lite.ir.formula import Formula

# fmt: off
TEMPLATES = {
    "neg": "-{0}", "abs": "fabs({0})", "sqrt": "sqrt({0})", "floor": "floor({0})",
    "exp": "exp({0})", "log": "log({0})", "log1p": "log1p({0})", "tanh": "tanh({0})",
    "add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "div": "{0} / {1}",
    "pow": "pow({0}, {1})", "max": "{0} < {1} ? {1} : {0}", "min": "{1} < {0} ? {1} : {0}",
    "lt": "{0} < {1}", "le": "{0} <= {1}", "eq": "{0} == {1}", "ne": "{0} != {1}",
    "sigmoid": "1 / (1 + exp(-{0}))", "softplus": "({0} < 0 ? 0 : {0}) + log1p(exp(-fabs({0})))",
    "where": "{0} != 0 ? {1} : {2}",
}
# fmt: on


def _literal(value: float) -> str:
    if math.isnan(value):
        return "infinity() - infinity()"
    if math.isinf(value):
        return "infinity()" if value > 0 else "-infinity()"
    return f"(T){value!r}"


def c_function(formula: Formula, is_tensor: tuple[bool, ...]) -> str:
    lines = []
    for index, term in enumerate(formula.terms):
        if term.op == "input":
            position = is_tensor[:index].count(is_tensor[index])
            value = f"inputs[{position}]" if is_tensor[index] else f"(T)scalars[{position}]"
        elif term.op == "literal":
            value = _literal(term.value)
        else:
            value = TEMPLATES[term.op].format(*(f"v{source}" for source in term.sources))
        if index not in formula.unused_inputs:
            lines.append(f"const T v{index} = {value};")
    lines += [f"results[{position}] = v{index};" for position, index in enumerate(formula.results)]
    head = "DEVICE void evaluate(const T *inputs, const double *scalars, T *results) {"
    return "\n    ".join([head, *lines]) + "\n}"
