"""Sets a process up for old code, and the Pythons that are started beneath it.

Each of those imports this module as it starts, so all real work waits for the script's imports.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import pycaffe_lite
from pycaffe_lite import alias
from pycaffe_lite.legacy import hints, libraries, on_import

STARTUP = os.path.join(os.path.dirname(__file__), "startup")
VARIABLE = "PYCAFFE_LITE_SETUP"


class Setup(NamedTuple):
    is_script: bool = False
    python2: bool = False
    replace_dnn: bool = False
    script: str | None = None
    package: str | None = None
    """These two are what `exec` runs, which counts as the user's own even if it is installed."""
    settings: tuple[tuple[str, Any], ...] = ()
    """Calls to make: the name of one of the package's functions, and its argument."""

    def apply(self) -> None:
        """To apply a second setup adds to the first."""
        for function, argument in self.settings:
            getattr(pycaffe_lite, function)(argument)
        alias.install_as_caffe()
        on_import.call_with("numpy", _restore_numpy_names)
        libraries.install()
        if self.is_script:
            on_import.call_with("pycaffe_lite.backend.mode", _allow_cpu_for_gpu)
            on_import.call_with("pycaffe_lite.logs", _show_log)
            on_import.call_with("cv2", _replace_dnn if self.replace_dnn else _repair_cv2)
            on_import.call_with("ipykernel", _show_progress)
            hints.install(self.python2)
        if self.python2:
            from pycaffe_lite.legacy.python2 import importing

            importing.install(self.script, self.package)
            on_import.call_with("IPython.core.interactiveshell", _translate_cells)
            on_import.call_with("yaml", _let_yaml_load_without_a_loader)
        entry = _PathEntry(alias.FOLDER)
        entry.setup = self
        sys.path[sys.path.index(alias.FOLDER)] = entry

    def export(self) -> None:
        """Change the environment, so that child processes call `inherit` as they start."""
        os.environ[VARIABLE] = json.dumps(self._asdict())
        os.environ["PYCAFFE_LITE_PYTHON"] = sys.executable
        os.environ["PYCAFFE_LITE_PREFIX"] = f"{sys.hexversion} {os.path.realpath(sys.prefix)}"
        _put_first("PYTHONPATH", STARTUP)
        if (folder := os.path.dirname(sys.executable)) not in os.get_exec_path():
            _put_first("PATH", folder)
        _put_first("PATH", os.path.join(STARTUP, "commands"))
        if self.python2:
            _put_first("PATH", os.path.join(STARTUP, "python2"))
            _put_first("JUPYTER_PATH", os.path.join(STARTUP, "python2"))

    def with_inherited(self) -> Setup:
        """Beneath another `exec`, that one's choices hold too."""
        outer = _inherited()
        merged = Setup._make(own or theirs for own, theirs in zip(self, outer, strict=True))
        return merged._replace(settings=(*outer.settings, *self.settings))


def inherit() -> None:
    _inherited().apply()


def load_ipython_extension(shell: object) -> None:
    """`%load_ext pycaffe_lite` gives a notebook, and the commands it starts, what `exec` gives."""
    setup = Setup(is_script=True).with_inherited()
    setup.apply()
    setup.export()
    _show_progress(shell)


def _inherited() -> Setup:
    return Setup(**json.loads(os.environ.get(VARIABLE, "{}")))


def _put_first(variable: str, folder: str) -> None:
    before = os.environ.get(variable, os.defpath if variable == "PATH" else "")
    os.environ[variable] = folder + os.pathsep + before if before else folder


def _restore_numpy_names(numpy: Any) -> None:
    from pycaffe_lite.legacy import numpy_names

    numpy_names.restore()


def _allow_cpu_for_gpu(mode: Any) -> None:
    mode.allow_cpu_for_gpu()


def _show_log(logs: Any) -> None:
    """pycaffe showed its log unless GLOG_minloglevel said otherwise."""
    from pycaffe_lite.logs import glog

    glog.init_log()
    glog.log_to_folder(os.environ.get("GLOG_log_dir"))  # noqa: SIM112


def _show_progress(notebook: object) -> None:
    from pycaffe_lite.solver import progress

    progress.show()


def _translate_cells(interactiveshell: Any) -> None:
    from pycaffe_lite.legacy.python2 import cells

    cells.teach_ipython(interactiveshell)


def _repair_cv2(cv2: Any) -> None:
    from pycaffe_lite.dnn.in_cv2 import repair

    repair(cv2)


def _replace_dnn(cv2: Any) -> None:
    from pycaffe_lite.dnn.in_cv2 import repair

    repair(cv2, replace=True)


def _let_yaml_load_without_a_loader(yaml: Any) -> None:
    """As Faster R-CNN's layers do with their settings. PyYAML 6 made the argument a must."""
    load = yaml.load
    yaml.load = lambda stream, Loader=yaml.FullLoader: load(stream, Loader)


class _PathEntry(str):
    """A spawned worker unpickles its parent's sys.path before it imports the script.

    That reaches the workers of any command, and those of a Python that ignores PYTHONPATH.
    """

    setup: Setup

    def __reduce__(self) -> tuple[Callable[[Setup], str], tuple[Setup]]:
        return _applied, (self.setup,)


def _applied(setup: Setup) -> str:
    if not any(isinstance(entry, _PathEntry) for entry in sys.path):
        setup.apply()
    return next(entry for entry in sys.path if isinstance(entry, _PathEntry))
