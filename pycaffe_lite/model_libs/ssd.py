"""The two ends of an SSD."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pycaffe_lite.errors import require
from pycaffe_lite.model_libs.blocks import ConvBNLayer
from pycaffe_lite.net_spec import NetSpec
from pycaffe_lite.net_spec import layers as L
from pycaffe_lite.proto import caffe_pb2


def CreateAnnotatedDataLayer(
    source: str,
    batch_size: int = 32,
    backend: int = caffe_pb2.DataParameter.LMDB,
    output_label: bool = True,
    train: bool = True,
    label_map_file: str = "",
    anno_type: int | None = None,
    transform_param: dict[str, Any] | None = None,
    batch_sampler: Sequence[dict[str, Any]] | None = None,
) -> Any:
    """The tops of an AnnotatedData layer named "data": the pictures, and perhaps the labels."""
    samplers = [{}] if batch_sampler is None else batch_sampler
    own = {"label_map_file": label_map_file, "batch_sampler": samplers}
    return L.AnnotatedData(
        name="data",
        ntop=2 if output_label else 1,
        include={"phase": "TRAIN" if train else "TEST"},
        transform_param=transform_param or {},
        data_param={"source": source, "batch_size": batch_size, "backend": backend},
        annotated_data_param=own if anno_type is None else own | {"anno_type": anno_type},
    )


def _listed(values: Sequence[Any], index: int) -> list[Any]:
    """One source's entry, which may be absent, a number or a list."""
    entry = values[index] if index < len(values) else []
    return list(entry) if isinstance(entry, (list, tuple)) else [entry]


def _image_settings(height: int, width: int) -> dict[str, int]:
    if not (height and width):
        return {}
    return {"img_size": height} if height == width else {"img_h": height, "img_w": width}


def CreateMultiBoxHead(
    net: NetSpec,
    data_layer: str = "data",
    num_classes: int = 0,
    from_layers: Sequence[str] = (),
    use_objectness: bool = False,
    normalizations: Sequence[float] = (),
    use_batchnorm: bool = True,
    lr_mult: float = 1,
    use_scale: bool = True,
    min_sizes: Sequence[Any] = (),
    max_sizes: Sequence[Any] = (),
    prior_variance: Sequence[float] = (0.1,),
    aspect_ratios: Sequence[Any] = (),
    steps: Sequence[float] = (),
    img_height: int = 0,
    img_width: int = 0,
    share_location: bool = True,
    flip: bool = True,
    clip: bool = True,
    offset: float = 0.5,
    inter_layer_depth: Sequence[int] = (),
    kernel_size: Any = 1,
    pad: Any = 0,
    conf_postfix: str = "",
    loc_postfix: str = "",
    **bn_param: Any,
) -> list[Any]:
    """Heads and priors on each of `from_layers`. Gives mbox_loc, mbox_conf and mbox_priorbox, and
    with `use_objectness` mbox_objectness. A normalization of -1 means none."""
    require(num_classes > 0, "num_classes must be positive")
    require(len(min_sizes) == len(from_layers), "give min_sizes for each of from_layers")
    for given in filter(None, [normalizations, max_sizes, aspect_ratios, steps, inter_layer_depth]):
        require(len(given) == len(from_layers), f"{given} needs an entry for each of from_layers")
    parts: dict[str, list[Any]] = {"loc": [], "conf": [], "priorbox": [], "objectness": []}

    def convolve(source: str, name: str, rectifies: bool, *shape: Any) -> None:
        ConvBNLayer(
            net, source, name, use_batchnorm, rectifies, *shape, lr_mult=lr_mult, **bn_param
        )  # type: ignore[misc]

    def add_head(source: str, kind: str, postfix: str, outputs: int) -> None:
        name = f"{source}_mbox_{kind}{postfix}"
        convolve(source, name, False, outputs, kernel_size, pad, 1)
        moved = net[f"{name}_perm"] = L.Permute(net[name], order=[0, 2, 3, 1])
        flat = net[f"{name}_flat"] = L.Flatten(moved, axis=1)
        parts[kind].append(flat)

    for index, source in enumerate(from_layers):
        if normalizations and normalizations[index] != -1:
            filler = {"type": "constant", "value": normalizations[index]}
            net[f"{source}_norm"] = L.Normalize(
                net[source], scale_filler=filler, across_spatial=False, channel_shared=False
            )
            source += "_norm"
        if inter_layer_depth and inter_layer_depth[index] > 0:
            convolve(source, f"{source}_inter", True, inter_layer_depth[index], 3, 1, 1)
            source += "_inter"
        least, most, ratios = (
            _listed(each, index) for each in (min_sizes, max_sizes, aspect_ratios)
        )
        require(len(most) in (0, len(least)), "give a max_size for each min_size, or none")
        priors = len(least) * (1 + bool(most) + len(ratios) * (1 + flip))
        add_head(source, "loc", loc_postfix, priors * 4 * (1 if share_location else num_classes))
        add_head(source, "conf", conf_postfix, priors * num_classes)
        settings: dict[str, Any] = {
            "min_size": least,
            "max_size": most,
            "clip": clip,
            "offset": offset,
        }
        settings |= {"aspect_ratio": ratios, "flip": flip} if ratios else {}
        settings |= {"step": steps[index]} if steps and steps[index] else {}
        settings |= _image_settings(img_height, img_width)
        boxes = L.PriorBox(net[source], net[data_layer], variance=prior_variance, **settings)
        net[f"{source}_mbox_priorbox"] = boxes
        parts["priorbox"].append(boxes)
        if use_objectness:
            add_head(source, "objectness", "", priors * 2)
    kinds = list(parts)[: 3 + use_objectness]
    for kind in kinds:
        net[f"mbox_{kind}"] = L.Concat(*parts[kind], axis=2 if kind == "priorbox" else 1)
    return [net[f"mbox_{kind}"] for kind in kinds]
