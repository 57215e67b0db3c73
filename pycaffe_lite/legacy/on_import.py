"""Calls a function with a module once it is imported.

To import it beforehand would be slow, and would come before the script's own changes to sys.path.
"""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], None]


def call_with(name: str, action: Action) -> None:
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, action))


class _Finder:
    def __init__(self, name: str, action: Action) -> None:
        self._name = name
        self._action = action
        self._is_busy = False

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._is_busy:
            return None
        spec: ModuleSpec | None = self._past_us(importlib.util.find_spec, name)
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                self._past_us(execute, module)  # cv2 imports its compiled half under the same name
                self._action(sys.modules[name])

            loader.exec_module = execute_and_act
        return spec

    def _past_us(self, function: Callable[[Any], Any], argument: object) -> Any:
        self._is_busy = True
        try:
            return function(argument)
        finally:
            self._is_busy = False
