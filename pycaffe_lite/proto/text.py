"""Parses prototxt.

protobuf's own parser stops at the first unknown field and cannot hand one over. This one notes
them all, on the layer they belong to, so that a net can list them or give them to a user's layer.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message

from pycaffe_lite import names
from pycaffe_lite.errors import InvalidInputError, Lines, suggestion
from pycaffe_lite.proto import hints
from pycaffe_lite.proto.caffe_pb2 import LayerParameter, V1LayerParameter
from pycaffe_lite.proto.fields import field_table, further
from pycaffe_lite.proto.tokens import (
    BOOLEANS,
    END,
    Tokens,
    as_boolean,
    as_float,
    as_integer,
    excerpt,
)

OnUnknown = Callable[[list[str]], None]
MAX_DEPTH = 64
MAX_LISTED = 50
# Each of these costs far more memory than the few bytes that it takes to write one.
MAX_COUNTS = {
    "layers": 100_000,
    "blocks": 1_000_000,
    "unknown fields": 25_000,
    "values in unknown fields": 250_000,
}
# By the message, or by the old syntax's type: forks' names for what has another here.
_SYNONYMS = {
    ("ConvolutionParameter", "hole"): "dilation",
    ("CONVOLUTION3D", "convolution_param"): "convolution3d_param",
    ("POOLING3D", "pooling_param"): "pooling3d_param",
    ("VIDEO_DATA", "image_data_param"): "video_data_param",
}
_CLOSER = {"{": "}", "<": ">"}
_PATH_FIELDS = re.compile(r"source|mean_?file|file_name|root_folder|snapshot_prefix|.*net|weights")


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
    parser = _Parser(text)
    parser.read_fields(message, END, None, 0)
    if parser.complaints:
        on_unknown(parser.complaints)


def _has_accidental_escape(written: str, path: bytes) -> bool:
    """As in "C:\\new", where the path then holds a line break."""
    return b"\0" in path or ("\\" in written and min(path) < 32)


class _Parser:
    def __init__(self, text: bytes) -> None:
        self.tokens = Tokens(text)
        self.complaints: list[str] = []
        self.counts = dict.fromkeys(MAX_COUNTS, 0)
        self.open_blocks: list[str] = []  # inside the layer

    def count(self, what: str) -> None:
        self.counts[what] += 1
        if self.counts[what] > MAX_COUNTS[what]:
            raise self.tokens.error(f"a prototxt may hold {MAX_COUNTS[what]:,} {what}")

    def names(self, closer: str, depth: int) -> Iterator[tuple[str, int]]:
        """Each field's name and position. The caller reads its value."""
        tokens = self.tokens
        if depth > MAX_DEPTH:
            raise tokens.error(f"blocks are nested more than {MAX_DEPTH} deep")
        while tokens.current != closer:
            if not tokens.at_name:
                raise tokens.unexpected("a field's name" + (f" or {closer!r}" if closer else ""))
            position = tokens.start
            name = tokens.take()
            if tokens.current == ":":
                tokens.take()
            elif tokens.current not in ("{", "<", "["):
                raise tokens.unexpected(f"':' or '{{' after {name!r}")
            yield name, position
            if tokens.current in (",", ";"):
                tokens.take()
        tokens.take()

    def values(self) -> Iterator[None]:
        """Stops at each value of a field: the only one, or those of a [list]."""
        if not self.tokens.skip("["):
            yield
        elif not self.tokens.skip("]"):
            yield
            while self.tokens.skip(","):
                yield
            if not self.tokens.skip("]"):
                raise self.tokens.unexpected("',' or ']'")

    def read_fields(
        self, message: Message, closer: str, layer: LayerParameter | None, depth: int
    ) -> None:
        is_old_layer = isinstance(message, V1LayerParameter)
        if isinstance(message, (LayerParameter, V1LayerParameter)):
            layer = message.newer if isinstance(message, V1LayerParameter) else message
            self.open_blocks = []
        for name, position in self.names(closer, depth):
            owner = message
            scope = layer.type if layer and is_old_layer else message.DESCRIPTOR.name
            name = _SYNONYMS.get((scope, name), name)
            if layer and is_old_layer:
                if name == "type" and self.at_forks_type():
                    layer.type = self.tokens.take()
                    continue
                owner = message if name in field_table(message.DESCRIPTOR) else layer
            if name not in field_table(owner.DESCRIPTOR):
                self.read_unknown(owner, name, position, layer, depth)
            else:
                self.read_known(owner, name, position, layer, depth)

    def at_forks_type(self) -> bool:
        types = V1LayerParameter.LayerType.keys()
        return self.tokens.at_name and self.tokens.current not in types

    def read_known(
        self, message: Message, name: str, position: int, layer: LayerParameter | None, depth: int
    ) -> None:
        table = field_table(message.DESCRIPTOR)
        field, repeated = table[name]
        for _ in self.values() if self.tokens.current == "[" else [None]:
            if not repeated and message.HasField(name):
                if further(name) not in table:
                    raise self.tokens.error(f"{name!r} is given twice", position)
                field, repeated = table[further(name)]
            if field.type != Field.TYPE_MESSAGE:
                self.read_scalar(message, field, repeated)
                continue
            if self.tokens.current not in _CLOSER:
                raise self.tokens.unexpected(f"'{{' after {name!r}")
            self.count("layers" if name in ("layer", "layers") and repeated else "blocks")
            child = getattr(message, field.name)
            child = child.add() if repeated else child
            child.SetInParent()
            outer = self.open_blocks
            self.open_blocks = [*outer, name]
            self.read_fields(child, _CLOSER[self.tokens.take()], layer, depth + 1)
            self.open_blocks = outer

    def read_scalar(self, message: Message, field: Field, repeated: bool) -> None:
        position, word = self.tokens.start, self.tokens.current
        value = self.scalar(field)
        try:
            if repeated:
                getattr(message, field.name).append(value)
            else:
                setattr(message, field.name, value)
        except ValueError:
            complaint = f"{excerpt(word)} is out of range for {field.name!r}"
            raise self.tokens.error(complaint, position) from None

    def scalar(self, field: Field) -> object:
        tokens, word = self.tokens, self.tokens.current
        value: object
        if field.type in (Field.TYPE_STRING, Field.TYPE_BYTES):
            return self.string(field)
        if field.type == Field.TYPE_BOOL:
            value, wanted = as_boolean(word), "true or false"
        elif field.type in (Field.TYPE_FLOAT, Field.TYPE_DOUBLE):
            value, wanted = as_float(word), "a number"
        elif field.enum_type is None:
            value, wanted = as_integer(word), "a whole number"
        else:
            options = {option.name: option.number for option in field.enum_type.values}
            number = as_integer(word)
            value = number if number in options.values() else options.get(word)
            if field.enum_type.name == "Engine" and word in hints.ENGINES:
                value = options["DEFAULT"]
            wanted = "one of " + ", ".join(options)
            if value is None and field.enum_type.name == "LayerType" and tokens.at_string:
                raise tokens.error(
                    f"type {excerpt(word)} is the new style, so write `layer`, not `layers`"
                )
        if value is None:
            raise tokens.unexpected(f"{wanted} for {field.name!r}")
        tokens.take()
        return value

    def string(self, field: Field) -> str | bytes:
        tokens, position, word = self.tokens, self.tokens.start, self.tokens.current
        if not tokens.at_string:
            old_style = field.full_name == "caffe.LayerParameter.type" and word.isupper()
            hint = " (a bare type belongs to the old `layers`)" if old_style else ""
            raise tokens.unexpected(f"a quoted string for {field.name!r}{hint}")
        value = tokens.take_bytes()
        if field.type == Field.TYPE_BYTES:
            return value
        if _PATH_FIELDS.fullmatch(field.name) and _has_accidental_escape(word, value):
            complaint = "has a backslash that reads as an escape: write / or \\\\"
            raise tokens.error(f"{excerpt(word)} {complaint}", position)
        return names.from_bytes(value)

    def read_unknown(
        self, message: Message, name: str, position: int, layer: LayerParameter | None, depth: int
    ) -> None:
        self.count("unknown fields")
        is_listed = self.counts["unknown fields"] <= MAX_LISTED
        hint = suggestion(name, field_table(message.DESCRIPTOR)) if is_listed else ""
        complaint = (
            f"{self.tokens.place(position)}: {message.DESCRIPTOR.name} has no field {name!r}"
        )
        is_list = self.tokens.current == "["
        values = [self.any_value(depth) for _ in self.values()]
        is_hint = hints.is_hint(message.DESCRIPTOR.name, name)
        if layer is None:
            if not is_hint:
                self.complaints.append(complaint + hint)
            elif values != [False]:
                hints.warn_if_altering(message.DESCRIPTOR.name, name)
            return
        note = layer.unknown_field.add(complaint=complaint + hint, within=self.open_blocks)
        note.name, note.is_harmless = name, is_hint
        note.json = json.dumps(values if is_list else values[0])
        if message is layer and name.endswith("_param") and list(map(type, values)) == [dict]:
            note.block, note.json = name, json.dumps(values[0])

    def any_value(self, depth: int) -> Any:
        """A value with no schema. In a block, a field that is repeated or bracketed is a list."""
        tokens = self.tokens
        self.count("values in unknown fields")
        if tokens.at_string:
            return names.as_path(names.from_bytes(tokens.take_bytes()))
        if tokens.current in _CLOSER:
            block: dict[str, list[Any]] = {}
            bracketed = set()
            for name, _ in self.names(_CLOSER[tokens.take()], depth + 1):
                if tokens.current == "[":
                    bracketed.add(name)
                block.setdefault(name, []).extend(self.any_value(depth + 1) for _ in self.values())
            return {k: v[0] if len(v) == 1 and k not in bracketed else v for k, v in block.items()}
        word = tokens.current
        readings = as_integer(word), as_float(word), BOOLEANS.get(word) if word[1:] else None
        value = next((reading for reading in readings if reading is not None), word)
        if value is word and not tokens.at_name:
            raise tokens.unexpected("a value")
        tokens.take()
        return value
