"""Names from files, which may hold any bytes: as Python text, as bytes again, and for display."""

from __future__ import annotations

# A message refuses the lone surrogates that Python puts in place of bytes that are not UTF-8.
# So each such byte is held as one of Unicode's private characters.
_TO_PRIVATE = {0xDC00 + byte: 0x10FE00 + byte for byte in range(0x80, 0x100)}
_TO_SURROGATE = {private: surrogate for surrogate, private in _TO_PRIVATE.items()}


def from_bytes(raw: bytes | memoryview) -> str:
    try:
        return str(raw, "utf-8")
    except UnicodeDecodeError:
        return str(raw, "utf-8", "surrogateescape").translate(_TO_PRIVATE)


def as_path(name: str) -> str:
    """The name by which Python reaches the file that has these bytes."""
    return name.translate(_TO_SURROGATE)


def to_bytes(name: str) -> bytes:
    return as_path(name).encode("utf-8", "surrogateescape")


def printable(text: str, keep: str = "") -> str:
    """With escapes for whatever could start a line or steer a terminal, unless it is in `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else _escaped(c) for c in text)


def _escaped(character: str) -> str:
    if ord(character) in _TO_SURROGATE:
        return f"\\x{ord(character) & 0xFF:02x}"
    return character.encode("unicode_escape").decode()
