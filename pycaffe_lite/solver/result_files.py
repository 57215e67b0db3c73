"""save_output_param: a test's detections, in the files that the data sets' own scorers read."""

from __future__ import annotations

import json
import math
import re
from typing import BinaryIO

import numpy as np

from pycaffe_lite import names
from pycaffe_lite.data.annotations.formats import read_label_map, read_names_and_sizes
from pycaffe_lite.data.augment.fitting import in_pixels
from pycaffe_lite.errors import CaffeError, require, require_known
from pycaffe_lite.files import replacing, using
from pycaffe_lite.graph.node import Node
from pycaffe_lite.layer.feeds.files import FileFeed
from pycaffe_lite.layer.feeds.writer import BACKUPS_BY_LAYER, require_earlier_output
from pycaffe_lite.logs import logger
from pycaffe_lite.net import Net
from pycaffe_lite.permissions import Writes, file_writes

# How a file of each format starts.
FORMATS = {
    "VOC": re.compile(rb".+ \S+( -?\d+){4}\r?\n"),
    "COCO": re.compile(rb'\[\s*(\]|\{\s*"image_id"[^}]*"score")'),
    "ILSVRC": re.compile(rb".+ \d+ \S+( -?\d+){4}\r?\n"),
}
HEAD_BYTES = 2**12


def for_net(net: Net) -> list[ResultFiles]:
    """Published nets name their authors' folders, so what cannot be saved is only a warning."""
    nodes = net._graph.nodes
    first = next((node.layer.position for node in nodes if isinstance(node.layer, FileFeed)), 0)
    found = []
    for node in nodes:
        param = node.message.detection_output_param.save_output_param
        if param.output_directory and param.output_format:
            try:
                require(file_writes() is Writes.DONE, "file writes are switched off")
                found.append(ResultFiles(node, first))
            except CaffeError as error:
                logger.warning("Layer %r does not save its detections: %s", node.name, error)
    return found


class ResultFiles:
    def __init__(self, node: Node, first_picture: int) -> None:
        self._node = node
        self._param = param = node.message.detection_output_param.save_output_param
        require_known("output_format", param.output_format, FORMATS)
        require(
            param.name_size_file and param.label_map_file,
            "it needs a name_size_file and a label_map_file",
        )
        self._pictures = list(read_names_and_sizes(param.name_size_file))
        self._names = {item.label: item.name for item in read_label_map(param.label_map_file).item}
        self._first = first_picture
        self._wanted = min(param.num_test_image or math.inf, len(self._pictures))
        self._seen = 0
        self._found: list[tuple[str, int, float, list[float]]] = []
        """A picture's name, a label, a score, and (x, y, width, height)."""

    def add_batch(self) -> None:
        rows = self._node.top[0].const_data[0, 0]
        for image in range(self._node.bottom[0].shape[0]):
            if self._seen >= self._wanted:
                return
            name, *size = self._pictures[(self._first + self._seen) % len(self._pictures)]
            own = rows[(rows[:, 0] == image) & (rows[:, 1] != -1)]
            boxes = in_pixels(own[:, 3:7], size, self._param.resize_param).astype(float)
            boxes[:, 2:] -= boxes[:, :2]
            for row, box in zip(own.tolist(), np.nan_to_num(boxes).round(2).tolist(), strict=True):
                self._found.append((name, int(row[1]), row[2], box))
            self._seen += 1

    def _texts(self) -> dict[str, str]:
        """By the end of the file's name."""
        form = self._param.output_format
        if form == "COCO":
            keys = "image_id", "category_id", "score", "bbox"
            rows = (
                (_as_id(name), _as_id(self._name(label)), *rest)
                for name, label, *rest in self._found
            )
            return {".json": json.dumps([dict(zip(keys, row, strict=True)) for row in rows])}
        background = self._node.message.detection_output_param.background_label_id
        lines: dict[str, list[str]] = {".txt": []}
        if form == "VOC":
            lines = {
                f"{name}.txt": [] for label, name in self._names.items() if label != background
            }
        for name, label, score, box in self._found:
            x, y, width, height = map(int, box)
            rest = f"{score:g} {x} {y} {x + width} {y + height}\n"
            if form == "VOC":
                lines.setdefault(f"{self._name(label)}.txt", []).append(f"{name} {rest}")
            else:
                lines[".txt"].append(f"{name} {label} {rest}")
        return {ending: "".join(own) for ending, own in lines.items()}

    def _name(self, label: int) -> str:
        return self._names.get(label, str(label))

    def _holds_results(self, file: BinaryIO) -> bool:
        return bool(FORMATS[self._param.output_format].match(file.read(HEAD_BYTES)))

    def write(self) -> None:
        try:
            require(
                self._seen == self._wanted, f"the test saw {self._seen} of {self._wanted} pictures"
            )
            with using(names.as_path(self._param.output_directory)) as folder:
                folder.mkdir(parents=True, exist_ok=True)
            prefix = self._param.output_name_prefix
            texts = {
                names.as_path(str(folder / f"{prefix}{ending}")): text
                for ending, text in self._texts().items()
            }
            for path in texts:
                require_earlier_output(path, self._holds_results)
            with BACKUPS_BY_LAYER[self._node.name].around(*texts):
                for path, text in texts.items():
                    with replacing(path) as partial:
                        partial.write_text(text, "utf-8", "surrogateescape")
        except CaffeError as error:
            logger.warning("Layer %r does not save its detections: %s", self._node.name, error)


def _as_id(name: str) -> str | int:
    return int(name) if name.isdecimal() else name
