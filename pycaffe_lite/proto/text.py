"""Parses prototxt. The grammar is in pyx/prototxt.pyx.

protobuf's own parser stops at the first unknown field and cannot hand one over. This one notes
them all, on the layer they belong to, so that a net can list them or give them to a user's layer.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from pycaffe_lite.errors import InvalidInputError, Lines, suggestion
from pycaffe_lite.proto import _prototxt, hints
from pycaffe_lite.proto.caffe_pb2 import UnknownField
from pycaffe_lite.proto.fields import field_table

OnUnknown = Callable[[list[str]], None]
MAX_LISTED = 50
# Each of these costs far more memory than the few bytes that it takes to write one.
MAX_COUNTS = {
    "layers": 100_000,
    "blocks": 1_000_000,
    "unknown fields": 25_000,
    "values in unknown fields": 250_000,
}


def listing(complaints: list[str], *advice: str) -> Lines:
    more = [f"and {len(complaints) - MAX_LISTED} more"] if len(complaints) > MAX_LISTED else []
    lines = complaints[:MAX_LISTED] + more
    if len(lines) > 1:
        lines = [f"{len(complaints)} problems:", *(f"  {line}" for line in lines)]
    return Lines.of([*lines, *advice])


def refuse(complaints: list[str]) -> None:
    raise InvalidInputError(listing(complaints))


def parse(text: bytes, message: Message, on_unknown: OnUnknown = refuse) -> None:
    """`on_unknown` hears of the unknown fields that no `layer` holds."""
    unknown = _UnknownFields()
    message.MergeFromString(_prototxt.encode(text, message.DESCRIPTOR, MAX_COUNTS, unknown.note))
    if unknown.complaints:
        on_unknown(unknown.complaints)


class _UnknownFields:
    def __init__(self) -> None:
        self.count = 0
        self.complaints: list[str] = []

    def note(
        self,
        owner: Any,
        name: str,
        place: str,
        values: list[Any],
        is_list: bool,
        within: list[str] | None,
    ) -> UnknownField | None:
        """`within` has the blocks of its layer that hold the field. Outside a layer it is None."""
        import json

        self.count += 1
        is_hint = hints.is_hint(owner.name, name)
        complaint = f"{place}: {owner.name} has no field {name!r}"
        if self.count <= MAX_LISTED:
            complaint += suggestion(name, field_table(owner))
        if within is None:
            if not is_hint:
                self.complaints.append(complaint)
            elif values != [False]:
                hints.warn_if_altering(owner.name, name)
            return None
        note = UnknownField(name=name, complaint=complaint, within=within, is_harmless=is_hint)
        is_block = not within and name.endswith("_param") and list(map(type, values)) == [dict]
        if is_block:
            note.block = name
        note.json = json.dumps(values if is_list and not is_block else values[0])
        return note
