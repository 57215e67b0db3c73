"""Inception v3, under the names of its TensorFlow weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pycaffe_lite.model_libs.blocks import ConvBNLayer, InceptionTower
from pycaffe_lite.net_spec import NetSpec
from pycaffe_lite.net_spec import layers as L

Step = dict[str, Any]
HALVING = {"pool": "MAX", "kernel_size": 3, "pad": 0, "stride": 2}


def _same(width: int, height_of_kernel: int = 1, width_of_kernel: int | None = None) -> Step:
    kernel = [height_of_kernel, width_of_kernel or height_of_kernel]
    return {
        "num_output": width,
        "kernel_size": kernel,
        "pad": [n // 2 for n in kernel],
        "stride": 1,
    }


def _valid(width: int, stride: int) -> Step:
    return {"num_output": width, "kernel_size": 3, "pad": 0, "stride": stride}


def _pooled(width: int, method: str = "AVE") -> list[Step]:
    return [{"pool": method, "kernel_size": 3, "pad": 1, "stride": 1}, _same(width)]


def _named(steps: Sequence[Step]) -> list[Step]:
    """conv, conv_1, conv_2, ..., and likewise pool."""
    kinds = ["pool" if "pool" in step else "conv" for step in steps]
    numbers = (kinds[:index].count(kind) for index, kind in enumerate(kinds))
    names = (
        f"{kind}_{number}" if number else kind for kind, number in zip(kinds, numbers, strict=True)
    )
    return [step | {"name": name} for step, name in zip(steps, names, strict=True)]


def _modules() -> list[list[tuple[str, list[Step]]]]:
    """Each tower has what it adds to its module's name."""

    def usual(*towers: list[Step]) -> list[tuple[str, list[Step]]]:
        return list(zip(("", "/tower", "/tower_1", "/tower_2"), towers, strict=False))

    def sevens(width: int) -> list[tuple[str, list[Step]]]:
        tall, wide = _same(width, 7, 1), _same(width, 1, 7)
        short = [_same(width), wide, _same(192, 7, 1)]
        return usual(
            [_same(192)], short, [_same(width), tall, wide, tall, _same(192, 1, 7)], _pooled(192)
        )

    threes = [_same(64), _same(96, 3), _same(96, 3)]
    factored = [_same(192), _same(192, 1, 7), _same(192, 7, 1), _valid(192, 2)]
    return [
        *(usual([_same(64)], [_same(48), _same(64, 5)], threes, _pooled(n)) for n in (32, 64, 64)),
        [*usual([_valid(384, 2)], [*threes[:2], _valid(96, 2)]), ("", [HALVING])],
        *map(sevens, (128, 160, 160, 192)),
        [("/tower", [_same(192), _valid(320, 2)]), ("/tower_1", factored), ("", [HALVING])],
        *(
            usual([_same(320)], [_same(384)], [_same(448), _same(384, 3)], _pooled(192, method))
            for method in ("AVE", "MAX")
        ),
    ]


def InceptionV3Body(
    net: NetSpec, from_layer: str, output_pred: bool = False, **bn_param: Any
) -> NetSpec:
    """Inception v3, to mixed_10/join or with `output_pred` to softmax_prob."""
    stem = _valid(32, 2), _valid(32, 1), _same(64, 3), HALVING, _same(80), _valid(192, 1), HALVING
    for step in _named(stem):
        name = step.pop("name")
        if "pool" in step:
            net[name] = L.Pooling(net[from_layer], **step)
        else:
            ConvBNLayer(net, from_layer, name, True, True, use_scale=False, **step, **bn_param)
        from_layer = name
    for number, towers in enumerate(_modules()):
        module = f"mixed_{number}" if number else "mixed"
        tops = []
        for ending, steps in towers:
            tower, named = module + ending, _named(steps)
            tops.append(InceptionTower(net, from_layer, tower, named, **bn_param))
            if number >= 9 and ending in ("/tower", "/tower_1"):  # these end in two branches
                last, fork = f"{tower}/{named[-1]['name']}", f"{tower}/mixed"
                branches = _named([_same(384, 1, 3), _same(384, 3, 1)])
                ends = [InceptionTower(net, last, fork, [each], **bn_param) for each in branches]
                tops[-1] = net[fork] = L.Concat(*ends, axis=1)
        from_layer = f"{module}/join"
        net[from_layer] = L.Concat(*tops, axis=1)
    if output_pred:
        net.pool_3 = L.Pooling(net[from_layer], pool="AVE", kernel_size=8, pad=0, stride=1)
        net.softmax = L.InnerProduct(net.pool_3, num_output=1008)
        net.softmax_prob = L.Softmax(net.softmax)
    return net
