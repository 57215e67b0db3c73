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
    """To ask for the same action again does nothing."""
    actions = _finder.actions.setdefault(name, [])
    if action in actions:
        return
    actions.append(action)
    if name in sys.modules:
        action(sys.modules[name])
    elif _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


class _Finder:
    def __init__(self) -> None:
        self.actions: dict[str, list[Action]] = {}
        self._busy: set[str] = set()

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self.actions or name in self._busy:
            return None
        spec: ModuleSpec | None = self._past_us(name, importlib.util.find_spec, name)
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                # cv2 imports its compiled half under the same name.
                self._past_us(name, execute, module)
                if module.__name__ == name:  # a zip file's modules share one loader
                    for action in list(self.actions[name]):
                        action(sys.modules[name])

            loader.exec_module = execute_and_act
        return spec

    def _past_us(self, name: str, function: Callable[[Any], Any], argument: object) -> Any:
        self._busy.add(name)
        try:
            return function(argument)
        finally:
            self._busy.discard(name)


_finder = _Finder()
