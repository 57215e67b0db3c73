"""The programs of a built Caffe, and the command that stands for each."""

from __future__ import annotations

import os
from typing import NamedTuple


class Tool(NamedTuple):
    folder: str
    """Below `build`."""
    words: tuple[str, ...]
    """What goes before its arguments."""


TOOLS = {
    "caffe": Tool("tools", ()),
    "compute_image_mean": Tool("tools", ("compute_image_mean",)),
    "convert_annoset": Tool("tools", ("convert_annoset",)),
    "convert_imageset": Tool("tools", ("convert_imageset",)),
    "create_label_map": Tool("tools", ("create_label_map",)),
    "extract_features": Tool("tools", ("extract_features",)),
    "get_image_size": Tool("tools", ("get_image_size",)),
    "upgrade_net_proto_binary": Tool("tools", ("upgrade",)),
    "upgrade_net_proto_text": Tool("tools", ("upgrade",)),
    "upgrade_solver_proto_text": Tool("tools", ("upgrade",)),
    "convert_cifar_data": Tool("examples/cifar10", ("convert_cifar_data",)),
    "convert_mnist_data": Tool("examples/mnist", ("convert_mnist_data",)),
    "convert_mnist_siamese_data": Tool("examples/siamese", ("convert_mnist_siamese_data",)),
}


def named_by(program: str) -> Tool | None:
    return TOOLS.get(os.path.basename(program).removesuffix(".bin").removesuffix(".exe"))
