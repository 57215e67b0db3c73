"""Small groups of layers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pycaffe_lite.errors import require
from pycaffe_lite.net_spec import NetSpec
from pycaffe_lite.net_spec import layers as L

FROZEN = {"lr_mult": 0, "decay_mult": 0}
RESNET_WORDS = {"conv": "res", "bn": "bn", "scale": "scale"}


def plain_weights(lr_mult: float = 1) -> dict[str, Any]:
    """For a convolution that has a bias."""
    return {
        "param": [{"lr_mult": lr_mult, "decay_mult": 1}, {"lr_mult": 2 * lr_mult, "decay_mult": 0}],
        "weight_filler": {"type": "xavier"},
        "bias_filler": {"type": "constant", "value": 0},
    }


def UnpackVariable(var: Any, num: int) -> list[Any]:
    """A list of `num` values, from one such or from a single value."""
    values = var if isinstance(var, list) else [var]
    require(len(values) in (1, num), f"expected 1 or {num} values, not {var!r}")
    return values if len(values) == num else values * num


def _window(kernel_size: Any, pad: Any, stride: Any) -> dict[str, int]:
    settings: dict[str, Any] = {}
    given = {"kernel_size": kernel_size, "pad": pad, "stride": stride}
    pairs = {name: UnpackVariable(value, 2) for name, value in given.items()}
    is_square = all(height == width for height, width in pairs.values())
    for name, (height, width) in pairs.items():
        prefix = name.removesuffix("_size")
        settings |= {name: height} if is_square else {f"{prefix}_h": height, f"{prefix}_w": width}
    return settings


def ConvBNLayer(
    net: NetSpec,
    from_layer: str,
    out_layer: str,
    use_bn: bool,
    use_relu: bool,
    num_output: int,
    kernel_size: Any,
    pad: Any,
    stride: Any,
    dilation: int = 1,
    use_scale: bool = True,
    lr_mult: float = 1,
    conv_prefix: str = "",
    conv_postfix: str = "",
    bn_prefix: str = "",
    bn_postfix: str = "_bn",
    scale_prefix: str = "",
    scale_postfix: str = "_scale",
    bias_prefix: str = "",
    bias_postfix: str = "_bias",
    **bn_params: Any,
) -> None:
    """A convolution; with `use_bn` a BatchNorm and a Scale or Bias; and with `use_relu` a ReLU.

    `bn_params` are eps, moving_average_fraction and use_global_stats, which also fixes the Scale.
    """
    name = conv_prefix + out_layer + conv_postfix
    settings = plain_weights(lr_mult)
    if use_bn:
        filler = {"type": "gaussian", "std": 0.01}
        settings = {"param": settings["param"][:1], "weight_filler": filler, "bias_term": False}
    settings |= _window(kernel_size, pad, stride)
    if dilation > 1:
        settings["dilation"] = dilation
    net[name] = L.Convolution(net[from_layer], num_output=num_output, **settings)
    if use_bn:
        is_fixed = bn_params.get("use_global_stats", False)
        statistics = {"moving_average_fraction": bn_params.get("moving_average_fraction", 0.999)}
        statistics = {"use_global_stats": True} if is_fixed else statistics
        statistics["eps"] = bn_params.get("eps", 0.001)
        normalized = L.BatchNorm(net[name], in_place=True, param=[FROZEN] * 3, **statistics)
        net[bn_prefix + out_layer + bn_postfix] = normalized
        rate = {"lr_mult": 0 if is_fixed else lr_mult, "decay_mult": 0}
        one, zero = ({"type": "constant", "value": value} for value in (1, 0))
        if use_scale:
            net[scale_prefix + out_layer + scale_postfix] = L.Scale(
                normalized,
                in_place=True,
                bias_term=True,
                param=[rate] * 2,
                filler=one,
                bias_filler=zero,
            )
        else:
            shifted = L.Bias(normalized, in_place=True, param=[rate], filler=zero)
            net[bias_prefix + out_layer + bias_postfix] = shifted
    if use_relu:
        net[f"{name}_relu"] = L.ReLU(net[name], in_place=True)


def ResBody(
    net: NetSpec,
    from_layer: str,
    block_name: str,
    out2a: int,
    out2b: int,
    out2c: int,
    stride: int,
    use_branch1: bool,
    dilation: int = 1,
    **bn_param: Any,
) -> None:
    """ResNet's bottleneck, whose result is "res" and `block_name`."""

    def branch(source: str, name: str, rectifies: bool, *shape: int) -> str:
        prefixes = {f"{role}_prefix": f"{word}{block_name}_" for role, word in RESNET_WORDS.items()}
        settings = {"bn_postfix": "", "scale_postfix": "", **prefixes, **bn_param}
        ConvBNLayer(net, source, f"branch{name}", True, rectifies, *shape, **settings)  # type: ignore[arg-type]
        return f"res{block_name}_branch{name}"

    shortcut = branch(from_layer, "1", False, out2c, 1, 0, stride) if use_branch1 else from_layer
    last = branch(from_layer, "2a", True, out2a, 1, 0, stride)
    last = branch(last, "2b", True, out2b, 3, dilation, 1, dilation)
    last = branch(last, "2c", False, out2c, 1, 0, 1)
    total = net[f"res{block_name}"] = L.Eltwise(net[shortcut], net[last])
    net[f"res{block_name}_relu"] = L.ReLU(total, in_place=True)


def InceptionTower(
    net: NetSpec,
    from_layer: str,
    tower_name: str,
    layer_params: Iterable[dict[str, Any]],
    **bn_param: Any,
) -> Any:
    """A chain of layers, each a dict of a name and settings. One with "pool" in its name pools."""
    for given in layer_params:
        settings = dict(given)
        name = f"{tower_name}/{settings.pop('name')}"
        if "pool" in name:
            net[name] = L.Pooling(net[from_layer], **settings)
        else:
            ConvBNLayer(net, from_layer, name, True, True, use_scale=False, **settings, **bn_param)
        from_layer = name
    return net[from_layer]
