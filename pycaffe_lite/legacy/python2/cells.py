"""Translates a notebook's cells, and makes IPython do so."""

from __future__ import annotations

import ast
import sys
from types import CodeType
from typing import Any

from pycaffe_lite.legacy.python2 import importing

LASTING_FUTURES = "division", "print_function", "unicode_literals"


def parse(source: str, path: str, namespace: dict[str, Any]) -> ast.Module | None:
    """None if it can only be Python 3. An import from __future__ holds for the later cells too."""
    futures = [name for name in LASTING_FUTURES if name in namespace]
    header = f"from __future__ import {', '.join(futures)}\n" if futures else ""
    tree: ast.Module | None = importing.translator().translated(header + source, namespace, path)
    if tree and futures:
        del tree.body[0]
        ast.increment_lineno(tree, -1)
    return tree


def teach_ipython(interactiveshell: Any) -> None:
    """Cells and magics such as %time share one parser, which gets them after their % and !."""
    compiler = interactiveshell.CachingCompiler
    parse_python3 = compiler.ast_parse

    def ast_parse(self: Any, source: str, filename: str = "<unknown>", symbol: str = "exec") -> Any:
        shell = sys.modules["IPython"].get_ipython()
        tree = shell and symbol == "exec" and parse(source, filename, shell.user_global_ns)
        return tree or parse_python3(self, source, filename, symbol)

    compiler.ast_parse = ast_parse
    _allow_a_space_before_magics(interactiveshell.InteractiveShell)
    for name in interactiveshell.__name__, "IPython.utils.py3compat":
        if name in sys.modules:  # %run calls `compile` in one of these, by IPython's version
            vars(sys.modules[name])["compile"] = _compile_file


def _allow_a_space_before_magics(shell: Any) -> None:
    """IPython 5 took `% matplotlib inline`."""
    run = shell.run_line_magic

    def run_line_magic(self: Any, magic_name: str, line: str, _stack_depth: int = 1) -> Any:
        if not magic_name:
            magic_name, _, line = line.strip().partition(" ")
        return run(self, magic_name, line, _stack_depth + 1)

    shell.run_line_magic = run_line_magic


def _compile_file(source: bytes, path: str, mode: str) -> CodeType:
    return importing.calling(f"translator().run_file(globals(), {str(path)!r})")
