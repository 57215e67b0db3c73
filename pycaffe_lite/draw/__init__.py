"""Draws a net as DOT, SVG or any picture that Pillow writes. Graphviz is not needed."""

from __future__ import annotations

import os
from typing import Any

from pycaffe_lite.draw import layout, render
from pycaffe_lite.draw.diagram import Diagram, diagram_of
from pycaffe_lite.errors import import_extra, require
from pycaffe_lite.files import FilePath, replacing
from pycaffe_lite.graph.recovery import recover
from pycaffe_lite.proto.caffe_pb2 import NetParameter
from pycaffe_lite.proto.reading import holds_weights, read_net

__all__ = ["draw_net", "draw_net_to_file", "get_pydot_graph"]


def _read(source: NetParameter | FilePath) -> NetParameter:
    is_weights = isinstance(source, (str, os.PathLike)) and holds_weights(source)
    return recover(source).net if is_weights else read_net(source)  # type: ignore[arg-type]


def draw_net(
    caffe_net: NetParameter | FilePath,
    rankdir: str = "LR",
    ext: str = "png",
    phase: int | None = None,
    display_lrm: bool = False,
) -> bytes:
    """`rankdir` is LR, RL, TB or BT. `phase` chooses layers, and `display_lrm` adds lr_mult.

    A path may be a prototxt's or a caffemodel's.
    """
    require(rankdir in ("LR", "RL", "TB", "BT"), f"rankdir is LR, RL, TB or BT, not {rankdir!r}")
    diagram: Diagram = diagram_of(_read(caffe_net), phase, display_lrm)
    if ext.lower() in ("dot", "gv", "raw"):
        return render.dot(diagram, rankdir).encode()
    placed = layout.place(diagram, rankdir)
    return render.svg(placed).encode() if ext.lower() == "svg" else render.raster(placed, ext)


def draw_net_to_file(
    caffe_net: NetParameter | FilePath,
    filename: FilePath,
    rankdir: str = "LR",
    phase: int | None = None,
    display_lrm: bool = False,
) -> None:
    """The file's extension chooses the format."""
    content = draw_net(caffe_net, rankdir, os.path.splitext(filename)[1][1:], phase, display_lrm)
    with replacing(filename) as partial:
        partial.write_bytes(content)


def get_pydot_graph(
    caffe_net: NetParameter | FilePath,
    rankdir: str = "LR",
    label_edges: bool = True,
    phase: int | None = None,
    display_lrm: bool = False,
) -> Any:
    """The net as a `pydot.Dot`. This needs the `plot` extra."""
    pydot = import_extra("pydot", "plot")
    diagram = diagram_of(read_net(caffe_net), phase, display_lrm)
    return pydot.graph_from_dot_data(render.dot(diagram, rankdir, label_edges))[0]
