"""Sends the user's own code through the translation, and leaves installed packages alone."""

from __future__ import annotations

import functools
import os
import site
import sys
import sysconfig
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from pycaffe_lite.errors import import_extra

_named_scripts: set[str | None] = set()
_named_packages: set[str | None] = set()


def install(script: str | None, package: str | None) -> None:
    _named_scripts.add(script)
    _named_packages.add(package)
    if _ScriptFinder in sys.path_hooks:
        return
    _library_folders()  # sysconfig imports a module to find them, which must not come to the hook
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _ModuleFinder())
    sys.path_hooks.append(_ScriptFinder)
    if sys.argv[0] in ("-c", "-", "") and not sys.flags.inspect:
        sys.addaudithook(_run_text)


def translator() -> Any:
    """Call it before the user's folders are on sys.path, where they could hide what it imports."""
    import_extra("fissix", "python2")
    from pycaffe_lite.legacy.python2 import running

    return running


def calling(call: str) -> CodeType:
    """runpy takes only code from a loader, and the built-in names must be set before the user's."""
    source = f"__import__({__name__!r}, fromlist=['*']).{call}"
    return compile(source, "<python2>", "exec")


class Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return calling("translator().run_file(globals(), __file__)")


class _ModuleFinder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return spec
        if name.partition(".")[0] in _named_packages or not _is_installed(name, spec.loader.path):
            spec.loader = Loader(name, spec.loader.path)
        return spec


class _ScriptLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return calling("run_script(globals())")


class _ScriptFinder:
    """`python FILE` and runpy first ask the path hooks, in case FILE is an archive with a main."""

    def __init__(self, path: str) -> None:
        if not os.path.isfile(path) or path.endswith(".pyc"):
            raise ImportError("not a script")
        if os.path.abspath(path) not in _named_scripts and _is_installed("", path):
            raise ImportError("not the user's own")
        translator()
        self._path = path

    def find_spec(self, name: str, target: object = None) -> ModuleSpec | None:
        if name != "__main__":
            return None
        return ModuleSpec(name, _ScriptLoader(name, self._path), origin=self._path)


def run_script(namespace: dict[str, Any]) -> None:
    """Makes it a plain script again: multiprocessing and reloaders would take it for a module."""
    path = namespace["__file__"]
    namespace["__file__"] = os.path.abspath(path)
    namespace["__spec__"] = namespace["__package__"] = None
    if sys.path[0] == path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    translator().run_file(namespace, namespace["__file__"])


def _run_text(event: str, arguments: tuple[Any, ...]) -> None:
    """Only an audit hook hears of `python -c` and `python <FILE` before Python compiles them."""
    if event == "cpython.run_command":
        translator().run(arguments[0], vars(sys.modules["__main__"]), "<string>")
        raise SystemExit
    if event == "cpython.run_stdin" and not sys.stdin.isatty():
        translator().run_standard_input(vars(sys.modules["__main__"]))
        raise SystemExit


@functools.cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib", "scripts")]
    folders += [site.getusersitepackages(), str(Path(__file__).parents[2])]
    return [Path(folder).resolve() for folder in folders]


def _is_installed(name: str, path: str) -> bool:
    """With Python or by pip, also under `pip install --target`."""
    file = Path(path).resolve()
    if any(map(file.is_relative_to, _library_folders())):
        return True
    if {"site-packages", "dist-packages"} & set(file.parts):
        return True
    depth = name.count(".") + (file.stem == "__init__")
    root = file.parents[min(depth, len(file.parents) - 1)]
    return file.relative_to(root).parts[0] in _installed_in(root)


@functools.cache
def _installed_in(folder: Path) -> set[str]:
    records = [path.read_text("utf-8") for path in folder.glob("*.dist-info/RECORD")]
    return {line.split(",")[0].split("/")[0] for each in records for line in each.splitlines()}
