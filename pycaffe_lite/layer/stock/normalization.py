"""BatchNorm and MVN: layers that subtract a mean and divide by a deviation."""

from __future__ import annotations

from math import prod

from pycaffe_lite.ir import coordinates, forms, ops
from pycaffe_lite.ir.formula import Symbol, identity, product, sqrt, square, trace, where
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import Stored
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto import caffe_pb2


def gain_of(variance: Symbol, eps: Symbol) -> Symbol:
    return 1 / sqrt(variance + eps)


def _from_running_sums(
    means: Symbol, variances: Symbol, weight: Symbol, eps: Symbol
) -> tuple[Symbol, Symbol]:
    factor = where(weight == 0, 0, 1 / weight)
    return means * factor, gain_of(variances * factor, eps)


def _added_moments(
    means: Symbol, variances: Symbol, mean: Symbol, variance: Symbol, decay: Symbol, unbias: Symbol
) -> tuple[Symbol, Symbol]:
    return means * decay + mean, variances * decay + variance * unbias


def settings_for_five_blobs(stored: Stored) -> caffe_pb2.LayerParameter | None:
    """NVIDIA's adds a scale and a shift. If they come first, the last blob is a number."""
    if stored.keys() not in (set(range(4)), set(range(5))):
        return None
    if 4 not in stored or stored[4].data.size == 1:
        return caffe_pb2.LayerParameter(fork="nvidia-0.15")
    settings = caffe_pb2.BatchNormParameter(scale_bias=True)
    return caffe_pb2.LayerParameter(batch_norm_param=settings)


class Standardizer(ComputeLayer):
    """y = (x - mean) * gain, with both constant along the axes where `stat_shape` has length 1."""

    works_in_place = True
    stat_shape: Shape
    fixed_map = coordinates.KEPT

    def stat(self, name: str) -> Tensor:
        return self.scratch(name, self.stat_shape)

    def share(self, x: Tensor) -> float:
        """One over the number of values behind each statistic."""
        return prod(self.stat_shape) / max(x.size, 1)

    def describe_mean(self, program: Program, name: str, x: Tensor) -> Tensor:
        program.sum(self.stat(name), identity, x)
        program.map(self.stat(name), product, self.stat(name), self.share(x))
        return self.stat(name)

    def describe_moments(self, program: Program, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = self.describe_mean(program, "mean", x), self.stat("variance")
        program.sum(variance, lambda x, mean: square(x - mean), x, mean)
        program.map(variance, product, variance, self.share(x))
        return mean, variance

    def describe_standardizing(self, program: Program, x: Tensor, y: Tensor) -> None:
        program.map(
            y, lambda x, mean, gain: (x - mean) * gain, x, self.stat("mean"), self.stat("gain")
        )

    def describe_batch_gradient(self, program: Program, dx: Tensor, y: Tensor, dy: Tensor) -> None:
        """For statistics that were taken from x itself."""
        total, along_y = self.stat("total"), self.stat("along y")
        program.sum(total, identity, dy)
        program.sum(along_y, product, y, dy)
        program.map(
            dx,
            lambda y, dy, total, along_y, gain, share: (
                (dy - total * share - y * (along_y * share)) * gain
            ),
            *(y, dy, total, along_y, self.stat("gain"), self.share(y)),
        )


@register_layer("BatchNorm")
class BatchNorm(Standardizer):
    """The blobs are decayed sums of the mean, of the unbiased variance, and of ones."""

    blocks = ("batch_norm_param",)
    statistics = (0, 1, 2)

    def adapt(self, stored: Stored) -> Stored | caffe_pb2.LayerParameter:
        """Caffe never stores statistics beside a count of 0, and NVIDIA's 0.16 does."""
        if stored.keys() == {0, 1, 2} and stored[1].data.any() and not stored[2].data.any():
            return caffe_pb2.LayerParameter(fork="nvidia")
        return settings_for_five_blobs(stored) or stored

    def resolve(self, bottom: Shapes) -> Shapes:
        param, shape = self.layer_param.batch_norm_param, bottom[0]
        channels = shape[1] if len(shape) > 1 else 1
        self.view, self.stat_shape = (prod(shape[:1]), channels, prod(shape[2:])), (channels, 1)
        self.uses_stored = self.phase == caffe_pb2.TEST
        if param.HasField("use_global_stats"):
            self.uses_stored = param.use_global_stats
        self.has_memory = not self.uses_stored
        self.expect_weights(*((size, 0) for size in [(channels,), (channels,), (1,)]))
        return bottom

    def form(self) -> forms.BatchNorm:
        statistics = mean, _, gain = self.stat("mean"), self.stat("variance"), self.stat("gain")
        eps = self.layer_param.batch_norm_param.eps
        sums = [Tensor(data.memory, (data.size, 1)) for data, _, _ in self.weights]
        if self.uses_stored:
            stored = ops.Map((mean, gain), trace(_from_running_sums, 4), (*sums, eps))
            return forms.BatchNorm(*statistics, eps, stored)
        return forms.BatchNorm(*statistics, eps, None, self._updates(*sums))

    def _updates(self, means: Tensor, variances: Tensor, weight: Tensor) -> list[ops.Op]:
        count = self.view[0] * self.view[2]
        unbias = count / max(count - 1, 1)
        decay = self.layer_param.batch_norm_param.moving_average_fraction
        moments = self.stat("mean"), self.stat("variance")
        program = Program()
        program.map(weight, lambda weight, decay: weight * decay + 1, weight, decay)
        program.map((means, variances), _added_moments, means, variances, *moments, decay, unbias)
        return program.ops

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        form = self.form()
        x = bottom[0].reshape(*self.view)
        if form.stored:
            program.add(form.stored)
        elif x.size:
            self.describe_moments(program, x)
            program.map(form.gain, gain_of, form.variance, form.eps)
            program.ops += form.updates
        self.describe_standardizing(program, x, top[0].reshape(*self.view))

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x, y = bottom[0].reshape(*self.view), top[0].reshape(*self.view)
        if x.wanted and self.uses_stored:
            program.map(x.diff, product, y.diff, self.stat("gain"))
        elif x.wanted:
            self.describe_batch_gradient(program, x.diff, y.data, y.diff)


@register_layer("MVN")
class MVN(Standardizer):
    """Standardizes each plane, or each sample. eps is added after the square root."""

    blocks = ("mvn_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        self.axis = min(1 if self.layer_param.mvn_param.across_channels else 2, len(bottom[0]))
        self.stat_shape = prod(bottom[0][: self.axis]), 1
        return [bottom[0] + (1,) * (4 - len(bottom[0]))]  # Caffe's top has four axes

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        param, x, y = (
            self.layer_param.mvn_param,
            bottom[0].grouped(self.axis),
            top[0].grouped(self.axis),
        )
        if param.normalize_variance:
            _, variance = self.describe_moments(program, x)
            program.map(self.stat("gain"), lambda v, eps: 1 / (sqrt(v) + eps), variance, param.eps)
            self.describe_standardizing(program, x, y)
        else:
            self._describe_centring(program, x, y)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        dx, y = bottom[0].diff.grouped(self.axis), top[0].grouped(self.axis)
        if self.layer_param.mvn_param.normalize_variance:
            self.describe_batch_gradient(program, dx, y.data, y.diff)
        else:
            self._describe_centring(program, y.diff, dx)

    def _describe_centring(self, program: Program, x: Tensor, y: Tensor) -> None:
        program.map(y, lambda x, mean: x - mean, x, self.describe_mean(program, "mean", x))
