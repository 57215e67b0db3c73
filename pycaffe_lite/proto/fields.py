"""Fills messages from Python values, for create_layer, fill and NetSpec."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from pycaffe_lite.errors import CaffeError, InvalidInputError, suggestion


@functools.cache
def field_table(descriptor: Any) -> dict[str, tuple[FieldDescriptor, bool]]:
    """Each field of a message type, and whether it is repeated."""

    def is_repeated(field: Any) -> bool:  # protobuf 7 replaced `label`
        return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == 3)

    return {field.name: (field, is_repeated(field)) for field in descriptor.fields}


def further(name: str) -> str:
    """The field for the later values of one that only some forks repeat."""
    return f"further_{name}"


def all_values(message: Any, name: str) -> list[Any]:
    """Of such a field. If it is absent, that is its default alone."""
    return [getattr(message, name), *getattr(message, further(name))]


def assign(message: Message, name: str, value: object) -> None:
    """A dict fills a message, a list a repeated field, and an enum may be given by name."""
    table, owner = field_table(message.DESCRIPTOR), message.DESCRIPTOR.name
    if name not in table:
        raise InvalidInputError(f"{owner} has no field {name!r}{suggestion(name, table)}")
    field, repeated = table[name]
    value = value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value
    if field.message_type and field.message_type.name == "BlobShape" and _is_shape(value):
        value = {"dim": value}
    if further(name) in table and isinstance(value, (list, tuple)) and value:
        value, *later = value
        assign(message, further(name), later)
    try:
        for item in value if repeated and isinstance(value, (list, tuple, range)) else [value]:
            if field.message_type:
                _fill(getattr(message, name).add() if repeated else getattr(message, name), item)
            elif repeated:
                getattr(message, name).append(item)
            else:
                setattr(message, name, item)
    except CaffeError:
        raise
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"{owner}.{name} cannot be {value!r}: {error}") from None


def _is_shape(value: object) -> bool:
    return isinstance(value, (list, tuple)) and all(isinstance(x, (int, np.integer)) for x in value)


def _fill(message: Message, value: object) -> None:
    message.SetInParent()
    if isinstance(value, Message) and value.DESCRIPTOR.name == message.DESCRIPTOR.name:
        message.MergeFromString(value.SerializePartialToString())  # it may be another caffe_pb2's
    elif isinstance(value, Mapping):
        for name, item in value.items():
            assign(message, name, item)
    elif message.DESCRIPTOR.name == "BlobShape" and _is_shape(value):
        assign(message, "dim", value)
    else:
        raise TypeError(f"expected a dict or a {message.DESCRIPTOR.name}")
