"""Dropout: in training, zeroes elements at random and enlarges the rest to keep the mean."""

from __future__ import annotations

from pycaffe_lite.errors import require
from pycaffe_lite.ir import coordinates, forms, ops
from pycaffe_lite.ir.formula import product
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto import caffe_pb2


@register_layer("Dropout")
class Dropout(ComputeLayer):
    blocks = ("dropout_param",)
    works_in_place = True
    fixed_map = coordinates.KEPT

    def resolve(self, bottom: Shapes) -> Shapes:
        param, is_training = self.layer_param.dropout_param, self.phase == caffe_pb2.TRAIN
        self.ratio = ratio = param.dropout_ratio
        require(0 <= ratio < 1, f"dropout_ratio must be at least 0 and under 1, not {ratio:g}")
        self.drops = (is_training or param.sample_weights_test) and ratio > 0
        if param.scale_train:
            self.gain = 1 / (1 - ratio) if self.drops else 1.0
        else:
            self.gain = 1.0 if self.drops else 1 - ratio
        return bottom

    def form(self) -> forms.Form | None:
        if self.drops:
            return None
        return forms.Identity() if self.gain == 1 else forms.ChannelAffine(self.gain)

    def _describe(self, program: Program, output: Tensor, source: Tensor) -> None:
        if self.drops:
            program.map(
                output,
                lambda x, draw, ratio, gain: x * (draw >= ratio) * gain,
                source,
                self.scratch("draws", source.shape),
                self.ratio,
                self.gain,
            )
        elif self.gain == 1:
            program.copy(output, source)
        else:
            program.map(output, product, source, self.gain)

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        if self.drops:
            program.add(ops.Noise(self.scratch("draws", top[0].shape)))
        self._describe(program, top[0], bottom[0])

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        self._describe(program, bottom[0].diff, top[0].diff)
