"""Rewrites the earlier forms of a net or a solver as the current one."""

from __future__ import annotations

from google.protobuf.message import Message

from pycaffe_lite.errors import located, require
from pycaffe_lite.logs import logger
from pycaffe_lite.proto.caffe_pb2 import (
    BlobShape,
    LayerParameter,
    NetParameter,
    SolverParameter,
    V0LayerParameter,
    V1LayerParameter,
)
from pycaffe_lite.proto.fields import assign, field_table

# The other V1 names differ from today's only in their underscores and case.
V1_TYPES = {
    "ABSVAL": "AbsVal",
    "ARGMAX": "ArgMax",
    "CROP": "AutoCrop",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "IM2COL": "Im2col",
    "PRELU": "PReLU",
    "RELU": "ReLU",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
    **{name: name for name in ("BN", "BNLL", "LRN", "MVN")},
}
V0_TYPES = {
    "conv": "CONVOLUTION",
    "images": "IMAGE_DATA",
    "innerproduct": "INNER_PRODUCT",
    "pool": "POOLING",
}
V0_BLOCKS = {
    "CONVOLUTION": "convolution_param",
    "POOLING": "pooling_param",
    "INFOGAIN_LOSS": "infogain_loss_param",
    **{
        name: f"{name.lower()}_param"
        for name in [
            "CONCAT",
            "DATA",
            "DROPOUT",
            "HDF5_DATA",
            "IMAGE_DATA",
            "INNER_PRODUCT",
            "LRN",
            "WINDOW_DATA",
        ]
    },
}
V0_FIELDS = {
    "biasterm": "bias_term",
    "kernelsize": "kernel_size",
    "batchsize": "batch_size",
    "meanfile": "mean_file",
    "cropsize": "crop_size",
    "shuffle_images": "shuffle",
}
TRANSFORM_FIELDS = "scale", "mean_file", "crop_size", "mirror"
DATA_BLOCKS = "data_param", "image_data_param", "video_data_param", "window_data_param"
VOLUME_TYPES = {"Convolution3D", "NdConvolution", "NdPooling", "Pooling3D"}
SOLVER_TYPES = "SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam"


def upgrade_net(net: NetParameter) -> None:
    require(
        not (net.layers and net.layer),
        "the old `layers` and the new `layer` are mixed: write every block as `layer`",
    )
    _fold_v0_padding(net)
    is_old = bool(net.layers)
    for old in net.layers:
        with located(layer=old.name or old.layer.name):
            if old.HasField("layer"):
                _lift_v0(old)
            _copy_v1(old, net.layer.add())
    net.ClearField("layers")
    for layer in net.layer:
        if is_old or not layer.bottom:  # no data layer has one
            _move_transform_fields(layer, is_old)
        if layer.type == "BatchNorm" and len(layer.param) == 3:
            for spec in layer.param:
                spec.lr_mult = spec.decay_mult = 0
    _declare_inputs(net)


def upgrade_solver(solver: SolverParameter) -> None:
    if solver.HasField("solver_type"):
        require(not solver.HasField("type"), "give `type` or the old `solver_type`, not both")
        solver.type = SOLVER_TYPES[solver.solver_type]
        solver.ClearField("solver_type")


def _fold_v0_padding(net: NetParameter) -> None:
    """V0 padded in a layer of its own, ahead of a convolution or a pooling."""
    padded: dict[str, V1LayerParameter] = {}
    for old in net.layers:
        for index, name in enumerate(old.bottom):
            if name in padded:
                with located(layer=old.layer.name):
                    require(old.layer.type in ("conv", "pool"), "only conv and pool take padding")
                old.layer.pad, old.bottom[index] = padded[name].layer.pad, padded[name].bottom[0]
        for name in old.top:
            padded.pop(name, None)
        if old.layer.type == "padding":
            with located(layer=old.layer.name):
                require(
                    len(old.bottom) == len(old.top) == 1, "padding takes one bottom and one top"
                )
            padded[old.top[0]] = old
    for index in reversed(range(len(net.layers))):
        if net.layers[index].layer.type == "padding":
            del net.layers[index]


def _lift_v0(outer: V1LayerParameter) -> None:
    inner: V0LayerParameter = outer.layer
    kind = _v1_type(inner.type)
    require(kind in V1LayerParameter.LayerType.keys(), f"unknown layer type {inner.type!r}")  # noqa: SIM118
    assign(outer, "type", kind)
    for field, value in inner.ListFields():
        name = V0_FIELDS.get(field.name, field.name.removeprefix("det_"))
        if name in ("name", "hdf5_output_param"):
            assign(outer, name, value)
        elif name in ("blobs", "blobs_lr", "weight_decay"):
            getattr(outer, name).extend(value)
        elif name in TRANSFORM_FIELDS:
            assign(outer.transform_param, name, value)
        elif name != "type":
            block = getattr(outer, V0_BLOCKS[kind]) if kind in V0_BLOCKS else None
            if block is not None and name in field_table(block.DESCRIPTOR):
                assign(block, name, value)
            else:
                logger.warning(
                    "Layer %r has no use for %r, which is ignored", inner.name, field.name
                )
    outer.ClearField("layer")


