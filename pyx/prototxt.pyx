"""Translates a prototxt into protobuf's binary encoding, which protobuf's C parser then takes."""

cimport cython
from cpython.bytearray cimport PyByteArray_AsString, PyByteArray_Resize
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memchr, memcpy

import re

from pycaffe_lite import names
from pycaffe_lite.errors import InvalidInputError
from pycaffe_lite.proto import hints
from pycaffe_lite.proto.fields import field_table, further

include "prototxt_tokens.pxi"

cdef enum:
    MAX_DEPTH = 64

cdef enum:  # wire types
    VARINT = 0
    FIXED64 = 1
    DELIMITED = 2
    FIXED32 = 5

cdef enum:  # the types that the schema uses, by their numbers in a FieldDescriptor
    TYPE_DOUBLE = 1
    TYPE_FLOAT = 2
    TYPE_INT64 = 3
    TYPE_INT32 = 5
    TYPE_BOOL = 8
    TYPE_STRING = 9
    TYPE_MESSAGE = 11
    TYPE_BYTES = 12
    TYPE_UINT32 = 13
    TYPE_ENUM = 14

cdef dict RANGES = {
    TYPE_INT32: range(-2**31, 2**31),
    TYPE_UINT32: range(2**32),
    TYPE_INT64: range(-2**63, 2**63),
}
# By the message, or by the old syntax's type: forks' names for what has another here.
cdef dict SYNONYMS = {
    "ConvolutionParameter": {"hole": "dilation"},
    "CONVOLUTION3D": {"convolution_param": "convolution3d_param"},
    "POOLING3D": {"pooling_param": "pooling3d_param"},
    "VIDEO_DATA": {"image_data_param": "video_data_param"},
}
cdef tuple PATH_FIELDS = (
    "source", "mean_file", "meanfile", "file_name", "root_folder", "snapshot_prefix", "weights"
)


# The binary encoding

cdef int append(bytearray out, const void* data, Py_ssize_t size) except -1:
    cdef Py_ssize_t used = len(out)
    PyByteArray_Resize(out, used + size)
    memcpy(PyByteArray_AsString(out) + used, data, size)
    return 0


cdef int write_varint(bytearray out, uint64_t value) except -1:
    cdef unsigned char encoded[10]
    cdef int last = 0
    while value >= 0x80:
        encoded[last] = value & 0x7F | 0x80
        value >>= 7
        last += 1
    encoded[last] = value
    return append(out, encoded, last + 1)


cdef int write_integer(bytearray out, int number, int64_t value) except -1:
    write_varint(out, number << 3 | VARINT)
    return write_varint(out, value)


cdef int write_float(bytearray out, int number, double value, bint is_double) except -1:
    cdef float single = value
    write_varint(out, number << 3 | (FIXED64 if is_double else FIXED32))
    return append(out, &value, 8) if is_double else append(out, &single, 4)


cdef int write_delimited(bytearray out, int number, bytearray payload) except -1:
    write_varint(out, number << 3 | DELIMITED)
    write_varint(out, len(payload))
    return append(out, PyByteArray_AsString(payload), len(payload))


# The schema, copied from its descriptors as it is met

cdef dict schemas = {}


cdef Schema schema_of(descriptor):
    if descriptor not in schemas:
        schemas[descriptor] = Schema(descriptor)
    return schemas[descriptor]


@cython.final
cdef class Schema:
    cdef object descriptor
    cdef dict fields, synonyms
    cdef bint is_layer, is_old_layer

    def __init__(self, descriptor):
        self.descriptor = descriptor
        self.fields = {}
        self.synonyms = SYNONYMS.get(descriptor.name)
        self.is_layer = descriptor.name == "LayerParameter"
        self.is_old_layer = descriptor.name == "V1LayerParameter"

    cdef Field field(self, str name):
        """None if there is no such field."""
        found = self.fields.get(name)
        if found is None and name in field_table(self.descriptor):
            found = self.fields[name] = Field(*field_table(self.descriptor)[name])
        return found


@cython.final
cdef class Field:
    cdef object descriptor
    cdef str name
    cdef int number, type
    cdef bint is_repeated, is_path
    cdef Schema schema  # of a message
    cdef dict options  # of an enum

    def __init__(self, descriptor, is_repeated):
        self.descriptor = descriptor
        self.name = descriptor.name
        self.number = descriptor.number
        self.type = descriptor.type
        self.is_repeated = is_repeated
        self.is_path = self.name in PATH_FIELDS or self.name.endswith("net")
        if self.type == TYPE_MESSAGE:
            self.schema = schema_of(descriptor.message_type)
        if self.type == TYPE_ENUM:
            self.options = {each.name: each.number for each in descriptor.enum_type.values}


@cython.final
cdef class Block:
    """A message while it is read."""

    cdef Schema schema
    cdef bytearray encoded
    cdef set given  # the names of its fields that hold only one value, and have it
    cdef dict synonyms

    def __init__(self, Schema schema):
        self.schema = schema
        self.encoded = bytearray()
        self.given = set()
        self.synonyms = schema.synonyms


