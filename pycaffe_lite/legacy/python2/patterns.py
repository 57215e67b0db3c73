"""Python 2's regular expressions: an escape means a byte, and an empty match counts for less."""

from __future__ import annotations

import re
from typing import Any

HIGH_BYTE = re.compile(r"\\\\|\\x([89a-fA-F][0-9a-fA-F])")


def of_bytes(pattern: Any) -> Any:
    if not isinstance(pattern, str):
        return pattern
    return HIGH_BYTE.sub(lambda found: rf"\udc{found[1]}" if found[1] else found[0], pattern)


def split(pattern: Any, string: str, maxsplit: int = 0, flags: int = 0) -> list[Any]:
    """An empty match splits nothing."""
    matches = [each for each in re.finditer(of_bytes(pattern), string, flags) if each[0]]
    parts = []
    end = 0
    for match in matches[: maxsplit or None]:
        parts += [string[end : match.start()], *match.groups()]
        end = match.end()
    return [*parts, string[end:]]


def sub(pattern: Any, repl: Any, string: str, count: int = 0, flags: int = 0) -> str:
    """An empty match just after another match is not replaced."""
    end = None

    def replacement(match: re.Match[str]) -> Any:
        nonlocal end
        if match.end() == end:
            return ""
        end = match.end()
        return repl(match) if callable(repl) else match.expand(repl)

    return re.sub(of_bytes(pattern), replacement, string, count=count, flags=flags)
