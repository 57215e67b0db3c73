"""Lets a package import each of its public names when it is first used."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

from pycaffe_lite.garbage import promote_all, seldom_collected


def attach(
    package: str, names_by_module: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The package's `__getattr__` and `__dir__`. Its submodules are attributes too.

    Modules are named relative to the package, and each has its names with spaces between.
    """
    homes = {name: module for module, names in names_by_module.items() for name in names.split()}
    namespace = vars(sys.modules[package])

    def get(name: str) -> Any:
        if name not in homes:
            return _submodule(package, name)
        with seldom_collected():
            module = importlib.import_module(f"{package}.{homes[name]}")
            promote_all()
        return namespace.setdefault(name, getattr(module, name))

    def names() -> list[str]:
        submodules = (module.partition(".")[0] for module in names_by_module)
        return sorted({*namespace, *namespace["__all__"], *submodules})

    return get, names


def _submodule(package: str, name: str) -> Any:
    if name.isidentifier() and not name.startswith("__"):  # `__main__` would run the command
        try:
            return importlib.import_module(f"{package}.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"{package}.{name}":
                raise
    module = sys.modules[package]
    raise AttributeError(f"module {package!r} has no attribute {name!r}", name=name, obj=module)
