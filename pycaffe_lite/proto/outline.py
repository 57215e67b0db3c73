"""What a caffemodel says of its training net: the wiring, and the data layers' mean and scale."""

from __future__ import annotations

from typing import Any

from pycaffe_lite.proto import strings, wire
from pycaffe_lite.proto.caffe_pb2 import LayerParameter, NetParameter, V1LayerParameter
from pycaffe_lite.proto.upgrade import type_of_old, upgrade_net
from pycaffe_lite.proto.weights import StoredLayer

# Forks reuse the numbers of other fields, but not of these.
FIELDS = """name type bottom top include exclude phase layer python_param param_str transform_param
    data_param image_data_param window_data_param scale mean_value mean_file meanfile""".split()


def _parsed(stored: StoredLayer) -> LayerParameter | V1LayerParameter:
    message = V1LayerParameter() if stored.is_old else LayerParameter()
    kept = _only_known(memoryview(stored.encoded), message.DESCRIPTOR)
    strings.merge(b"".join(kept), message)
    return message


def type_of(stored: StoredLayer) -> str:
    """Also for the old syntax, where it is taken to have BVLC's number."""
    message = _parsed(stored)
    return type_of_old(message) if isinstance(message, V1LayerParameter) else stored.type


def outline_of(stored: StoredLayer) -> LayerParameter:
    message = _parsed(stored)
    if isinstance(message, LayerParameter):
        return message
    if message.bottom:
        return LayerParameter(name=stored.name, bottom=message.bottom, top=message.top)
    net = NetParameter(layers=[message])
    upgrade_net(net)
    return net.layer[0]


def _only_known(encoded: memoryview, descriptor: Any) -> wire.Chunks:
    chunks: wire.Chunks = []
    for number, kind, payload in wire.fields(encoded):
        field = descriptor.fields_by_number.get(number)
        if field is None or field.name not in FIELDS:
            continue
        if field.message_type and kind == wire.DELIMITED:
            chunks += wire.delimited(number, _only_known(payload, field.message_type))
        else:
            chunks.append(wire.field(number, kind, payload))
    return chunks
