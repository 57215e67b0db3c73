"""Exports a layer that has no exporter of its own, by translating its program.

A program knows its sizes, so a net with such a layer gets a fixed batch. Each memory is a flat
wire, and a view of it that is not dense is a look-up by computed places.
"""

from __future__ import annotations

import numpy as np

from pycaffe_lite.errors import UnsupportedError
from pycaffe_lite.export.builder import INT, Builder, Wire, Wires
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.epilogue import NO_EPILOGUE
from pycaffe_lite.ir.memory import Memory
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.compute import ComputeLayer, Shapes


def by_program(onnx: Builder, layer: ComputeLayer, x: Wires, shapes: Shapes) -> Wires:
    if onnx.dynamic_size:
        raise UnsupportedError("its export holds its sizes, which therefore cannot be free")
    twin, results = layer.resolved_for(shapes)
    bottom = [Tensor.empty(shape, layer.blobs.dtype) for shape in shapes]
    top = [Tensor.empty(shape, layer.blobs.dtype) for shape in results[: layer.top_count]]
    program = Program()
    twin.describe_forward(program, bottom, top)
    memories = _Memories(onnx)
    for tensor, wire in zip(bottom, x, strict=True):
        memories.write(tensor, wire)
    for op in program.ops:
        _translate(onnx, memories, op)
    return list(map(memories.read, top))


class _Memories:
    def __init__(self, onnx: Builder) -> None:
        self._onnx = onnx
        self._wires: dict[Memory, tuple[Wire, int]] = {}  # with their lengths

    def _places(self, tensor: Tensor) -> Wire:
        """Through Identity, so that the file holds only a vector for each axis."""
        places = self._onnx("Identity", [tensor.offset])
        for axis, (size, stride) in enumerate(zip(tensor.shape, tensor.strides, strict=True)):
            steps = np.arange(size) * stride
            places = places + steps.reshape(-1, *[1] * (len(tensor.shape) - axis - 1))
        return places.reshape(-1)

    def read(self, tensor: Tensor) -> Wire:
        if tensor.memory not in self._wires:
            return self._onnx.constant(tensor)
        wire, length = self._wires[tensor.memory]
        if not (tensor.is_dense and tensor.size == length):
            wire = self._onnx("Gather", wire, self._places(tensor))
        return wire.reshape(*tensor.shape)

    def write(self, tensor: Tensor, values: Wire) -> None:
        onnx, length = self._onnx, tensor.memory.capacity
        flat = values.reshape(-1)
        if not (tensor.is_dense and tensor.size == length):
            before = self._wires.get(tensor.memory)
            blank = before[0] if before else onnx("Expand", 0.0, [length])
            flat = onnx("ScatterElements", blank, self._places(tensor), flat, axis=0)
        self._wires[tensor.memory] = flat, length

    def operands(self, op: ops.Map | ops.Reduce, shape: Shape) -> list[Wire]:
        """The formula's results, each in this shape."""
        inputs = [self.read(each) if isinstance(each, Tensor) else each for each in op.inputs]
        results = self._onnx.traced(op.formula, *inputs)
        return [self._onnx("Expand", result, np.array(shape, int)) for result in results]


def _translate(onnx: Builder, memories: _Memories, op: ops.Op) -> None:
    match op:
        case ops.Map():
            results = memories.operands(op, op.outputs[0].shape)
            for output, result in zip(op.outputs, results, strict=True):
                memories.write(output, result)
        case ops.Reduce():
            tensors = (each for each in (*op.inputs, op.output) if isinstance(each, Tensor))
            shape = np.broadcast_shapes(*(each.shape for each in tensors))
            kept = (1,) * (len(shape) - len(op.output.shape)) + op.output.shape
            axes = [axis for axis, size in enumerate(kept) if size != shape[axis]]
            (y,) = memories.operands(op, shape)
            if axes:
                y = (
                    onnx("ReduceSum", y, axes)
                    if op.fold == "sum"
                    else onnx("ReduceMax", y, axes=axes)
                )
            memories.write(op.output, y + memories.read(op.output) if op.accumulate else y)
        case ops.MatMul(accumulate=False):
            y = onnx("MatMul", memories.read(op.a), memories.read(op.b))
            memories.write(op.output, y + memories.read(op.bias) if op.bias else y)
        case ops.Convolve(direction=ops.Direction.FORWARD) if op.epilogue == NO_EPILOGUE:
            settings = {
                "pads": op.windows.pad * 2,
                "strides": op.windows.stride,
                "group": op.groups,
            }
            y = onnx("Conv", memories.read(op.image), memories.read(op.weights), **settings)
            memories.write(op.output, y)
        case ops.Gather(action="take") if len(op.indices.shape) == 1:
            indices = onnx("Clip", memories.read(op.indices).cast(INT), 0, op.table.shape[1] - 1)
            memories.write(op.rows, onnx("Gather", memories.read(op.table), indices, axis=1))
        case ops.Resample():
            for each in op.passes():
                _translate(onnx, memories, each)
        case ops.Noise():
            raise UnsupportedError("it draws at random: export a net in the TEST phase")
        case ops.Check():
            pass
        case _:
            raise UnsupportedError(f"it needs the operation {type(op).__name__}, which ONNX lacks")
