"""Prints the block of a user's own layer as any other block, although the schema lacks it.

A message holds such a block as JSON, in `unknown_field`.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any

from google.protobuf import text_encoding, text_format


def _lines(block: dict[str, Any]) -> Iterator[str]:
    for name, value in block.items():
        if not (name.isascii() and name.isidentifier()):
            raise ValueError(f"{name!r} cannot name a field")
        # In brackets, a list of one reads back as a list.
        is_repeated = isinstance(value, list) and len(value) > 1 and list not in map(type, value)
        for item in value if is_repeated else [value]:
            if isinstance(item, dict):
                yield from (f"{name} {{", *(f"  {line}" for line in _lines(item)), "}")
            else:
                yield f"{name}: {_text(item)}"


def _text(value: Any) -> str:
    if isinstance(value, (int, float)):
        return repr(value).lower()
    if isinstance(value, str):
        return f'"{text_encoding.CEscape(value.encode(), False)}"'
    if isinstance(value, dict):
        return " ".join(["{", *_lines(value), "}"])
    if isinstance(value, list) and list not in map(type, value):
        return "[" + ", ".join(map(_text, value)) + "]"
    raise ValueError(f"a prototxt cannot say {value!r}")


def _format_layer(layer: Any, indent: int, as_one_line: bool) -> str | None:
    """protobuf's `message_formatter`. None leaves a message to its printer."""
    import json

    notes = [note for note in getattr(layer, "unknown_field", ()) if not note.is_harmless]
    if not notes or any(note.complaint or not note.block for note in notes):
        return None
    try:
        own = list(_lines({note.block: json.loads(note.json) for note in notes}))
    except (ValueError, RecursionError):
        return None
    known = copy.deepcopy(layer)
    known.ClearField("unknown_field")
    return to_text(known, indent).lstrip() + "\n".join(" " * indent + line for line in own)


def to_text(message: Any, indent: int = 0) -> str:
    return text_format.MessageToString(
        message, as_utf8=True, indent=indent, message_formatter=_format_layer
    )


def _has_notes(message: Any) -> bool:
    if hasattr(message, "unknown_field"):
        return bool(message.unknown_field)
    if hasattr(message, "layer"):
        return any(map(_has_notes, message.layer))
    nets = message.net_param, message.train_net_param, *message.test_net_param
    return any(map(_has_notes, nets))


def printer(usual: Callable[[Any], str]) -> Callable[[Any], str]:
    """A `__str__`, which is how scripts write a NetSpec. The usual one is compiled, and faster."""
    return lambda message: to_text(message) if _has_notes(message) else usual(message)