def _v1_type(v0_name: str) -> str:
    return V0_TYPES.get(v0_name, v0_name.upper())


def type_of_old(old: V1LayerParameter) -> str:
    """Today's name for it, or "" for a fork's own number."""
    if old.HasField("layer"):
        return _current_type(_v1_type(old.layer.type))
    return _current_type(V1LayerParameter.LayerType.Name(old.type)) if old.type else ""


def _current_type(name: str) -> str:
    return V1_TYPES.get(name, name.title().replace("_", ""))


def _copy_v1(old: V1LayerParameter, layer: LayerParameter) -> None:
    spec_fields = {
        "param": "name",
        "blob_share_mode": "share_mode",
        "blobs_lr": "lr_mult",
        "weight_decay": "decay_mult",
    }
    for field, value in old.ListFields():
        if field.name == "type":
            layer.type = _current_type(V1LayerParameter.LayerType.Name(value))
        elif field.name == "newer":
            layer.MergeFrom(value)
            layer.type = _current_type(value.type) or layer.type
        elif field.name in spec_fields:
            for index, item in enumerate(value):
                spec = layer.param[index] if index < len(layer.param) else layer.param.add()
                setattr(spec, spec_fields[field.name], item)
        else:
            assign(layer, field.name, value if isinstance(value, (str, Message)) else list(value))
    if layer.type == "AutoCrop":  # DeconvNet's CROP, which is no sign of RCF
        layer.fork = layer.fork or "none"


def _move_transform_fields(layer: LayerParameter, is_old: bool) -> None:
    """Caffe moves them for `layers` only. In a `layer`, none but WindowData reads them."""
    for block_name in (name for name in DATA_BLOCKS if layer.HasField(name)):  # type: ignore[arg-type]
        block = getattr(layer, block_name)
        for name in filter(block.HasField, TRANSFORM_FIELDS):
            if is_old or block_name == "window_data_param":
                setattr(layer.transform_param, name, getattr(block, name))
                block.ClearField(name)
            else:
                logger.warning(
                    "Layer %r: as in Caffe, %s's %s has no effect. It belongs in transform_param",
                    *(layer.name, block_name, name),
                )


def _declare_inputs(net: NetParameter) -> None:
    layer = LayerParameter(name="input", type="Input")
    if net.input_shape or net.input_dim:
        layer.top.extend(net.input)
        layer.input_param.shape.extend(_input_shapes(net))
    else:
        layer.top.extend(_needed_bare_inputs(net))
    if layer.top:
        net.layer.insert(0, layer)
    del net.input[:], net.input_dim[:], net.input_shape[:]


def _input_shapes(net: NetParameter) -> list[BlobShape]:
    """As in Caffe, input_shape goes before input_dim, and what is left over is ignored."""
    count, dims = len(net.input), net.input_dim
    require(count, "there is an input_dim or an input_shape, but no input")
    if net.input_shape:
        require(
            len(net.input_shape) >= count,
            f"there are {count} inputs and {len(net.input_shape)} input_shape blocks",
        )
        shapes = list(net.input_shape[:count])
        has_surplus = len(net.input_shape) > count or bool(dims)
    else:
        has_volumes = any(layer.type in VOLUME_TYPES for layer in net.layer)
        axes = 5 if has_volumes and len(dims) == 5 * count else 4  # as those types' forks have it
        require(
            len(dims) >= 4 * count,
            f"input_dim needs four values for each of {count} inputs, and has {len(dims)}; "
            "input_shape takes any number of axes",
        )
        shapes = [BlobShape(dim=dims[axes * index :][:axes]) for index in range(count)]
        has_surplus = len(dims) > axes * count
    if has_surplus:
        logger.warning(
            "The inputs get the shapes %s; as in Caffe, the other input sizes are ignored",
            [tuple(shape.dim) for shape in shapes],
        )
    return shapes


def _needed_bare_inputs(net: NetParameter) -> list[str]:
    """Caffe drops inputs that have no sizes. OpenCV keeps them, so the needed ones stay."""
    needed: set[str] = set()
    written: set[str] = set()
    for layer in net.layer:
        needed.update(name for name in layer.bottom if name not in written)
        written.update(layer.top)
    return [name for name in net.input if name in needed or not net.layer]
