"""The built-in names that translated code sees."""

from __future__ import annotations

import builtins
import functools
import importlib.util
import itertools
import sys
from collections.abc import Iterable
from decimal import ROUND_HALF_UP, Context, Decimal
from math import isfinite
from pathlib import Path
from typing import Any

from pycaffe_lite.legacy.python2 import meaning, modules, operations, streams, syntax

DIGITS_OF_A_DOUBLE = 800


def _range(*bounds: int) -> list[int]:
    return list(range(*bounds))


def _xrange(*bounds: float) -> range:
    return range(*map(int, bounds))


def _map(function: Any, *sequences: Iterable[Any]) -> list[Any]:
    rows = itertools.zip_longest(*sequences)
    if function is None:
        return list(rows if len(sequences) > 1 else sequences[0])
    return list(itertools.starmap(function, rows))


def _filter(function: Any, items: Iterable[Any]) -> Any:
    kept = list(filter(function, items))
    if isinstance(items, str):
        return "".join(kept)
    return tuple(kept) if isinstance(items, tuple) else kept


def _zip(*sequences: Iterable[Any]) -> list[tuple[Any, ...]]:
    return list(zip(*sequences, strict=False))


def _round(number: float, ndigits: int = 0) -> float:
    """A float, and a half goes away from zero."""
    number = float(number)
    if not isfinite(number):
        return number
    unit = Decimal(1).scaleb(-ndigits)
    return float(Decimal(number).quantize(unit, ROUND_HALF_UP, Context(DIGITS_OF_A_DOUBLE)))


def _sorted(items: Iterable[Any], cmp: Any = None, key: Any = None, reverse: bool = False) -> Any:
    result = list(items)
    operations.sort(result, cmp, key, reverse)
    return result


def _scopes(globals: Any, locals: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those given, or else those of the user's code that called."""
    if globals is not None:
        return globals, globals if locals is None else locals
    caller = sys._getframe(2)
    return caller.f_globals, caller.f_locals


def _execfile(path: str, globals: Any = None, locals: Any = None) -> None:
    source = importlib.util.decode_source(Path(path).read_bytes())
    tree = syntax.parse(source, path)
    scopes = _scopes(globals, locals)
    scopes[0]["__builtins__"] = NAMES
    exec(syntax.compiled(meaning.rewritten(tree), path) if tree else source, *scopes)


def _input(prompt: str = "") -> Any:
    return eval(input(prompt), *_scopes(None, None))


NAMES: dict[str, Any] = vars(builtins) | {
    meaning.MODULE: operations,
    "__import__": modules.import_module,
    "StandardError": Exception,
    "apply": lambda function, arguments=(), keywords=None: function(*arguments, **keywords or {}),
    "basestring": str,
    "buffer": memoryview,
    "cmp": lambda a, b: int(a > b) - int(a < b),
    "execfile": _execfile,
    "file": streams.open_file,
    "filter": _filter,
    "input": _input,
    "intern": sys.intern,
    "long": int,
    "map": _map,
    "open": streams.open_file,
    "range": _range,
    "raw_input": input,
    "reduce": functools.reduce,
    "reload": modules.reload,
    "round": _round,
    "sorted": _sorted,
    "xrange": _xrange,
    "zip": _zip,
}
