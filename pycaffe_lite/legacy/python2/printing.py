"""Python 2's text for a value: a float's `str` has twelve digits, and `print` defers its space."""

from __future__ import annotations

import contextlib
import re
import string
import sys
from typing import Any

import numpy as np

from pycaffe_lite.legacy.python2 import order, streams, strings

CONTAINERS = list, tuple, dict, set, frozenset, order.Set
WITHOUT_PRECISION_OR_TYPE = re.compile(r"(.?[<>=^])?[-+ ]?\d*,?")


def str_of(value: Any = "", *codec: str, **options: str) -> Any:
    if codec or options:
        return strings.decode(value, *codec, **options)
    if type(value) in (float, complex):
        return format(value, ".12")
    if type(value) in CONTAINERS:
        return repr_of(value)
    if isinstance(value, (bytes, bytearray, memoryview)):
        return strings.received(bytes(value))
    return str(value)


def repr_of(value: Any, within: tuple[int, ...] = ()) -> str:
    kind = type(value)
    if isinstance(value, (bytes, str)):
        is_unicode = isinstance(value, str) and value != strings.as_string(value)
        return "u" + ascii(str(value)) if is_unicode else repr(bytes(strings.as_bytes(value)))[1:]
    if kind is int and not -sys.maxsize - 1 <= value <= sys.maxsize:
        return f"{value}L"
    if kind not in CONTAINERS:
        return repr(value)
    if id(value) in within:
        return "{...}" if kind is dict else "[...]"
    within += (id(value),)
    if kind is dict:
        pairs = (f"{repr_of(k, within)}: {repr_of(v, within)}" for k, v in order.items_of(value))
        return "{" + ", ".join(pairs) + "}"
    items = ", ".join(repr_of(item, within) for item in order.iterated(value))
    if kind is tuple:
        return f"({items},)" if len(value) == 1 else f"({items})"
    return f"[{items}]" if kind is list else f"{kind.__name__.lower()}([{items}])"


def format_of(value: Any, spec: str = "") -> str:
    if isinstance(value, np.floating):
        value = float(value)
    if type(value) is float and WITHOUT_PRECISION_OR_TYPE.fullmatch(spec):
        return format(value, spec + ".12")
    if value is None or type(value) in CONTAINERS:
        value = str_of(value)
    return format(value, spec)


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return format_of(value, format_spec)

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        return CONVERSIONS[conversion](value) if conversion else value


format_fields = _Formatter().format
PERCENT_FIELD = re.compile(
    r"%(?:\((?P<key>[^)]*)\))?(?P<flags>[-+ #\d.*]*)[hlL]?(?P<type>.?)", re.S
)
CONVERSIONS: dict[str, Any] = {
    "s": str_of,
    "r": repr_of,
    "c": lambda value: value if isinstance(value, str) else strings.character(value),
}


def percent(template: str, values: Any) -> str:
    """`template % values`."""
    remaining = list(values) if isinstance(values, tuple) else [values]

    def filled(field: re.Match[str]) -> str:
        if field["type"] == "%":
            return "%"
        count = field["flags"].count("*") + 1
        taken = remaining[:count] if field["key"] is None else [values[field["key"]]]
        del remaining[:count]
        if field["type"] in CONVERSIONS and taken:
            return f"%{field['flags']}s" % (*taken[:-1], CONVERSIONS[field["type"]](taken[-1]))
        if field["type"] in ("x", "X", "o") and taken:
            taken[-1] = int(taken[-1])
        return f"%{field['flags']}{field['type']}" % tuple(taken)

    result = PERCENT_FIELD.sub(filled, template)
    if remaining and not isinstance(values, (dict, list)):
        raise TypeError("not all arguments converted during string formatting")
    return result


def print_function(
    *values: Any, sep: Any = None, end: Any = None, file: Any = None, flush: bool = False
) -> None:
    text = (" " if sep is None else sep).join(map(str_of, values))
    file = sys.stdout if file is None else file
    streams.write(file, text + ("\n" if end is None else end))
    if flush:
        file.flush()


def print_statement(*values: Any, end: str = "\n", file: Any = None) -> None:
    """`end` is a space if the statement ends with a comma."""
    file = sys.stdout if file is None else file
    for value in values:
        text = str_of(value)
        if getattr(file, "softspace", False):
            streams.write(file, " ")
        streams.write(file, text)
        ends_a_field = isinstance(value, str) and text.endswith(tuple("\t\n\v\f\r"))
        with contextlib.suppress(AttributeError):
            file.softspace = not ends_a_field
    if end == "\n":
        streams.write(file, end)


def end_the_last_line() -> None:
    if getattr(sys.stdout, "softspace", False) and not getattr(sys.stdout, "closed", False):
        print_statement()
