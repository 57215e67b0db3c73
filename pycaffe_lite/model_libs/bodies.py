"""VGG-16 and the ResNets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pycaffe_lite.model_libs.blocks import FROZEN, ConvBNLayer, ResBody, plain_weights
from pycaffe_lite.net_spec import NetSpec
from pycaffe_lite.net_spec import layers as L

VGG_STAGES = (2, 64), (2, 128), (3, 256), (3, 512), (3, 512)  # convolutions, and their width


def _same_size(kernel: int, dilation: int) -> dict[str, int]:
    window = {"kernel_size": kernel, "pad": kernel // 2 * dilation}
    return window | {"dilation": dilation} if dilation > 1 else window


def VGGNetBody(
    net: NetSpec,
    from_layer: str,
    need_fc: bool = True,
    fully_conv: bool = False,
    reduced: bool = False,
    dilated: bool = False,
    nopool: bool = False,
    dropout: bool = True,
    freeze_layers: Sequence[str] = (),
    dilate_pool4: bool = False,
) -> NetSpec:
    """VGG-16, to relu5_3 or with `need_fc` to relu7. SSD's is fully_conv, reduced and dilated."""
    top = net[from_layer]
    dilation = 1
    for stage, (count, width) in enumerate(VGG_STAGES, 1):
        for index in range(1, count + 1):
            made = L.Convolution(
                top, num_output=width, **_same_size(3, dilation), **plain_weights()
            )
            net[f"conv{stage}_{index}"] = made
            top = net[f"relu{stage}_{index}"] = L.ReLU(made, in_place=True)
        if stage == 5 and not need_fc:
            break
        keeps_size = {4: dilate_pool4 and not nopool, 5: dilated}.get(stage, False)
        if nopool:
            window = _same_size(3, 1) | {"stride": 1 if keeps_size else 2}
            top = L.Convolution(top, num_output=width, **window, **plain_weights())
            net[f"conv{stage}_{count + 1}"] = top
        else:
            window = (
                _same_size(3, 1) | {"stride": 1} if keeps_size else {"kernel_size": 2, "stride": 2}
            )
            top = net[f"pool{stage}"] = L.Pooling(top, pool="MAX", **window)
        dilation *= 1 + keeps_size
    windows = (
        _same_size(3, 3 * dilation) if reduced else _same_size(7, dilation),
        {"kernel_size": 1},
    )
    for number, window in enumerate(windows if need_fc else (), 6):
        if fully_conv:
            made = L.Convolution(
                top, num_output=1024 if reduced else 4096, **window, **plain_weights()
            )
        else:
            made = L.InnerProduct(top, num_output=4096)
        net[f"fc{number}"] = made
        top = net[f"relu{number}"] = L.ReLU(made, in_place=True)
        if dropout:
            net[f"drop{number}"] = L.Dropout(top, dropout_ratio=0.5, in_place=True)
    for name in filter(net.__contains__, freeze_layers):
        net.update(name, {"param": [FROZEN] * 2})
    return net


def _resnet(
    net: NetSpec,
    from_layer: str,
    repeats: tuple[int, int],
    pools: bool,
    dilates: bool,
    bn_param: dict[str, Any],
) -> NetSpec:
    names: dict[str, Any] = {"bn_prefix": "bn_", "scale_prefix": "scale_"}
    names |= {"bn_postfix": "", "scale_postfix": ""}
    ConvBNLayer(net, from_layer, "conv1", True, True, 64, 7, 3, 2, **(bn_param | names))
    net.pool1 = L.Pooling(net.conv1, pool="MAX", kernel_size=3, stride=2)
    numbered = [["a", *(f"b{n + 1}" for n in range(count))] for count in repeats]
    last = "pool1"
    for stage, blocks in enumerate([list("abc"), *numbered, list("abc")], 2):
        width = 2 ** (stage + 4)
        dilation = 2 if stage == 5 and dilates else 1
        for block in blocks:
            stride = 2 if block == "a" and stage > 2 and dilation == 1 else 1
            name = f"{stage}{block}"
            ResBody(
                net, last, name, width, width, 4 * width, stride, block == "a", dilation, **bn_param
            )
            last = f"res{name}"
    if pools:
        net.pool5 = L.Pooling(net[last], pool="AVE", global_pooling=True)
    return net


def ResNet101Body(
    net: NetSpec,
    from_layer: str,
    use_pool5: bool = True,
    use_dilation_conv5: bool = False,
    **bn_param: Any,
) -> NetSpec:
    """ResNet-101, to res5c or to pool5."""
    return _resnet(net, from_layer, (3, 22), use_pool5, use_dilation_conv5, bn_param)


def ResNet152Body(
    net: NetSpec,
    from_layer: str,
    use_pool5: bool = True,
    use_dilation_conv5: bool = False,
    **bn_param: Any,
) -> NetSpec:
    """ResNet-152, to res5c or to pool5."""
    return _resnet(net, from_layer, (7, 35), use_pool5, use_dilation_conv5, bn_param)
