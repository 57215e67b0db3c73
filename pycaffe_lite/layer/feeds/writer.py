"""The base of layers that write their bottoms to files, where that is allowed."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from pycaffe_lite.backend.memory import Array
from pycaffe_lite.errors import WriteForbiddenError, located
from pycaffe_lite.layer.base import Blobs
from pycaffe_lite.layer.builtin import BuiltinLayer, exactly
from pycaffe_lite.permissions import Writes, file_writes

logger = logging.getLogger(__name__)


class FileWriter(BuiltinLayer):
    tops = exactly(0)
    path: str

    def is_differentiable(self, bottom_index: int) -> bool:
        return False

    def write(self, *given: Array) -> None:
        raise NotImplementedError

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        self.writes_at_setup = file_writes()
        self.has_warned = False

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
            self.write(*(blob.const_data for blob in bottom))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        pass
