"""The words of protobuf's text format, and their values."""

from __future__ import annotations

import re

from pycaffe_lite.errors import InvalidInputError

END = ""

_TOKEN = re.compile(
    r"""\s* (?: \#[^\r\n]* \s* )*
    ( [\w.+-]+ | "[^"\\\r\n]*(?:\\.[^"\\\r\n]*)*" | '[^'\\\r\n]*(?:\\.[^'\\\r\n]*)*' | . | \Z )""",
    re.VERBOSE,
)
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)")
_SIMPLE_ESCAPES = dict(zip(b"abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?", strict=True))
_INTEGER = re.compile(r"-?(?:(0[xX][0-9a-fA-F]{1,32})|(0[0-7]{0,32})|[1-9][0-9]{0,32})")
_FLOAT = re.compile(
    r"([+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?)f?|-?(?:inf|infinity|nan)",
    re.IGNORECASE,
)
BOOLEANS = dict.fromkeys(["true", "True", "t", "1"], True)
BOOLEANS |= dict.fromkeys(["false", "False", "f", "0"], False)


class Tokens:
    """`current` is the next word, string or mark; END after the last."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._matches = _TOKEN.finditer(text)
        self._counted = self._line_start = 0
        self._line = 1
        self.current, self.start = END, 0
        self.take()

    def take(self) -> str:
        taken, match = self.current, next(self._matches, None)
        self.current, self.start = (match[1], match.start(1)) if match else (END, len(self._text))
        return taken

    def skip(self, *marks: str) -> bool:
        if self.current not in marks:
            return False
        self.take()
        return True

    def place(self, position: int) -> str:
        """Positions must be asked for in order, which keeps many complaints linear."""
        if newlines := self._text.count("\n", self._counted, position):
            self._line += newlines
            self._line_start = self._text.rfind("\n", self._counted, position) + 1
        self._counted = position
        return f"line {self._line}, column {position - self._line_start + 1}"

    def error(self, complaint: str, position: int | None = None) -> InvalidInputError:
        where = self.place(self.start if position is None else position)
        return InvalidInputError(f"{where}: {complaint}")

    def unexpected(self, wanted: str) -> InvalidInputError:
        if self.current in ("'", '"'):
            return self.error("this string does not end on its line (after a backslash?)")
        found = repr(self.current[:40]) if self.current else "the end of the file"
        return self.error(f"expected {wanted}, found {found}")

    @property
    def at_string(self) -> bool:
        return len(self.current) > 1 and self.current[0] in "'\""

    def take_bytes(self) -> bytes:
        """One string, or several in a row joined."""
        pieces = []
        while self.at_string:
            raw = self.current[1:-1].encode("utf-8", "surrogateescape")
            pieces.append(_ESCAPE.sub(self._unescape, raw) if b"\\" in raw else raw)
            self.take()
        return b"".join(pieces)

    def _unescape(self, match: re.Match[bytes]) -> bytes:
        code = match[1]
        if code[:1] in b"01234567":
            return bytes([int(code, 8) & 0xFF])
        if len(code) > 1 and code[:1] == b"x":
            return bytes([int(code[1:], 16)])
        if len(code) > 1 and int(code[1:], 16) <= 0x10FFFF:
            return chr(int(code[1:], 16)).encode("utf-8", "surrogatepass")
        if code[0] in _SIMPLE_ESCAPES:
            return bytes([_SIMPLE_ESCAPES[code[0]]])
        raise self.error(f"{self.current[:80]} has a stray backslash: in a path, write / or \\\\")


def as_integer(token: str) -> int | None:
    match = _INTEGER.fullmatch(token)
    return None if match is None else int(token, 16 if match[1] else 8 if match[2] else 10)


def as_float(token: str) -> float | None:
    match = _FLOAT.fullmatch(token)
    return None if match is None else float(match[1] or token)
