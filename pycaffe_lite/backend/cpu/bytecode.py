"""Compiles a formula for the block evaluator of pyx/simd/sweep.h."""

from __future__ import annotations

import functools
from collections import Counter
from typing import NamedTuple

import numpy as np

from pycaffe_lite.backend.formula import Formula, Node
from pycaffe_lite.backend.memory import Array

# fmt: off
OPCODES = [
    "copy", "neg", "abs", "sqrt", "exp", "log", "log1p", "tanh", "floor",
    "add", "sub", "mul", "div", "pow", "max", "min", "lt", "le", "eq", "ne", "where", "muladd",
]
# fmt: on


class Bytecode(NamedTuple):
    code: Array
    literals: list[float]  # these follow the scalar inputs among the constants
    registers: int
    instructions: int


def _live_steps(formula: Formula) -> dict[int, Node]:
    """The nodes that a result depends on, with each product that is only added fused in."""
    uses = Counter(formula.results)
    for index in reversed(range(len(formula.nodes))):
        if uses[index]:
            uses.update(formula.nodes[index].sources)
    steps = {i: node for i, node in enumerate(formula.nodes) if uses[i] and node.sources}
    for index, node in list(steps.items()):
        for product, addend in [node.sources, node.sources[::-1]] if node.op == "add" else []:
            if formula.nodes[product].op == "mul" and uses[product] == 1:
                steps[index] = Node("muladd", (*steps.pop(product).sources, addend))
                break
    return steps


@functools.lru_cache(maxsize=1024)
def compile_formula(formula: Formula, is_tensor: tuple[bool, ...]) -> Bytecode:
    steps, results = _live_steps(formula), list(formula.results)
    if len(results) > 1:  # storing one output must not change what another is copied from
        for position, result in enumerate(results):
            if result < formula.arity:
                results[position] = len(formula.nodes) + position
                steps[results[position]] = Node("copy", (result,))

    literals = [i for i, node in enumerate(formula.nodes) if node.op == "literal"]
    fixed = sorted(range(formula.arity), key=lambda i: not is_tensor[i]) + literals
    register = {index: number for number, index in enumerate(fixed)}
    last_use = {source: index for index, node in steps.items() for source in node.sources}
    code: list[int] = []
    free: list[int] = []
    count = len(fixed)
    for index, node in steps.items():
        sources = [register[source] for source in node.sources]
        for source in set(node.sources):
            if source in steps and last_use[source] == index and source not in results:
                free.append(register[source])
        if not free:
            free.append(count)
            count += 1
        register[index] = free.pop()
        code += [OPCODES.index(node.op), register[index], *(sources * 3)[:3]]
    code += [register[result] for result in results]
    values = [formula.nodes[index].value for index in literals]
    return Bytecode(np.array(code, np.int32), values, count, len(steps))
