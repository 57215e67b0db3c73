"""Sets a process up for old code, and the workers that multiprocessing spawns from it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pycaffe_lite import alias
from pycaffe_lite.backend import mode
from pycaffe_lite.errors import import_extra
from pycaffe_lite.legacy import numpy_names, on_import


@dataclass(frozen=True)
class Setup:
    is_script: bool = False
    python2: bool = False
    script: str | None = None
    package: str | None = None
    """What `-m` runs, which counts as the user's own even if it is installed."""

    def apply(self) -> None:
        alias.install_as_caffe()
        numpy_names.restore()
        if self.is_script:
            mode.allow_cpu_for_gpu()
            on_import.call_with("cv2", _repair_cv2)
        if self.python2:
            import_extra("fissix", "python2")
            from pycaffe_lite.legacy.python2 import importing

            importing.install(self.script, self.package)
            on_import.call_with("yaml", _let_yaml_load_without_a_loader)
        entry = _PathEntry(alias.FOLDER)
        entry.setup = self
        sys.path[sys.path.index(alias.FOLDER)] = entry


def _repair_cv2(cv2: Any) -> None:
    from pycaffe_lite.dnn.in_cv2 import repair

    repair(cv2)


def _let_yaml_load_without_a_loader(yaml: Any) -> None:
    """As Faster R-CNN's layers do with their settings. PyYAML 6 made the argument a must."""
    load = yaml.load
    yaml.load = lambda stream, Loader=yaml.FullLoader: load(stream, Loader)


class _PathEntry(str):
    """A spawned worker unpickles its parent's sys.path before it imports the script."""

    setup: Setup

    def __reduce__(self) -> tuple[Callable[[Setup], str], tuple[Setup]]:
        return _applied, (self.setup,)


def _applied(setup: Setup) -> str:
    if not any(isinstance(entry, _PathEntry) for entry in sys.path):
        setup.apply()
    return next(entry for entry in sys.path if isinstance(entry, _PathEntry))
