"""Tells PyInstaller what it cannot see: data files, and imports by name or from compiled code."""

from importlib.util import find_spec

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

ONLY_FOR_THE_COMMAND = tuple(
    f"pycaffe_lite.{name}" for name in ("__main__", "bundling", "cli", "legacy")
)
SMALL_EXTRAS = "plyvel", "pydot"

datas = collect_data_files("pycaffe_lite", excludes=["**/*.pxd", "**/*.pyi", "legacy"])
hiddenimports = [
    *collect_submodules("pycaffe_lite", lambda name: not name.startswith(ONLY_FOR_THE_COMMAND)),
    *filter(find_spec, SMALL_EXTRAS),
    "scipy.linalg.cython_blas",
]
excludedimports = list(ONLY_FOR_THE_COMMAND)
