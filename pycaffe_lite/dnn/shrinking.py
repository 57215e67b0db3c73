"""cv2.dnn.shrinkCaffeModel. It changes only blobs, so a fork's fields stay as they are."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pycaffe_lite.dnn.cv2_errors import raises_as_cv2
from pycaffe_lite.errors import located, require
from pycaffe_lite.files import FilePath, using
from pycaffe_lite.proto import arrays, reading, weights, wire
from pycaffe_lite.proto.caffe_pb2 import BlobProto
from pycaffe_lite.proto.outline import type_of
from pycaffe_lite.proto.recognise import Kind

DEFAULT_TYPES = "Convolution", "InnerProduct"


@raises_as_cv2
def shrinkCaffeModel(src: FilePath, dst: FilePath, layersTypes: Sequence[str] = ()) -> None:
    """Copy a caffemodel, with the weights of these layer types in half precision.

    The default types are Convolution and InnerProduct. OpenCV 4 reads the copy, and Caffe does not.
    """
    chunks: wire.Chunks = []
    with using(src):
        content = reading.binary_content(src, Kind.WEIGHTS)
        layers = iter(weights.decode(content))
        for number, kind, payload in wire.fields(memoryview(content)):
            is_layer = kind == wire.DELIMITED and number in (weights.LAYER, weights.V1_LAYER)
            if is_layer and type_of(layer := next(layers)) in (layersTypes or DEFAULT_TYPES):
                with located(layer=layer.name):
                    chunks += wire.delimited(number, _shrunk_layer(payload, number))
            else:
                chunks.append(wire.field(number, kind, payload))
    weights.write(dst, chunks)


def _shrunk_layer(encoded: memoryview, version: int) -> wire.Chunks:
    chunks: wire.Chunks = []
    for number, kind, payload in wire.fields(encoded):
        if (version, number) == (weights.V1_LAYER, weights.V0_LAYER):
            chunks += wire.delimited(number, _shrunk_layer(payload, weights.V0_LAYER))
        elif (number, kind) == (weights.NAME_AND_BLOBS[version][1], wire.DELIMITED):
            chunks += wire.delimited(number, _shrunk_blob(payload))
        else:
            chunks.append(wire.field(number, kind, payload))
    return chunks


def _shrunk_blob(encoded: memoryview) -> wire.Chunks:
    stored = arrays.decode(encoded)
    values = stored.values()
    with np.errstate(over="ignore"):
        halves = values.astype("<f2")
    is_lost = np.isinf(halves) & np.isfinite(values)
    require(not is_lost.any(), "half precision ends at 65504, and it has a larger weight")
    blob = BlobProto(raw_data_type=BlobProto.FLOAT16, raw_data=halves.tobytes())
    if stored.is_legacy and len(stored.shape) == 4:
        blob.num, blob.channels, blob.height, blob.width = stored.shape
    elif stored.shape:
        blob.shape.dim.extend(stored.shape)
    return [blob.SerializeToString()]
