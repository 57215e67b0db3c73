"""The words of protobuf's text format, and their values."""

from __future__ import annotations

import codecs
import re

from pycaffe_lite.errors import InvalidInputError

END = ""

# The regex engine keeps a record of each turn of a repeated group, so those turns are bounded.
_WIDE_SPACE = rb"\xc2[\x85\xa0]|\xe2\x80[\x80-\x8a\xa8\xa9\xaf]|\xe3\x80\x80"  # from web pages
_GAPS = {
    line_end: re.compile(rb"(?:\s+|#[^%b]*\s*|%b){1,1000}" % (line_end, _WIDE_SPACE))
    for line_end in (b"\n", b"\r")
}
_GAP_STARTS = b"#\xc2\xe2\xe3"
_WORD = re.compile(
    rb"""\s* ( [\w.+-]+ | "[^"\\\n]*" | '[^'\\\n]*' | [\xc0-\xff][\x80-\xbf]{0,3} | . | \Z )""",
    re.VERBOSE,
)
_STRING_PARTS = {
    quote: re.compile(rb"(?:[^%b\\\n]+|\\.){1,1000}" % quote) for quote in (b'"', b"'")
}
_ESCAPE = re.compile(
    rb"""\\( [0-7]{1,3} | [xX][0-9a-fA-F]{1,2}
    | u[dD][89abAB][0-9a-fA-F]{2} \\u[dD][c-fC-F][0-9a-fA-F]{2}
    | u[0-9a-fA-F]{4} | U00[01][0-9a-fA-F]{5} | . )""",
    re.VERBOSE,
)
_SIMPLE_ESCAPES = dict(zip(b"abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?", strict=True))
_INTEGER = re.compile(r"(-?)(?:0[xX]0*([0-9a-fA-F]{1,32})|0+([0-7]{0,32})|([1-9][0-9]{0,32}))")
_FLOAT = re.compile(
    r"([+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?)f?|-?(?:inf|infinity|nan)",
    re.IGNORECASE,
)
BOOLEANS = dict.fromkeys(["true", "True", "t"], True)
BOOLEANS |= dict.fromkeys(["false", "False", "f"], False)


class Tokens:
    """`current` is the next word, string or mark, with one character a byte; END after the last."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._line_end = b"\n" if b"\n" in text else b"\r"
        self._end = len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) else 0
        self._counted = self._line_start = self._end
        self._line = 1
        self.current, self.start = END, 0
        self.take()

    def take(self) -> str:
        taken = self.current
        self.start, word = self._scan()
        if word == b"-":  # a sign is a word of its own, so a gap may follow it
            word += self._scan()[1]
        self.current = word.decode("latin-1")
        return taken

    def _scan(self) -> tuple[int, bytes]:
        text = self._text
        while match := _WORD.match(text, self._end):
            start, word = match.start(1), match[1]
            if word and word[0] in _GAP_STARTS:
                gap = _GAPS[self._line_end].match(text, start)
                if gap:
                    self._end = gap.end()
                    continue
            if word in _STRING_PARTS:
                word = self._string_with_escapes(start, word)
            self._end = start + len(word)
            return start, word
        raise AssertionError("_WORD matches anywhere")

    def _string_with_escapes(self, start: int, quote: bytes) -> bytes:
        """Only the quote, if the string has no end."""
        end = start + 1
        while part := _STRING_PARTS[quote].match(self._text, end):
            end = part.end()
        return self._text[start : end + 1] if self._text.startswith(quote, end) else quote

    def skip(self, *marks: str) -> bool:
        if self.current not in marks:
            return False
        self.take()
        return True

    def place(self, position: int) -> str:
        """Positions must be asked for in order, which keeps many complaints linear."""
        if newlines := self._text.count(self._line_end, self._counted, position):
            self._line += newlines
            self._line_start = self._text.rfind(self._line_end, self._counted, position) + 1
        self._counted = position
        return f"line {self._line}, column {position - self._line_start + 1}"

    def error(self, complaint: str, position: int | None = None) -> InvalidInputError:
        where = self.place(self.start if position is None else position)
        return InvalidInputError(f"{where}: {complaint}")

    def unexpected(self, wanted: str) -> InvalidInputError:
        if self.current in ("'", '"'):
            return self.error("this string does not end on its line (after a backslash?)")
        found = repr(excerpt(self.current)) if self.current else "the end of the file"
        return self.error(f"expected {wanted}, found {found}")

    @property
    def at_name(self) -> bool:
        return self.current.isascii() and self.current.isidentifier()

    @property
    def at_string(self) -> bool:
        return len(self.current) > 1 and self.current[0] in "'\""

    def take_bytes(self) -> bytes:
        """One string, or several in a row joined."""
        value = bytearray()
        while self.at_string:
            done = self.start + 1
            end = self.start + len(self.current) - 1
            if "\\" in self.current:
                for escape in _ESCAPE.finditer(self._text, done, end):
                    value += self._text[done : escape.start()] + self._unescape(escape[1])
                    done = escape.end()
            value += memoryview(self._text)[done:end]
            self.take()
        return bytes(value)

    def _unescape(self, code: bytes) -> bytes:
        if code[:1] in b"01234567":
            return bytes([int(code, 8) & 0xFF])
        if code[0] in _SIMPLE_ESCAPES:
            return bytes([_SIMPLE_ESCAPES[code[0]]])
        if len(code) == 1:
            complaint = "has a stray backslash: in a path, write / or \\\\"
            raise self.error(f"{excerpt(self.current)} {complaint}")
        if code[:1] in b"xX":
            return bytes([int(code[1:], 16)])
        if b"\\" in code:  # the two halves of one character
            return bytes.fromhex((code[1:5] + code[7:]).decode()).decode("utf-16-be").encode()
        number = int(code[1:], 16)
        if number > 0x10FFFF:  # no such character: protobuf keeps the escape
            return b"\\U%08x" % number
        return chr(number).encode("utf-8", "surrogatepass")


def excerpt(token: str) -> str:
    return token[:80].encode("latin-1").decode(errors="replace")


def as_integer(token: str) -> int | None:
    match = _INTEGER.fullmatch(token) if len(token) < 1000 else None
    if match is None:
        return None
    sign, hexadecimal, octal, decimal = match.groups()
    if hexadecimal:
        return int(sign + hexadecimal, 16)
    return int(token) if decimal else int(f"{sign}0{octal}", 8)


def as_float(token: str) -> float | None:
    if match := _FLOAT.fullmatch(token):
        return float(match[1] or token)
    whole = as_integer(token)  # protobuf 2 takes hexadecimal here too
    return None if whole is None else float(whole)


def as_boolean(token: str) -> bool | None:
    whole = as_integer(token)
    return bool(whole) if whole in (0, 1) else BOOLEANS.get(token)
