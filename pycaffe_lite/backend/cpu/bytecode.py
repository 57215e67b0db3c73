"""Compiles a formula for the block evaluator of pyx/simd/elementwise.h."""

from __future__ import annotations

import functools
from collections import Counter
from typing import NamedTuple

import numpy as np

from pycaffe_lite.ir.formula import Formula, Term
from pycaffe_lite.ir.memory import Array

# fmt: off
OPCODES = [
    "copy", "neg", "abs", "sqrt", "exp", "log", "log1p", "tanh", "floor", "sigmoid", "softplus",
    "add", "sub", "mul", "div", "pow", "max", "min", "lt", "le", "eq", "ne", "where", "muladd",
]
# fmt: on
# The last two make probabilities, which a logarithm may read; and so does a bare quotient.
MAGNIFYING = {"log", "pow", "exp", "sigmoid"}


class Bytecode(NamedTuple):
    code: Array
    literals: list[float]  # these follow the scalar inputs among the constants
    registers: int
    instructions: int
    results: int
    magnifies: bool
    """Whether it could tell a denormal number from zero, as a logarithm does."""


def _live_terms(formula: Formula) -> dict[int, Term]:
    """The terms that a result depends on, with each product that is only added fused in."""
    uses = Counter(formula.results)
    for index in reversed(range(len(formula.terms))):
        if uses[index]:
            uses.update(formula.terms[index].sources)
    computed = {i: term for i, term in enumerate(formula.terms) if uses[i] and term.sources}
    for index, term in list(computed.items()):
        for product, addend in [term.sources, term.sources[::-1]] if term.op == "add" else []:
            if formula.terms[product].op == "mul" and uses[product] == 1:
                computed[index] = Term("muladd", (*computed.pop(product).sources, addend))
                break
    return computed


@functools.lru_cache(maxsize=1024)
def compile_formula(formula: Formula, is_tensor: tuple[bool, ...]) -> Bytecode:
    computed, results = _live_terms(formula), list(formula.results)
    if len(results) > 1:  # storing one output must not change what another is copied from
        for position, result in enumerate(results):
            if result < formula.arity:
                results[position] = len(formula.terms) + position
                computed[results[position]] = Term("copy", (result,))

    literals = [i for i, term in enumerate(formula.terms) if term.op == "literal"]
    fixed = sorted(range(formula.arity), key=lambda i: not is_tensor[i]) + literals
    register = {index: number for number, index in enumerate(fixed)}
    last_use = {source: index for index, term in computed.items() for source in term.sources}
    code: list[int] = []
    free: list[int] = []
    count = len(fixed)
    for index, term in computed.items():
        sources = [register[source] for source in term.sources]
        for source in set(term.sources):
            if source in computed and last_use[source] == index and source not in results:
                free.append(register[source])
        if not free:
            free.append(count)
            count += 1
        register[index] = free.pop()
        code += [OPCODES.index(term.op), register[index], *(sources * 3)[:3]]
    code += [register[result] for result in results]
    values = [formula.terms[index].value for index in literals]
    names = [term.op for term in computed.values()]
    magnifies = names == ["div"] or not MAGNIFYING.isdisjoint(names)
    return Bytecode(np.array(code, np.int32), values, count, len(computed), len(results), magnifies)
