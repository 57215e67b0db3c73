# The words of protobuf's text format, and their values. Part of prototxt.pyx.

cdef enum:
    # What `Tokens.kind` is, unless the word is one mark, such as a brace: it is that byte then.
    END = 256
    NAME
    STRING
    OTHER

cdef bytes BYTE_ORDER_MARK = b"\xef\xbb\xbf"
cdef bytes ESCAPE = rb"""(?x) \\( [0-7]{1,3} | [xX][0-9a-fA-F]{1,2}
    | u[dD][89abAB][0-9a-fA-F]{2} \\u[dD][c-fC-F][0-9a-fA-F]{2}
    | u[0-9a-fA-F]{4} | U00[01][0-9a-fA-F]{5} | . )"""
cdef dict SIMPLE_ESCAPES = dict(zip(b"abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?"))
cdef dict BOOLEANS = {
    "true": True, "True": True, "t": True, "false": False, "False": False, "f": False
}


cdef inline bint is_digit(int c) noexcept:
    return c'0' <= c <= c'9'


cdef inline bint is_letter(int c) noexcept:
    return c'a' <= c <= c'z' or c'A' <= c <= c'Z' or c == c'_'


cdef inline bint is_in_number(int c) noexcept:
    return is_digit(c) or c == c'.' or c == c'+' or c == c'-'


@cython.final
cdef class Tokens:
    """`current` is the next word, string or mark, with one character a byte; "" after the last."""

    cdef readonly str current
    cdef int kind
    cdef Py_ssize_t start, stop  # of the current word
    cdef bytes text
    cdef const unsigned char* data
    cdef Py_ssize_t size
    cdef int line_end
    cdef Py_ssize_t line, line_start, counted  # how far `place` has come

    def __cinit__(self, bytes text not None):
        self.text = text
        self.data = text
        self.size = len(text)
        self.line_end = c'\n' if b"\n" in text else c'\r'
        self.stop = len(BYTE_ORDER_MARK) if text.startswith(BYTE_ORDER_MARK) else 0
        self.counted = self.line_start = self.stop
        self.line = 1
        self.take()

    cpdef str take(self):
        cdef str taken = self.current
        self.start = self.after_gaps(self.stop)
        self.current = self.word_at(self.start)
        if self.kind == c'-':  # a sign is a word of its own, so a gap may follow it
            self.current += self.word_at(self.after_gaps(self.stop))
            self.kind = OTHER
        return taken

    cdef bint skip(self, int mark) except -1:
        if self.kind != mark:
            return False
        self.take()
        return True

    cdef inline int byte(self, Py_ssize_t at) noexcept:
        if at >= self.size:
            return END
        return self.data[at]

    cdef Py_ssize_t after_gaps(self, Py_ssize_t at) noexcept:
        cdef int c
        cdef Py_ssize_t width
        while True:
            c = self.byte(at)
            if c == c' ' or c'\t' <= c <= c'\r':
                at += 1
            elif c == c'#':
                while at < self.size and self.data[at] != self.line_end:
                    at += 1
            else:
                width = self.wide_space(at) if c >= 0x80 else 0
                if not width:
                    return at
                at += width

    cdef Py_ssize_t wide_space(self, Py_ssize_t at) noexcept:
        """The bytes of one of Unicode's other spaces, which come from web pages; else 0."""
        cdef int first = self.byte(at), second = self.byte(at + 1), third = self.byte(at + 2)
        if first == 0xC2 and second in (0x85, 0xA0):
            return 2
        if first == 0xE2 and second == 0x80:
            return 3 if 0x80 <= third <= 0x8A or third in (0xA8, 0xA9, 0xAF) else 0
        return 3 if first == 0xE3 and second == 0x80 and third == 0x80 else 0

    cdef str word_at(self, Py_ssize_t start):
        """Also sets `kind` and `stop`."""
        cdef int first = self.byte(start)
        cdef Py_ssize_t at = start + 1
        self.kind = first
        if first == END:
            at = start
        elif first == c'"' or first == c"'":
            at = self.after_string(start)
            if at > start + 1:
                self.kind = STRING
        elif is_letter(first) or is_in_number(first):
            at = start
            while is_letter(self.byte(at)) or is_digit(self.byte(at)):
                at += 1
            if is_letter(first) and not is_in_number(self.byte(at)):
                self.kind = NAME
            while is_letter(self.byte(at)) or is_in_number(self.byte(at)):
                at += 1
            if self.kind != NAME and at > start + 1:
                self.kind = OTHER
        elif first >= 0xC0:  # a whole character, for the error to show
            while at < start + 4 and 0x80 <= self.byte(at) < 0xC0:
                at += 1
        self.stop = at
        return (<const char*>self.data)[start:at].decode("latin-1")

    cdef Py_ssize_t after_string(self, Py_ssize_t start) noexcept:
        """After only its first quote, if the string has no end."""
        cdef Py_ssize_t at = start + 1
        while at < self.size and self.data[at] != c'\n':
            if self.data[at] == self.data[start]:
                return at + 1
            at += 2 if self.data[at] == c'\\' and self.byte(at + 1) != c'\n' else 1
        return start + 1

    cdef str place(self, Py_ssize_t position):
        """Counts on from the last position, which keeps many complaints linear."""
        cdef Py_ssize_t at
        for at in range(self.counted, position):
            if self.data[at] == self.line_end:
                self.line += 1
                self.line_start = at + 1
        self.counted = position
        return f"line {self.line}, column {position - self.line_start + 1}"

    cdef error_at(self, Py_ssize_t position, str complaint):
        cdef Tokens from_the_start = Tokens(self.text)
        return InvalidInputError(f"{from_the_start.place(position)}: {complaint}")

    cdef error(self, str complaint):
        return self.error_at(self.start, complaint)

    cdef unexpected(self, str wanted):
        if self.kind == c'"' or self.kind == c"'":
            return self.error("this string does not end on its line (after a backslash?)")
        found = repr(excerpt(self.current)) if self.current else "the end of the file"
        return self.error(f"expected {wanted}, found {found}")

    cdef bytearray take_bytes(self):
        """One string, or several in a row joined."""
        cdef bytearray value = bytearray()
        cdef Py_ssize_t done, end
        while self.kind == STRING:
            done = self.start + 1
            end = self.stop - 1
            if memchr(self.data + done, c'\\', end - done):
                for escape in re.compile(ESCAPE).finditer(self.text, done, end):
                    append(value, self.data + done, escape.start() - done)
                    value += self.unescaped(escape[1])
                    done = escape.end()
            append(value, self.data + done, end - done)
            self.take()
        return value

    cdef bytes unescaped(self, bytes code):
        if code[:1] in b"01234567":
            return bytes([int(code, 8) & 0xFF])
        if code[0] in SIMPLE_ESCAPES:
            return bytes([SIMPLE_ESCAPES[code[0]]])
        if len(code) == 1:
            complaint = "has a stray backslash: in a path, write / or \\\\"
            raise self.error(f"{excerpt(self.current)} {complaint}")
        if code[:1] in b"xX":
            return bytes([int(code[1:], 16)])
        if b"\\" in code:  # the two halves of one character
            return bytes.fromhex((code[1:5] + code[7:]).decode()).decode("utf-16-be").encode()
        number = int(code[1:], 16)
        if number > 0x10FFFF:  # no such character: protobuf keeps the escape
            return f"\\U{number:08x}".encode()
        return chr(number).encode("utf-8", "surrogatepass")


