"""Prints the block of a user's own layer as any other block, although the schema lacks it.

A message holds such a block as JSON, in `unknown_field`. protobuf's printer asks a message for
`ListFields()`, so a layer answers with a made-up field in that one's place.
"""

from __future__ import annotations

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, text_encoding
from google.protobuf.internal import api_implementation
from google.protobuf.message import Message

Fields = list[tuple[Any, Any]]


@functools.lru_cache(1024)
def _field(name: str, is_block: bool) -> Any:
    """The printer shows the value of a whole number's field with `str`, so that serves all."""
    if not (name.isascii() and name.isidentifier()):
        raise ValueError(f"{name!r} cannot name a field")
    file = descriptor_pb2.FileDescriptorProto(name="own.proto")
    field = file.message_type.add(name="Block").field.add(name=name, number=1)
    field.label = field.LABEL_OPTIONAL
    field.type = field.TYPE_MESSAGE if is_block else field.TYPE_INT64
    if is_block:
        field.type_name = ".Block"
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool.FindMessageTypeByName("Block").fields[0]


class _Block(Message):
    def __init__(self, settings: dict[str, Any]) -> None:
        self.DESCRIPTOR = _field("block", True).message_type
        self._fields = [pair for name, value in settings.items() for pair in _fields(name, value)]

    def ListFields(self) -> Fields:
        return self._fields


def _fields(name: str, value: Any) -> Fields:
    if isinstance(value, dict):
        return [(_field(name, True), _Block(value))]
    if isinstance(value, list) and len(value) > 1 and list not in map(type, value):
        return [pair for item in value for pair in _fields(name, item)]
    return [(_field(name, False), _text(value))]  # in brackets, a list of one reads back as a list


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, (int, float)):
        return repr(value)
    if isinstance(value, str):
        return f'"{text_encoding.CEscape(value.encode(), False)}"'
    if isinstance(value, dict):
        pairs = (f"{_field(name, False).name}: {_text(item)} " for name, item in value.items())
        return "{ " + "".join(pairs) + "}"
    if isinstance(value, list) and list not in map(type, value):
        return "[" + ", ".join(map(_text, value)) + "]"
    raise ValueError(f"a prototxt cannot say {value!r}")


def _blocks(layer: Any) -> Fields | None:
    """None unless every note is a block that was given as a dict, and that text can express."""
    import json

    notes = [note for note in layer.unknown_field if not note.is_harmless]
    if any(note.complaint or not note.block for note in notes):
        return None
    try:
        return _Block({note.block: json.loads(note.json) for note in notes}).ListFields()
    except (ValueError, RecursionError):
        return None


def _has_notes(message: Any) -> bool:
    if hasattr(message, "unknown_field"):
        return bool(message.unknown_field)
    if hasattr(message, "layer"):
        return any(map(_has_notes, message.layer))
    nets = message.net_param, message.train_net_param, *message.test_net_param
    return any(map(_has_notes, nets))


def install(layer_class: Any, net_class: Any, solver_class: Any) -> None:
    if api_implementation.Type() == "python":  # that one also serializes through ListFields
        return
    plain_fields = layer_class.ListFields
    plain_text = layer_class.__str__

    def list_fields(layer: Any) -> Fields:
        fields: Fields = plain_fields(layer)
        if layer.unknown_field and (blocks := _blocks(layer)) is not None:
            return [pair for pair in fields if pair[0].name != "unknown_field"] + blocks
        return fields

    def as_text(message: Any) -> str:
        from google.protobuf import text_format

        return text_format.MessageToString(message) if _has_notes(message) else plain_text(message)

    layer_class.ListFields = list_fields
    for message_class in layer_class, net_class, solver_class:
        message_class.__str__ = message_class.__repr__ = as_text
