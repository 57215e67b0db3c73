"""Prepares anyone's deploy file for the race, which wants one input and one output.

The weights are random, and scaled so that each layer's result is about 1. Box decoding is left
out: its time depends on the weights, and the peers would get it only as many small operators.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import pycaffe_lite as caffe
from pycaffe_lite.proto import caffe_pb2

LEFT_OUT = {"Input", "Split", "Silence", "PriorBox"}
MULTIPLYING = "Convolution", "Deconvolution", "InnerProduct"
OUTPUT = "joined"


def listed(arguments: Sequence[str]) -> list[str]:
    rows = []
    for argument in arguments:
        found = sorted(Path(argument).rglob("*.prototxt"))
        rows += map(str, found) if Path(argument).is_dir() else [argument]
    return rows


def title(work: str) -> str:
    file, colon, size = work.partition(":")
    path = Path(file)
    return (path.parent.name if path.stem == "deploy" else path.stem) + colon + size


def _trunk(file: str, folder: Path, sizes: list[int]) -> caffe_pb2.NetParameter:
    net = caffe.Net(file, caffe.TEST)
    net.save(str(folder / "net.caffemodel"))  # which has the layers in today's syntax
    layers = caffe_pb2.NetParameter.FromString((folder / "net.caffemodel").read_bytes()).layer
    (source,) = net.inputs
    _, channels, *declared = net.blobs[source].shape
    batch, *size = sizes or [1]
    trunk = caffe_pb2.NetParameter()
    feed = trunk.layer.add(name="data", type="Input", top=["data"])
    feed.input_param.shape.add(dim=[batch, channels, *(size or declared)])
    names = {source: "data"}  # of the blobs that the trunk has
    for layer in layers:
        if not all(bottom in names for bottom in layer.bottom):
            continue
        if layer.type == "Split":
            names |= dict.fromkeys(layer.top, names[layer.bottom[0]])
        if layer.type in LEFT_OUT or layer.type.endswith("DetectionOutput"):
            continue
        del layer.blobs[:]
        if layer.HasField("convolution_param"):
            layer.convolution_param.ClearField("engine")  # CAFFE would ask us alone for exact math
        layer.bottom[:] = [names[bottom] for bottom in layer.bottom]
        layer.top[:] = [names.setdefault(top, top) for top in layer.top]
        trunk.layer.append(layer)
    outputs = caffe.Net(trunk, caffe.TEST).outputs
    flat = [f"flat_{name}" for name in outputs]
    for name, output in zip(flat, outputs, strict=True):
        trunk.layer.add(name=name, type="Flatten", bottom=[output], top=[name])
    trunk.layer.add(name=OUTPUT, type="Concat", bottom=flat, top=[OUTPUT])
    return trunk


def randomize(net: caffe.Net, random: np.random.Generator) -> None:
    for name, layer in net.layer_dict.items():
        multiplies = any(word in layer.type for word in MULTIPLYING)
        for blob in layer.blobs:
            blob.data[...] = random.uniform(0.5, 1, blob.data.shape)
            if multiplies:
                blob.data[...] = random.normal(size=blob.data.shape)
        net.forward(start=name, end=name)
        if multiplies:
            result = net.blobs[net.top_names[name][0]].data
            spread = np.sqrt(np.mean(np.square(result)))
            for values in result, *(blob.data for blob in layer.blobs):
                values /= spread


def prepare(work: str, folder: Path) -> None:
    import onnx

    file, *sizes = work.split(":")
    trunk = _trunk(file, folder, list(map(int, sizes)))
    (folder / "deploy.prototxt").write_text(str(trunk))
    net = caffe.Net(trunk, caffe.TEST)
    random = np.random.default_rng()
    inputs = random.standard_normal((2, *net.blobs["data"].shape), np.float32)
    net.blobs["data"].data[...] = inputs[0]
    randomize(net, random)
    weights = str(folder / "net.caffemodel")
    net.save(weights)
    precise = caffe.Net(trunk, caffe.TEST, weights=weights, dtype=np.float64)
    np.savez(folder / "expected", outputs=[precise.forward(data=x)[OUTPUT].copy() for x in inputs])
    np.save(folder / "inputs", inputs)
    np.save(folder / "target", np.zeros(1, np.float32))

    caffe.export_onnx(net, str(folder / "net.onnx"))
    model = onnx.load(folder / "net.onnx")
    batch = model.graph.input[0].type.tensor_type.shape.dim[0]
    batch.dim_value = len(inputs[0])  # the peers are fastest with every size fixed
    onnx.save(model, folder / "net.onnx")
    threads = len(os.sched_getaffinity(0))
    job = {"mode": "models", "output": OUTPUT, "threads": threads, "gpu": False, "tf32": False}
    (folder / "job.json").write_text(json.dumps(job))


def save_whole(work: str, folder: Path) -> tuple[caffe.Net, np.ndarray]:
    """For `FILE[:HEIGHT:WIDTH]` as it is, with its box decoding: writes net.caffemodel."""
    file, *size = work.split(":")
    net = caffe.Net(file, caffe.TEST)
    data = net.blobs[net.inputs[0]]
    data.reshape(1, data.shape[1], *(map(int, size) if size else data.shape[2:]))
    net.reshape()
    random = np.random.default_rng(0)
    x = random.standard_normal(data.shape, np.float32)
    data.data[...] = x
    randomize(net, random)
    net.save(str(folder / "net.caffemodel"))
    return net, x
