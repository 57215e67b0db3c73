"""The helpers with which SSD's scripts write their nets into a NetSpec.

The layers get that fork's names, so its pretrained weights fit. Its scripts say `import *`, and
count on `os`, `caffe`, `L`, `P` and `caffe_pb2` to come along.
"""

import os

import pycaffe_lite as caffe
from pycaffe_lite.model_libs.blocks import ConvBNLayer, InceptionTower, ResBody, UnpackVariable
from pycaffe_lite.model_libs.bodies import ResNet101Body, ResNet152Body, VGGNetBody
from pycaffe_lite.model_libs.inception import InceptionV3Body
from pycaffe_lite.model_libs.ssd import CreateAnnotatedDataLayer, CreateMultiBoxHead
from pycaffe_lite.net_spec import layers as L
from pycaffe_lite.net_spec import params as P
from pycaffe_lite.proto import caffe_pb2

__all__ = [
    "ConvBNLayer",
    "CreateAnnotatedDataLayer",
    "CreateMultiBoxHead",
    "InceptionTower",
    "InceptionV3Body",
    "L",
    "P",
    "ResBody",
    "ResNet101Body",
    "ResNet152Body",
    "UnpackVariable",
    "VGGNetBody",
    "caffe",
    "caffe_pb2",
    "check_if_exist",
    "make_if_not_exist",
    "os",
]


def check_if_exist(path: str) -> bool:
    """Whether the path exists."""
    return os.path.exists(path)


def make_if_not_exist(path: str) -> None:
    """Make the folder, and those above it."""
    if not os.path.exists(path):
        os.makedirs(path)
