"""The base of layers that write their bottoms to files, where that is allowed."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import BinaryIO

from pycaffe_lite.errors import FileError, WriteForbiddenError, located
from pycaffe_lite.files import using
from pycaffe_lite.files.backups import Backups
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.bases.builtin import BuiltinLayer, exactly
from pycaffe_lite.layer.bases.layer import Blobs
from pycaffe_lite.logs import logger
from pycaffe_lite.permissions import Writes, file_writes

BACKUPS_BY_LAYER: defaultdict[str, Backups] = defaultdict(Backups)
"""By its name, for formats with no room to say who wrote them. A script may build a net often."""


def require_earlier_output(path: str, is_output: Callable[[BinaryIO], bool]) -> None:
    """Refuse a path that holds data, unless `is_output` recognises them."""
    with using(path) as target:
        if not target.is_file() or not target.stat().st_size:
            return
        with target.open("rb") as file:
            if not is_output(file):
                raise FileError(
                    "this file is not an earlier output of the layer, and so is not replaced: "
                    "move it away, or name another in the prototxt"
                )


class FileWriter(BuiltinLayer):
    tops = exactly(0)
    path: str

    def is_differentiable(self, bottom_index: int) -> bool:
        return False

    def write(self, *given: Array) -> None:
        raise NotImplementedError

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        self.writes_at_setup = file_writes()
        self.has_warned = self.has_written = False

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        writes = max(self.writes_at_setup, file_writes())
        if writes is Writes.SKIPPED:
            if not self.has_warned:
                logger.warning("Layer %r does not write %s: only a Net does", self.name, self.path)
            self.has_warned = True
            return
        with located(layer=self.name):
            if writes is Writes.REFUSED:
                raise WriteForbiddenError(
                    f"it would write {self.path!r}, and file writes are switched off "
                    "(as they also are when Python layers are)"
                )
            if not self.has_written and self._is_an_input():
                raise FileError(f"it would write {self.path!r}, which is an input of the net")
            self.write(*(blob.const_data for blob in bottom))
        self.has_written = True

    def _is_an_input(self) -> bool:
        present = filter(os.path.exists, self.protected_files)
        return os.path.exists(self.path) and any(os.path.samefile(self.path, p) for p in present)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        pass