cdef str excerpt(str word):
    return word[:80].encode("latin-1").decode("utf-8", "replace")


cdef bint consists_of(str word, str characters) except -1:
    return len(word) > 0 and not word.strip(characters)


cdef as_integer(str word):
    """None if it is none, or is far too long for any field."""
    cdef str digits = word.removeprefix("-")
    if len(word) >= 1000:
        return None
    if not digits.startswith("0"):
        return int(word) if consists_of(digits, "0123456789") and len(digits) <= 33 else None
    is_hexadecimal = digits[1:2] in ("x", "X")
    if is_hexadecimal:
        digits = digits[2:]
    alphabet = "0123456789abcdefABCDEF" if is_hexadecimal else "01234567"
    if not consists_of(digits, alphabet) or len(digits.lstrip("0")) > 32:
        return None
    return int(word, 16 if is_hexadecimal else 8)


cdef as_float(str word):
    cdef str lower = word.lower()
    cdef str number = lower.removesuffix("f")
    if consists_of(number, "0123456789.e+-"):
        try:
            return float(number)
        except ValueError:
            return None
    if lower.removeprefix("-") in ("inf", "infinity", "nan"):
        return float(lower)
    whole = as_integer(word)  # protobuf 2 takes hexadecimal here too
    return None if whole is None else float(whole)


cdef as_boolean(str word):
    whole = as_integer(word)
    return bool(whole) if whole in (0, 1) else BOOLEANS.get(word)
