"""The video forks' names for convolution and pooling over (N, C, frames, H, W)."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from pycaffe_lite.errors import require
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.ir.windows import pooling_grid
from pycaffe_lite.layer.bases.builtin import Stored, exactly
from pycaffe_lite.layer.bases.compute import Pairs, Shapes, Tensors
from pycaffe_lite.layer.parts.volume_pooler import VolumePooler
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.convolution import Convolution
from pycaffe_lite.layer.stock.pooling import Pooling
from pycaffe_lite.proto.caffe_pb2 import ConvolutionParameter, PoolingParameter
from pycaffe_lite.proto.fields import assign


def _require_volume(shape: Shape) -> None:
    require(len(shape) == 5, f"the bottom needs the axes (N, C, frames, H, W), and is {shape}")


def _pooling_settings(method: int, *window: Sequence[int]) -> PoolingParameter:
    settings = PoolingParameter()
    assign(settings, "pool", method)
    for name, values in zip(("kernel_size", "stride", "pad"), window, strict=True):
        if values:
            assign(settings, name, list(values))
    return settings


@register_layer("Convolution3D")
class Convolution3D(Convolution):
    blocks = ("convolution3d_param",)

    def adapt(self, stored: Stored) -> Stored:
        """The bias has five axes there."""
        return stored | self.reshaped({index: stored[index] for index in stored.keys() & {1}})

    def settings(self) -> ConvolutionParameter:
        param = self.layer_param.convolution3d_param
        return ConvolutionParameter(
            num_output=param.num_output,
            bias_term=param.bias_term,
            kernel_size=[param.kernel_depth, param.kernel_size, param.kernel_size],
            stride=[param.temporal_stride, param.stride, param.stride],
            pad=[param.temporal_pad, param.pad, param.pad],
            weight_filler=param.weight_filler,
            bias_filler=param.bias_filler,
        )

    def resolve(self, bottom: Shapes) -> Shapes:
        _require_volume(bottom[0])
        return super().resolve(bottom)


@register_layer("NdConvolution")
class NdConvolution(Convolution):
    """Drops the spatial axes of size 1 from its top."""

    bottoms = tops = exactly(1)

    def settings(self) -> ConvolutionParameter:
        param = ConvolutionParameter()
        param.CopyFrom(self.layer_param.convolution_param)
        require(param.kernel_shape.dim, "kernel_shape is missing")
        assign(param, "kernel_size", list(param.kernel_shape.dim))
        assign(param, "stride", list(param.stride_shape.dim))
        assign(param, "pad", list(param.pad_shape.dim))
        return param

    def resolve(self, bottom: Shapes) -> Shapes:
        (self.whole_shape,) = super().resolve(bottom)
        return [self.whole_shape[:2] + tuple(size for size in self.whole_shape[2:] if size != 1)]

    def form(self) -> None:
        return None

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        super().describe_forward(program, bottom, [top[0].reshape(*self.whole_shape)])

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        super().describe_backward(program, [top[0].reshape(*self.whole_shape)], bottom)


@register_layer("NdPooling")
class NdPooling(Pooling):
    def settings(self) -> PoolingParameter:
        param = self.layer_param.pooling_param
        require(param.kernel_shape.dim, "kernel_shape is missing")
        window = param.kernel_shape, param.stride_shape, param.pad_shape
        return _pooling_settings(param.pool, *(shape.dim for shape in window))


@register_layer("Pooling3D")
class Pooling3D(Pooling):
    """C3D gives the time's settings as kernel_depth and temporal_stride, and P3D as kernel_l."""

    blocks = ("pooling3d_param",)

    def settings(self) -> PoolingParameter:
        param = self.layer_param.pooling3d_param
        given = {field.name for field, _ in param.ListFields()}
        of_c3d = given & {"kernel_depth", "temporal_stride"}
        of_p3d = given & {"kernel_l", "stride_l", "pad_l"}
        require(not (of_c3d and of_p3d), f"{sorted(of_c3d | of_p3d)} mixes two forks' settings")

        def sides(name: str) -> list[int]:
            own = (name.removesuffix("_size") + axis for axis in ("_h", "_w"))
            return [getattr(param, each if each in given else name) for each in own]

        kernel = [param.kernel_depth or param.kernel_l, *sides("kernel_size")]
        stride = [param.temporal_stride if of_c3d else param.stride_l, *sides("stride")]
        settings = _pooling_settings(param.pool, kernel, stride, [param.pad_l, *sides("pad")])
        settings.global_pooling = param.global_pooling
        return settings

    def resolve(self, bottom: Shapes) -> Shapes:
        _require_volume(bottom[0])
        shapes = super().resolve(bottom)
        param, window = self.layer_param.pooling3d_param, self.window
        self.keeps_last_window = bool(param.kernel_depth and param.pad and param.pool == param.AVE)
        if not (window and self.keeps_last_window):
            return shapes
        # C3D keeps a last window that starts in the padding, which Caffe drops.
        leading, image = bottom[0][:2], bottom[0][2:]
        padded = tuple(size + 2 * pad for size, pad in zip(image, window.pad, strict=True))
        grid = pooling_grid(window.windows(padded)._replace(pad=(0, 0, 0)), rounds_up=True)
        self.pooler = VolumePooler(self, prod(leading), window, image, grid)
        return [leading + grid]
