"""Parses Python 2 into Python 3's tree, whose nodes have the lines of the user's file."""

from __future__ import annotations

import ast
import codecs
import functools
import tokenize
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from fissix.pgen2 import driver, pgen, token
from fissix.pgen2.parse import ParseError
from fissix.pgen2.tokenize import TokenError

from pycaffe_lite.legacy.python2.strings import ESCAPED, received

# Only what Python 3 cannot parse. The other fixers guess at types, which meaning.py need not.
FIXERS = "except exec metaclass ne numliterals paren print raise repr throw tuple_params"
TAB_WIDTH = 8
PYTHON3_NODES = (
    *(ast.JoinedStr, ast.AnnAssign, ast.Nonlocal, ast.NamedExpr, ast.YieldFrom, ast.MatMult),
    *(ast.AsyncFunctionDef, ast.Match),
)


@functools.cache
def _tool() -> Any:
    # fissix would keep its grammar in the home folder, which may be read-only.
    driver.load_grammar = pgen.generate_grammar
    from fissix.refactor import RefactoringTool

    tool = RefactoringTool([f"fissix.fixes.fix_{name}" for name in FIXERS.split()])

    def pass_on(*arguments: object) -> None:
        raise

    tool.log_error = pass_on
    return tool


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Of escapes such as "\\d", and `is` with a literal, which Python 2 took quietly."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def compiled(tree: ast.Module | ast.Expression, path: str) -> CodeType:
    with _without_warnings():
        return compile(
            tree, path, "exec" if isinstance(tree, ast.Module) else "eval", dont_inherit=True
        )


def parse(source: str, path: str, encoding: str = "utf-8") -> ast.Module | None:
    """None if the source can only be Python 3. `encoding` gives the bytes of its strings."""
    try:
        with _without_warnings():
            as_python3: ast.Module | None = ast.parse(source)
    except SyntaxError:
        as_python3 = None
    if as_python3 and any(map(_is_python3, ast.walk(as_python3))):
        return None
    lines = source.split("\n")
    try:
        fixed = _tool().refactor_string(source + "\n", path)
    except (ParseError, TokenError, IndentationError) as error:
        if as_python3:
            return None
        raise _syntax_error(*_cause(error, len(lines)), path, lines) from None
    for leaf in fixed.leaves():
        if leaf.type == token.STRING:
            leaf.value = _literal(leaf.value, encoding, "unicode_literals" in fixed.future_features)
    origins = _expand_tabs_and_trace_lines(fixed)
    text = str(fixed)
    try:
        with _without_warnings():
            tree = ast.parse(text)
    except SyntaxError as error:
        line = origins[min(error.lineno or 1, len(origins) - 1)]
        raise _syntax_error(error.msg, line, path, lines) from None
    _renumber(tree, origins, text.split("\n"), lines)
    return tree


def _literal(written: str, encoding: str, unicode_literals: bool) -> str:
    quoted = written.lstrip("bBrRuU")
    prefix = written.removesuffix(quoted).lower()
    if quoted.isascii() and "\\" not in quoted:
        return quoted
    if "u" in prefix or (unicode_literals and "b" not in prefix):
        return "r" + quoted if "r" in prefix else quoted
    quotes = 3 if quoted.startswith(quoted[0] * 3) else 1
    content = quoted[quotes:-quotes].encode(encoding, ESCAPED)
    with _without_warnings():
        return ascii(received(content if "r" in prefix else codecs.escape_decode(content)[0]))


def read(path: str) -> tuple[str, str]:
    """A file's text, and its encoding."""
    with tokenize.open(path) as file:
        return file.read(), file.encoding.removesuffix("-sig")


def _is_python3(node: ast.AST) -> bool:
    match node:
        case ast.arguments():
            return bool(node.kwonlyargs or node.posonlyargs or any(a.annotation for a in node.args))
        case ast.List() | ast.Tuple() | ast.Set():
            return any(isinstance(each, ast.Starred) for each in node.elts)
        case ast.Dict():
            return None in node.keys
        case ast.Call(func=ast.Name(id="super"), args=[]):
            return True
    has_new_parts = any(getattr(node, part, None) for part in ("returns", "cause"))
    has_metaclass = isinstance(node, ast.ClassDef) and bool(node.keywords)
    return isinstance(node, PYTHON3_NODES) or has_new_parts or has_metaclass


def _cause(error: Any, last_line: int) -> tuple[str, int]:
    if isinstance(error, ParseError):
        return "invalid syntax", error.context[1][0]
    if isinstance(error, IndentationError):
        return error.msg, error.lineno or last_line
    return error.args[0], error.args[1][0]


def _syntax_error(cause: str, line: int, path: str, lines: list[str]) -> SyntaxError:
    line = min(line, len(lines))
    return SyntaxError(f"{cause} (read as Python 2)", (path, line, None, lines[line - 1]))


def _expand_tabs_and_trace_lines(fixed: Any) -> list[int]:
    """For each line of the fixed text, counted from 1, the user's line that it came from."""
    known: dict[int, int] = {}
    line = 1
    starts_a_line = True
    for leaf in fixed.leaves():
        if leaf.type == token.INDENT:
            leaf.value = leaf.value.expandtabs(TAB_WIDTH)
        if starts_a_line:
            leaf.prefix = leaf.prefix.expandtabs(TAB_WIDTH)
        line += leaf.prefix.count("\n")
        if leaf.lineno and leaf.type not in (token.INDENT, token.DEDENT):
            known.setdefault(line, leaf.lineno)
        line += leaf.value.count("\n")
        starts_a_line = leaf.type in (token.NEWLINE, token.INDENT, token.DEDENT)
    origins = [1]
    for number in range(1, line + 2):
        origins.append(known.get(number, origins[-1]))
    return origins


def _renumber(tree: ast.Module, origins: list[int], new: list[str], old: list[str]) -> None:
    """On a line that was changed, a traceback's carets would point at the wrong words."""
    nodes: list[Any] = [node for node in ast.walk(tree) if hasattr(node, "end_col_offset")]
    for node in nodes:
        first = origins[node.lineno]
        last = max(origins[node.end_lineno], first)
        if (new[node.lineno - 1], new[node.end_lineno - 1]) != (old[first - 1], old[last - 1]):
            node.col_offset = node.end_col_offset = -1
        node.lineno = first
        node.end_lineno = last
