"""`summary`: shapes, parameters and operations, read from the layers' programs. Nothing is run."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from math import prod

import numpy as np

from pycaffe_lite.blob import Blob
from pycaffe_lite.cli import flags
from pycaffe_lite.errors import FileError, located
from pycaffe_lite.graph.node import Node
from pycaffe_lite.graph.rules import choose_state
from pycaffe_lite.graph.runner import Runner
from pycaffe_lite.graph.splits import is_inserted
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.loops import broadcast_loops
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import SourceLayer
from pycaffe_lite.layer.bases.compute import ComputeLayer
from pycaffe_lite.layer.bases.layer import Layer
from pycaffe_lite.layer.registry import builtin_class, instantiate
from pycaffe_lite.names import printable
from pycaffe_lite.permissions import without_file_writes
from pycaffe_lite.proto.caffe_pb2 import LayerParameter, Phase
from pycaffe_lite.proto.outline import type_of
from pycaffe_lite.proto.reading import holds_weights, read_net, read_weights


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="the net's prototxt, or a caffemodel")
    flags.add_phase(parser, "TEST")
    flags.add_state(parser)


class Unknown(Layer):
    """Stands in where shapes would need a Python layer's code, or a data file that is absent."""


class _Builder:
    def __init__(self) -> None:
        self._unknown_blobs: set[str] = set()

    def __call__(self, message: LayerParameter) -> Layer:
        if self._unknown_blobs.isdisjoint(message.bottom) and (cls := builtin_class(message.type)):
            try:
                if issubclass(cls, SourceLayer):
                    cls(message).setup([], [Blob() for _ in message.top])
                return instantiate(message)
            except FileError:
                pass
        self._unknown_blobs.update(message.top)
        message.ClearField("param")
        return Unknown()


def _operations(op: ops.Op) -> int:
    """A multiplication and an addition count as two."""
    match op:
        case ops.Convolve():
            return 2 * op.output.size * prod(op.weights.shape[1:])
        case ops.MatMul():
            return 2 * op.output.size * op.a.shape[1]
        case ops.Pool():
            return op.pooled.size * prod(op.kernel)
        case ops.Resample():
            return 2 * op.result.size * (len(op.rows.weights) + len(op.columns.weights))
        case ops.Map() | ops.Reduce():
            tensors = [x for x in (*op.reads(), *op.writes()) if isinstance(x, Tensor)]
            steps = sum(bool(term.sources) for term in op.formula.terms) + isinstance(
                op, ops.Reduce
            )
            return steps * prod(loop.size for loop in broadcast_loops(tensors))
    return 0


def _counts(node: Node) -> tuple[int, int]:
    layer, program = node.layer, Program()
    if isinstance(layer, ComputeLayer):
        layer.reshape(node.bottom, node.top)
        layer.describe_forward(
            program, *([b._tensor() for b in side] for side in (node.bottom, node.top))
        )
    owned = (blob for index, blob in enumerate(layer.blobs) if index not in node.borrowed)
    return sum(blob.count for blob in owned), sum(map(_operations, program.ops))


@without_file_writes()
def summary(options: Namespace) -> None:
    """List each layer's output shapes, parameters and operations, without allocating the net.

    For a caffemodel, list the weights that it holds.
    """
    if holds_weights(options.model):
        _list_weights(options.model)
    else:
        _list_layers(options)


def _list_weights(path: str) -> None:
    rows = [["Layer", "Type", "Weights", "Parameters"]]
    total = 0
    for stored in read_weights(path):
        with located(path, stored.name):
            kind = type_of(stored)
        if is_inserted(kind, stored.name):
            continue
        blobs = stored.blobs.values()
        count = sum(blob.data.size for blob in blobs)
        total += count
        shapes = _shapes(blob.shape for blob in blobs)
        rows.append([printable(stored.name), printable(kind) or "?", shapes, f"{count:,}"])
    _print_table([*rows, ["Total", "", "", f"{total:,}"]])


def _list_layers(options: Namespace) -> None:
    message = read_net(options.model)
    choose_state(message, Phase.Value(options.phase), options.level, options.stage)
    written = {layer.name for layer in message.layer}
    graph = Runner(message, np.dtype(np.float32), options.model, _Builder())
    rows, totals = [["Layer", "Type", "Output shape", "Parameters", "Operations"]], [0, 0]
    for node in (node for node in graph.nodes if node.name in written):
        name = printable(node.name)
        if isinstance(node.layer, Unknown):
            rows.append([name, node.message.type, "?", "?", "?"])
            continue
        counts = _counts(node)
        totals = [total + count for total, count in zip(totals, counts, strict=True)]
        shapes = _shapes(blob.shape for blob in node.top)
        rows.append([name, node.message.type, shapes, *(f"{count:,}" for count in counts)])
    rows.append(["Total", "", "", *(f"{total:,}" for total in totals)])
    _print_table(rows)
    if any(isinstance(node.layer, Unknown) for node in graph.nodes):
        print("? needs a Python layer (not imported) or a missing file; totals leave it out.")


def _shapes(shapes: Iterable[Shape]) -> str:
    return ", ".join(" x ".join(map(str, shape)) or "scalar" for shape in shapes)


def _print_table(rows: list[list[str]]) -> None:
    """Three columns of words, and then numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, "<<<>>", widths, strict=False)
        print(*(f"{cell:{side}{width}}" for cell, side, width in cells), sep="  ")
