# mypy reads the generated caffe_pb2.pyi in place of this file.
"""Caffe's messages and enums, built from a descriptor so that any protobuf release will do."""

import os as _os

from google.protobuf import descriptor_pb2 as _descriptor_pb2
from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf import message_factory as _message_factory
from google.protobuf import text_format as _text_format  # noqa: F401 (old scripts count on it)
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper as _EnumTypeWrapper

from pycaffe_lite.proto import own_blocks as _own_blocks

with open(_os.path.join(_os.path.dirname(__file__), "caffe.desc"), "rb") as _file:
    _files = _descriptor_pb2.FileDescriptorSet.FromString(_file.read())
_pool = _descriptor_pool.DescriptorPool()  # private, so another caffe_pb2 can be imported too
_pool.Add(_files.file[0])
DESCRIPTOR = _pool.FindFileByName(_files.file[0].name)

for _name, _message in DESCRIPTOR.message_types_by_name.items():
    globals()[_name] = _message_factory.GetMessageClass(_message)
    globals()[_name].__module__ = __name__  # for pickle
for _name, _enum in DESCRIPTOR.enum_types_by_name.items():
    globals()[_name] = _EnumTypeWrapper(_enum)
    globals().update({_value.name: _value.number for _value in _enum.values})
for _name in "LayerParameter", "NetParameter", "SolverParameter":
    globals()[_name].__str__ = _own_blocks.printer(globals()[_name].__str__)
