"""Layers with no bottoms and no files: Input, Parameter and DummyData."""

from __future__ import annotations

from collections.abc import Sequence

from pycaffe_lite.errors import require
from pycaffe_lite.filler import fill_on_first_use
from pycaffe_lite.ir.program import Program
from pycaffe_lite.layer.bases.builtin import SourceLayer, exactly
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.bases.layer import Blobs
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto.caffe_pb2 import FillerParameter


def _one_for_each(values: Sequence[object], what: str, tops: int) -> None:
    require(len(values) in (0, 1, tops), f"{what} is given {len(values)} times for {tops} tops")


@register_layer("Input")
class Input(SourceLayer):
    """The caller fills the tops, and may reshape them."""

    blocks = ("input_param",)

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        shapes = self.layer_param.input_param.shape
        _one_for_each(shapes, "shape", len(top))
        for index, blob in enumerate(top if shapes else []):
            blob.reshape(shapes[index % len(shapes)].dim)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        pass


@register_layer("DummyData")
class DummyData(SourceLayer):
    """Constant tops are filled once, and the others before every pass."""

    blocks = ("dummy_data_param",)

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.dummy_data_param
        legacy = param.num, param.channels, param.height, param.width
        require(
            not any(legacy) if param.shape else all(legacy),
            "give either shape, or all of num, channels, height and width",
        )
        for name in "shape", "data_filler", "num", "channels", "height", "width":
            _one_for_each(getattr(param, name), name, len(top))
        fillers = param.data_filler or [FillerParameter()]
        self.fillers = [fillers[index % len(fillers)] for index in range(len(top))]
        for index, blob in enumerate(top):
            if param.shape:
                blob.reshape(param.shape[index % len(param.shape)].dim)
            else:
                blob.reshape([sizes[index % len(sizes)] for sizes in legacy])
            fill_on_first_use(blob, self.fillers[index])

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        for blob, filler in zip(top, self.fillers, strict=True):
            if filler.type != "constant":
                fill_on_first_use(blob, filler)


@register_layer("Parameter")
class Parameter(ComputeLayer):
    """The top is a learned blob."""

    blocks = ("parameter_param",)
    bottoms = exactly(0)

    def resolve(self, bottom: Shapes) -> Shapes:
        shape = tuple(self.layer_param.parameter_param.shape.dim)
        self.expect_weights((shape, self.layer_param.parameter_param.blob_filler))
        return [shape]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        program.copy(top[0], self.weights[0].data)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        total = self.weights[0].diff
        program.map(total, lambda total, dy: total + dy, total, top[0].diff)
