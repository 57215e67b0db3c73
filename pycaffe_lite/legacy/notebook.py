"""Runs a notebook's code cells in order, without Jupyter. The file is not changed."""

from __future__ import annotations

import importlib.util
import json
import linecache
import os
import re
import sys
import tempfile
from types import ModuleType
from typing import Any

from pycaffe_lite.errors import InvalidInputError, import_extra
from pycaffe_lite.files import using
from pycaffe_lite.legacy import hints

SHOWS_FIGURES = re.compile(r"^% ?matplotlib\b.*", re.MULTILINE)
OF_IPYTHON = re.compile(r"^\s*(\w+\s*=\s*)?(%%?\w|![^=])", re.MULTILINE)


def read_cells(path: str) -> list[str]:
    """The code cells, of nbformat 3 or 4."""
    with using(path) as source:
        try:
            notebook = json.loads(source.read_bytes())
            sheets = notebook.get("worksheets", [notebook])
            cells = [cell for sheet in sheets for cell in sheet["cells"]]
            code = [cell for cell in cells if cell["cell_type"] == "code"]
            return ["".join(cell["input"] if "input" in cell else cell["source"]) for cell in code]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InvalidInputError(f"this is not a notebook: {error!r}") from None


def run(path: str, cells: list[str], python2: bool) -> int:
    """In the notebook's folder, as Jupyter would. The first error ends it."""
    os.chdir(os.path.dirname(os.path.abspath(path)))
    sys.path[0] = os.getcwd()
    os.environ["MPLBACKEND"] = "agg"  # `show` would wait for a window to be closed
    cells = [SHOWS_FIGURES.sub("", cell) for cell in cells]
    if importlib.util.find_spec("IPython"):
        return _run_in_ipython(cells, python2)
    _run_plainly(cells, python2)
    return 0


def _run_plainly(cells: list[str], python2: bool) -> None:
    sys.modules["__main__"] = main = ModuleType("__main__")
    for number, cell in enumerate(cells, 1):
        name = f"<cell {number}>"
        linecache.cache[name] = len(cell), None, cell.splitlines(keepends=True), name
        try:
            source = _translated(cell, name, main) if python2 else cell
            code = compile(source, name, "exec", dont_inherit=True)
        except SyntaxError:
            if OF_IPYTHON.search(cell):
                import_extra("IPython", "notebook")
            raise
        exec(code, vars(main))


def _translated(cell: str, name: str, main: ModuleType) -> Any:
    from pycaffe_lite.legacy.python2 import cells

    return cells.parse(cell, name, vars(main)) or cell


def _run_in_ipython(cells: list[str], python2: bool) -> int:
    with tempfile.TemporaryDirectory() as folder:  # for the profile, which we do not keep
        shell = _shell(folder)
        for cell in cells:
            result = shell.run_cell(cell, store_history=True)
            sys.stdout.flush()
            if error := result.error_before_exec or result.error_in_exec:
                if isinstance(error, SystemExit | KeyboardInterrupt):
                    raise error
                hints.show(error, python2)
                return 1
    return 0


def _shell(folder: str) -> Any:
    base = importlib.import_module("IPython.core.interactiveshell").InteractiveShell

    class Shell(base):  # type: ignore[misc, valid-type]
        def system(self, command: str) -> None:
            sys.stdout.flush()
            self.system_raw(command)

        def enable_gui(self, gui: str | None = None) -> None:
            pass

        def _showtraceback(self, kind: type, error: BaseException, lines: list[str]) -> None:
            if not isinstance(error, SystemExit):
                print(self.InteractiveTB.stb2text(lines), file=sys.stderr)

    settings = {"HistoryManager": {"enabled": False}, "InteractiveShell": {"colors": "nocolor"}}
    config = importlib.import_module("traitlets.config").Config(settings)
    return Shell.instance(ipython_dir=folder, config=config)