# The grammar

@cython.final
cdef class Parser:
    cdef Tokens tokens
    cdef dict room, limits
    cdef object note_unknown
    cdef Block layer  # None outside one. Of an old layer, its `newer`
    cdef list open_blocks  # inside the layer

    def __init__(self, bytes text, dict limits, note_unknown):
        self.tokens = Tokens(text)
        self.limits = limits
        self.room = dict(limits)
        self.note_unknown = note_unknown
        self.open_blocks = []

    cdef int count(self, str what) except -1:
        self.room[what] -= 1
        if self.room[what] < 0:
            raise self.tokens.error(f"a prototxt may hold {self.limits[what]:,} {what}")
        return 0

    cdef int open_block(self) except -1:
        """The mark that will close it; 0 if none opens here."""
        if self.tokens.skip(c'{'):
            return c'}'
        return c'>' if self.tokens.skip(c'<') else 0

    cdef bint has_field(self, int closer, int depth) except -1:
        """If not, the block has been closed."""
        cdef Tokens tokens = self.tokens
        if depth > MAX_DEPTH:
            raise tokens.error(f"blocks are nested more than {MAX_DEPTH:d} deep")
        if tokens.skip(closer):
            return False
        if tokens.kind != NAME:
            or_closer = "" if closer == END else f" or {chr(closer)!r}"
            raise tokens.unexpected(f"a field's name{or_closer}")
        return True

    cdef str take_name(self):
        cdef str name = self.tokens.take()
        if not self.tokens.skip(c':') and self.tokens.kind not in (c'{', c'<', c'['):
            raise self.tokens.unexpected(f"':' or '{{' after {name!r}")
        return name

    cdef int end_field(self) except -1:
        return self.tokens.skip(c',') or self.tokens.skip(c';')

    cdef bint has_first_value(self) except -1:
        """A field has one value, or a [list] of them."""
        return not (self.tokens.skip(c'[') and self.tokens.skip(c']'))

    cdef bint has_next_in_list(self) except -1:
        if self.tokens.skip(c','):
            return True
        if not self.tokens.skip(c']'):
            raise self.tokens.unexpected("',' or ']'")
        return False

    cdef bytearray read_message(self, Schema schema, int closer, int depth):
        cdef Block block = Block(schema)
        if not (schema.is_layer or schema.is_old_layer):
            self.read_fields(block, closer, depth)
            return block.encoded
        outer = self.layer, self.open_blocks
        self.layer = block if schema.is_layer else Block(schema.field("newer").schema)
        self.open_blocks = []
        self.read_fields(block, closer, depth)
        if schema.is_old_layer and self.layer.encoded:
            write_delimited(block.encoded, schema.field("newer").number, self.layer.encoded)
        self.layer, self.open_blocks = outer
        return block.encoded

    cdef int read_fields(self, Block block, int closer, int depth) except -1:
        cdef Py_ssize_t position
        cdef str name
        while self.has_field(closer, depth):
            position = self.tokens.start
            name = self.take_name()
            if block.synonyms is not None:
                name = block.synonyms.get(name, name)
            if block.schema.is_old_layer:
                self.read_old_field(block, name, position, depth)
            else:
                self.read_field(block, name, position, depth)
            self.end_field()
        return 0

    cdef int read_old_field(self, Block block, str name, Py_ssize_t position, int depth) except -1:
        """Forks added types and fields to `layers`. Those go into its `newer`."""
        cdef Field field = block.schema.field(name)
        if name == "type" and self.tokens.kind == NAME and self.tokens.current not in field.options:
            kind = self.tokens.take()
            block.synonyms = SYNONYMS.get(kind)
            field = self.layer.schema.field("type")
            return write_delimited(self.layer.encoded, field.number, bytearray(kind, "ascii"))
        return self.read_field(self.layer if field is None else block, name, position, depth)

    cdef int read_field(self, Block block, str name, Py_ssize_t position, int depth) except -1:
        cdef Field field = block.schema.field(name)
        if field is None:
            return self.read_unknown(block, name, position, depth)
        cdef bint is_list = self.tokens.kind == c'['
        cdef bint has_value = self.has_first_value()
        while has_value:
            if not field.is_repeated:
                if name in block.given:
                    field = block.schema.field(further(name))
                if field is None:
                    raise self.tokens.error_at(position, f"{name!r} is given twice")
                block.given.add(name)
            if field.type == TYPE_MESSAGE:
                write_delimited(block.encoded, field.number, self.child(field, name, depth))
            else:
                self.read_scalar(block.encoded, field)
            has_value = is_list and self.has_next_in_list()
        return 0

    cdef bytearray child(self, Field field, str name, int depth):
        if self.tokens.kind not in (c'{', c'<'):
            raise self.tokens.unexpected(f"'{{' after {name!r}")
        self.count("layers" if field.is_repeated and name in ("layer", "layers") else "blocks")
        self.open_blocks.append(name)
        encoded = self.read_message(field.schema, self.open_block(), depth + 1)
        self.open_blocks.pop()
        return encoded

    cdef int read_scalar(self, bytearray out, Field field) except -1:
        cdef str word = self.tokens.current
        if field.type in (TYPE_STRING, TYPE_BYTES):
            return write_delimited(out, field.number, self.string(field))
        if field.type in (TYPE_FLOAT, TYPE_DOUBLE):
            value = self.required(as_float(word), "a number", field)
            write_float(out, field.number, value, field.type == TYPE_DOUBLE)
        elif field.type == TYPE_BOOL:
            value = self.required(as_boolean(word), "true or false", field)
            write_integer(out, field.number, value)
        elif field.type == TYPE_ENUM:
            write_integer(out, field.number, self.option(field))
        else:
            value = self.required(as_integer(word), "a whole number", field)
            if value not in RANGES[field.type]:
                raise self.tokens.error(f"{excerpt(word)} is out of range for {field.name!r}")
            write_integer(out, field.number, value)
        self.tokens.take()
        return 0

    cdef required(self, value, str wanted, Field field):
        if value is None:
            raise self.tokens.unexpected(f"{wanted} for {field.name!r}")
        return value

    cdef option(self, Field field):
        cdef str word = self.tokens.current
        if word in field.options:
            return field.options[word]
        number = as_integer(word)
        if number in field.options.values():
            return number
        enum = field.descriptor.enum_type.name
        if enum == "Engine" and word in hints.ENGINES:
            return field.options["DEFAULT"]
        if enum == "LayerType" and self.tokens.kind == STRING:
            advice = "is the new style, so write `layer`, not `layers`"
            raise self.tokens.error(f"type {excerpt(word)} {advice}")
        raise self.tokens.unexpected(f"one of {', '.join(field.options)} for {field.name!r}")

    cdef bytearray string(self, Field field):
        cdef Py_ssize_t position = self.tokens.start
        cdef str word = self.tokens.current
        if self.tokens.kind != STRING:
            is_type = field.descriptor.full_name == "caffe.LayerParameter.type"
            is_old_style = is_type and word.isupper()
            hint = " (a bare type belongs to the old `layers`)" if is_old_style else ""
            raise self.tokens.unexpected(f"a quoted string for {field.name!r}{hint}")
        value = self.tokens.take_bytes()
        if field.is_path and has_accidental_escape(word, value):
            complaint = "has a backslash that reads as an escape: write / or \\\\"
            raise self.tokens.error_at(position, f"{excerpt(word)} {complaint}")
        if field.type == TYPE_BYTES or value.isascii():
            return value
        return bytearray(names.from_bytes(value), "utf-8")

    cdef int read_unknown(self, Block block, str name, Py_ssize_t position, int depth) except -1:
        self.count("unknown fields")
        place = self.tokens.place(position)
        is_list = self.tokens.kind == c'['
        values = self.any_values(depth)
        within = None if self.layer is None else self.open_blocks
        note = self.note_unknown(block.schema.descriptor, name, place, values, is_list, within)
        if note is not None:
            number = self.layer.schema.field("unknown_field").number
            write_delimited(self.layer.encoded, number, bytearray(note.SerializeToString()))
        return 0

    cdef list any_values(self, int depth):
        cdef list values = []
        cdef bint is_list = self.tokens.kind == c'['
        cdef bint has_value = self.has_first_value()
        while has_value:
            values.append(self.any_value(depth))
            has_value = is_list and self.has_next_in_list()
        return values

    cdef any_value(self, int depth):
        """A value with no schema."""
        cdef Tokens tokens = self.tokens
        self.count("values in unknown fields")
        if tokens.kind == STRING:
            return names.as_path(names.from_bytes(tokens.take_bytes()))
        if tokens.kind in (c'{', c'<'):
            return self.any_block(self.open_block(), depth + 1)
        value = as_integer(tokens.current)
        if value is None:
            value = as_float(tokens.current)
        if value is None and tokens.kind != NAME:
            raise tokens.unexpected("a value")
        word = tokens.take()
        if value is not None:
            return value
        return BOOLEANS.get(word, word) if len(word) > 1 else word  # t and f may be letters

    cdef dict any_block(self, int closer, int depth):
        """A field that is repeated or bracketed is a list."""
        cdef dict block = {}
        cdef set bracketed = set()
        while self.has_field(closer, depth):
            name = self.take_name()
            if self.tokens.kind == c'[':
                bracketed.add(name)
            block.setdefault(name, []).extend(self.any_values(depth))
            self.end_field()
        return {k: v[0] if len(v) == 1 and k not in bracketed else v for k, v in block.items()}


cdef bint has_accidental_escape(str written, bytearray path) except -1:
    """As in "C:\\new", where the path then holds a line break."""
    return b"\0" in path or ("\\" in written and min(path) < 32)


def encode(bytes text not None, descriptor, dict limits not None, note_unknown):
    """`note_unknown` hears of each unknown field, and may answer with a note for its layer."""
    cdef Parser parser = Parser(text, limits, note_unknown)
    return bytes(parser.read_message(schema_of(descriptor), END, 0))
