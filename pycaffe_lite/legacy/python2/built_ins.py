"""The built-in names that translated code sees."""

from __future__ import annotations

import ast
import builtins
import dis
import functools
import inspect
import io
import itertools
import sys
from collections.abc import Iterable
from decimal import ROUND_HALF_UP, Context, Decimal
from math import isfinite
from types import CodeType
from typing import Any

import numpy as np

from pycaffe_lite.legacy.python2 import (
    meaning,
    methods,
    modules,
    operations,
    order,
    printing,
    streams,
    strings,
    syntax,
)
from pycaffe_lite.legacy.python2.arrays import whole
from pycaffe_lite.legacy.python2.calls import adapted, as_value
from pycaffe_lite.legacy.python2.operators import function_for
from pycaffe_lite.legacy.python2.order import iterated
from pycaffe_lite.legacy.python2.strings import as_bytes, as_string, as_text

DIGITS_OF_A_DOUBLE = 800
WIDER_TYPES: dict[Any, Any] = {int: (int, np.int64), order.Set: set, streams.open_file: io.IOBase}


def _range(*bounds: int) -> list[int]:
    return list(range(*whole(bounds)))


def _xrange(*bounds: float) -> range:
    return range(*map(int, bounds))


def _map(function: Any, *sequences: Iterable[Any]) -> list[Any]:
    rows = itertools.zip_longest(*map(iterated, sequences))
    if function is None:
        return list(rows if len(sequences) > 1 else (row[0] for row in rows))
    return list(itertools.starmap(as_value(function), rows))


def _filter(function: Any, items: Iterable[Any]) -> Any:
    kept = list(filter(function and as_value(function), iterated(items)))
    if isinstance(items, str):
        return "".join(kept)
    return tuple(kept) if isinstance(items, tuple) else kept


def _zip(*sequences: Iterable[Any]) -> list[tuple[Any, ...]]:
    return list(zip(*map(iterated, sequences), strict=False))


def _round(number: float, ndigits: int = 0) -> float:
    """A float, and a half goes away from zero."""
    number = float(number)
    if not isfinite(number):
        return number
    unit = Decimal(1).scaleb(-ndigits)
    return float(Decimal(number).quantize(unit, ROUND_HALF_UP, Context(DIGITS_OF_A_DOUBLE)))


def _sorted(items: Iterable[Any], cmp: Any = None, key: Any = None, reverse: bool = False) -> Any:
    result = list(iterated(items))
    methods.sort(result, cmp, key, reverse)
    return result


def _sum(items: Iterable[Any], start: Any = 0) -> Any:
    return functools.reduce(function_for("add"), iterated(items), start)


def _reduce(function: Any, items: Iterable[Any], *start: Any) -> Any:
    return functools.reduce(as_value(function), iterated(items), *start)


def _cmp(a: Any, b: Any) -> int:
    return 0 if function_for("eq")(a, b) else -1 if function_for("lt")(a, b) else 1


def _isinstance(value: Any, kinds: Any) -> bool:
    if isinstance(kinds, tuple):
        return any(_isinstance(value, kind) for kind in kinds)
    return isinstance(value, WIDER_TYPES.get(kinds, kinds))


def _pow(a: Any, b: Any, *modulus: int) -> Any:
    return pow(a, b, *modulus) if modulus else function_for("pow")(a, b)


@functools.lru_cache(maxsize=256)
def _translated(source: str, path: str, encoding: str, futures: frozenset[str], mode: str) -> Any:
    tree = syntax.parse(source, path, encoding)
    if not tree:
        return compile(source, path, mode, dont_inherit=True)
    body = meaning.rewritten(tree, futures).body
    if mode == "exec":
        return syntax.compiled(tree, path)
    if len(body) != 1 or not isinstance(body[0], ast.Expr):
        raise SyntaxError(f"eval takes one expression, not {source!r}")
    return syntax.compiled(ast.Expression(body[0].value), path)


def _run(
    source: Any,
    globals: Any,
    locals: Any,
    mode: str,
    path: str = "<string>",
    encoding: str = "utf-8",
) -> Any:
    """In the scopes given, or else in those of the user's code that called."""
    caller = sys._getframe(2)
    code = source
    if isinstance(source, str):
        inherited = ("division", "print_function") if path == "<string>" else ()
        futures = frozenset(name for name in inherited if name in caller.f_globals)
        code = _translated(as_text(source), path, encoding, futures, mode)
    if globals is None:
        globals = caller.f_globals
        locals = caller.f_locals if locals is None else locals
        if caller.f_code.co_flags & inspect.CO_OPTIMIZED:
            _refuse_to_set_variables(code, caller.f_code)
    if globals.setdefault("__builtins__", NAMES) is not NAMES:
        globals[meaning.MODULE] = operations.NAMESPACE
    return eval(code, globals, locals)


def _refuse_to_set_variables(code: CodeType, function: CodeType) -> None:
    stored = {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_NAME"}
    steps = dis.get_instructions(function)
    used = {each.argval for each in steps if each.opname == "LOAD_GLOBAL"}
    if names := stored & {*used, *function.co_varnames, *function.co_cellvars}:
        raise NameError(f"--python2 cannot let exec set a function's variable: {min(names)}")


def _eval(source: Any, globals: Any = None, locals: Any = None) -> Any:
    return _run(source.strip() if isinstance(source, str) else source, globals, locals, "eval")


def _exec(source: Any, globals: Any = None, locals: Any = None) -> None:
    _run(as_string(source.read()) if hasattr(source, "read") else source, globals, locals, "exec")


def _execfile(path: str, globals: Any = None, locals: Any = None) -> None:
    source, encoding = syntax.read(path)
    _run(source, globals, locals, "exec", path, encoding)


def _compile(source: str, path: str, mode: str) -> Any:
    return _translated(as_text(source), path, "utf-8", frozenset(), mode)


def _input(prompt: str = "") -> Any:
    return _run(input(prompt).strip(), None, None, "eval")


NAMES: dict[str, Any] = vars(builtins) | {
    meaning.MODULE: operations.NAMESPACE,
    "__import__": modules.import_module,
    "StandardError": Exception,
    "apply": lambda function, arguments=(), keywords=None: adapted(function)(
        *arguments, **keywords or {}
    ),
    "basestring": str,
    "buffer": lambda content: as_string(bytes(memoryview(as_bytes(content)))),
    "bytes": str,
    "chr": strings.character,
    "cmp": _cmp,
    "compile": _compile,
    "divmod": lambda a, b: (function_for("floordiv")(a, b), function_for("mod")(a, b)),
    "eval": _eval,
    "exec": _exec,
    "execfile": _execfile,
    "file": streams.open_file,
    "filter": _filter,
    "format": printing.format_of,
    "hash": order.hash_of,
    "input": _input,
    "intern": sys.intern,
    "isinstance": _isinstance,
    "long": int,
    "map": _map,
    "oct": lambda number: oct(number).replace("0o", "0") if number else "0",
    "open": streams.open_file,
    "ord": strings.code_of,
    "pow": _pow,
    "print": printing.print_function,
    "range": _range,
    "raw_input": lambda prompt="": as_string(input(as_text(prompt))),
    "reduce": _reduce,
    "reload": modules.reload,
    "repr": printing.repr_of,
    "round": _round,
    "set": order.Set,
    "sorted": _sorted,
    "sum": _sum,
    "unichr": chr,
    "unicode": str,
    "xrange": _xrange,
    "zip": _zip,
}
