"""Caffe's file formats. Only `caffe_pb2` is public."""

from typing import TYPE_CHECKING

from pycaffe_lite import lazy

if TYPE_CHECKING:
    from pycaffe_lite.proto import caffe_pb2
else:
    __getattr__, __dir__ = lazy.attach(__name__, {})

__all__ = ["caffe_pb2"]
