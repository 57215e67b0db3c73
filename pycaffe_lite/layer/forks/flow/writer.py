"""FLOWriter: writes flows as Middlebury's .flo files."""

from __future__ import annotations

import os
import struct

from pycaffe_lite import names
from pycaffe_lite.errors import require
from pycaffe_lite.files import replacing, using
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.bases.layer import Blobs
from pycaffe_lite.layer.feeds.writer import BACKUPS_BY_LAYER, FileWriter, require_earlier_output
from pycaffe_lite.layer.registry import register_layer

SIGNATURE = b"PIEH"


@register_layer("FLOWriter")
class FLOWriter(FileWriter):
    """To `file`, or else to files that are numbered by the pass, and in a batch by the sample."""

    blocks = ("writer_param",)

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        super().prepare(bottom, top)
        param = self.layer_param.writer_param
        require(param.file or param.folder, "writer_param needs a file or a folder")
        self.path = names.as_path(param.file or param.folder)
        self.passes = 0

    def write(self, *given: Array) -> None:
        param, (flows,) = self.layer_param.writer_param, given
        require(flows.ndim == 4 and flows.shape[1] == 2, f"a flow cannot be {flows.shape}")
        require(len(flows) == 1 or not param.file, "a batch needs a folder, and not a file")
        for index, flow in enumerate(flows):
            path = self.path
            if not param.file:
                number = f"{self.passes:07d}" + f"({index:03d})" * (len(flows) > 1)
                with using(path) as folder:
                    folder.mkdir(parents=True, exist_ok=True)
                path = os.path.join(
                    path, names.as_path(f"{param.prefix}{number}{param.suffix}.flo")
                )
            header = struct.pack("<4s2i", SIGNATURE, flow.shape[2], flow.shape[1])
            require_earlier_output(path, lambda file: file.read(len(SIGNATURE)) == SIGNATURE)
            with BACKUPS_BY_LAYER[self.name].around(path), replacing(path) as partial:
                partial.write_bytes(header + flow.transpose(1, 2, 0).astype("<f4").tobytes())
        self.passes += 1
