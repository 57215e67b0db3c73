"""Python 2's `str`, which holds bytes.

It is a `str` with one character for each byte, so lengths and slices are right. A byte above 127
is the surrogate that Python uses for it in file names, which sets it apart from `unicode` text.
"""

from __future__ import annotations

import codecs
from typing import Any

ESCAPED = "surrogateescape"
BYTEWISE = "ascii", ESCAPED
CODECS_OF_BYTES = {"base64", "bz2", "hex", "quopri", "uu", "zlib"}


def as_bytes(value: Any) -> Any:
    return value.encode("utf-8", ESCAPED) if isinstance(value, str) else value


def as_string(value: Any) -> Any:
    """For what Python 2 gave as `str`, and Python 3 gives as bytes or as decoded text."""
    return as_bytes(value).decode(*BYTEWISE) if isinstance(value, (bytes, str)) else value


def as_text(value: Any) -> Any:
    """For a library that takes only real text."""
    if isinstance(value, str) and not value.isascii():
        return as_bytes(value).decode("utf-8", ESCAPED)
    return value


def received(value: Any) -> Any:
    """What a library gives, with strings for its bytes."""
    if isinstance(value, bytes):
        return value.decode(*BYTEWISE)
    kind = type(value)
    if kind is tuple and bytes in map(type, value):
        return tuple(map(received, value))
    if kind is list and value and type(value[0]) is bytes:
        return list(map(received, value))
    return value


def splitlines(text: str, keepends: bool = False) -> list[str]:
    """A form feed, for one, ended no line of a string."""
    if text != as_string(text):
        return text.splitlines(keepends)
    return list(map(received, as_bytes(text).splitlines(keepends)))


def translate(text: str, table: Any, deletechars: str = "") -> Any:
    if isinstance(table, dict):
        return text.translate(table)
    return received(as_bytes(text).translate(as_bytes(table), as_bytes(deletechars)))


def character(code: int) -> str:
    return bytes([code]).decode(*BYTEWISE)


def code_of(character: Any) -> int:
    code = ord(character)
    return code - 0xDC00 if 0xDC80 <= code <= 0xDCFF else code


def encode(text: str, encoding: str = "ascii", errors: str = ESCAPED) -> Any:
    if encoding.replace("-", "_") == "string_escape":
        return received(codecs.escape_encode(as_bytes(text))[0])
    if codecs.lookup(encoding).name in CODECS_OF_BYTES:
        return received(codecs.encode(as_bytes(text), encoding))
    return received(as_text(text).encode(encoding, errors))


def decode(string: Any, encoding: str = "ascii", errors: str = "strict") -> Any:
    if encoding.replace("-", "_") == "string_escape":
        return received(codecs.escape_decode(as_bytes(string))[0])
    return received(codecs.decode(as_bytes(string), encoding, errors))
