"""Renders a net of nets.py as a prototxt, a PyTorch module or an ONNX model."""

from typing import Any, Sequence

import numpy as np
from nets import Graph

PARAM_FIELD = {
    "Convolution": "convolution_param",
    "Deconvolution": "convolution_param",
    "InnerProduct": "inner_product_param",
    "Pooling": "pooling_param",
    "LRN": "lrn_param",
    "Scale": "scale_param",
}


def sample(array: np.ndarray) -> np.ndarray:
    """A few thousand evenly spread values, enough to compare two gradients."""
    return np.ravel(array)[:: array.size // 4000 | 1]


def prototxt(graph: Graph, target_shape: Sequence[int] = ()) -> str:
    """The deploy net, or with `target_shape` the net under a Euclidean loss."""

    def source(name: str, shape: Sequence[int]) -> str:
        dims = " ".join("dim: %d" % d for d in shape)
        return 'layer { name: "%s" type: "Input" top: "%s" input_param { shape { %s } } }' % (
            name,
            name,
            dims,
        )

    lines = [source("data", graph.shape)]
    for layer in graph.layers:
        bottoms = " ".join('bottom: "%s"' % b for b in layer["bottoms"])
        args = " ".join(
            "%s: %s" % (k, str(v).lower() if isinstance(v, bool) else v)
            for k, v in layer["args"].items()
        )
        block = "%s { %s }" % (PARAM_FIELD[layer["kind"]], args) if args else ""
        lines.append(
            'layer { name: "%s" type: "%s" %s top: "%s" %s }'
            % (layer["name"], layer["kind"], bottoms, layer["top"], block)
        )
    if target_shape:
        lines += [
            source("target", target_shape),
            'layer { name: "loss" type: "EuclideanLoss" bottom: "%s" bottom: "target" '
            'top: "loss" }' % graph.output,
        ]
    return "\n".join(lines) + "\n"


def torch_module(graph: Graph) -> Any:
    """The same function as a PyTorch user would write it: BatchNorm and Scale are one op."""
    import torch
    import torch.nn.functional as F

    axes = len(graph.shape) - 2
    conv = getattr(F, "conv%dd" % axes)
    deconv = getattr(F, "conv_transpose%dd" % axes)

    class Module(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            for key, value in graph.weights.items():
                name, tensor = key.replace(".", "_"), torch.tensor(value)
                if key.startswith("batchnorm"):
                    self.register_buffer(name, tensor)
                else:
                    self.register_parameter(name, torch.nn.Parameter(tensor))

        def pair(self, layer: dict) -> list:
            return [getattr(self, "%s_%d" % (layer["name"], i), None) for i in (0, 1)]

        def forward(self, data: torch.Tensor) -> torch.Tensor:
            blobs = {"data": data}
            for index, layer in enumerate(graph.layers):
                xs, a, kind = [blobs[b] for b in layer["bottoms"]], layer["args"], layer["kind"]
                x, (w, b) = xs[0], self.pair(layer)
                if kind == "Convolution":
                    x = conv(x, w, b, a["stride"], a["pad"], groups=a["group"])
                elif kind == "Deconvolution":
                    x = deconv(x, w, b, a["stride"], a["pad"], groups=a["group"])
                elif kind == "InnerProduct":
                    x = F.linear(x.flatten(1), w, b)
                elif kind == "Scale":
                    x = F.batch_norm(x, *self.pair(graph.layers[index - 1]), w, b, self.training)
                elif kind == "ReLU":
                    x = F.relu(x, inplace=True)
                elif kind == "Pooling" and a["pool"] == "AVE":
                    x = F.adaptive_avg_pool2d(x, 1)
                elif kind == "Pooling":
                    x = F.max_pool2d(x, a["kernel_size"], a["stride"], a["pad"], ceil_mode=True)
                elif kind == "LRN":
                    x = F.local_response_norm(x, a["local_size"], a["alpha"], a["beta"])
                elif kind == "Concat":
                    x = torch.cat(xs, 1)
                elif kind == "Eltwise":
                    x = xs[0] + xs[1]
                blobs[layer["top"]] = x
            return x

    return Module()


def onnx_model(graph: Graph, output_shape: Sequence[int]) -> Any:
    """The same function as ONNX, with native LRN and BatchNormalization nodes."""
    from onnx import TensorProto, helper, numpy_helper

    axes, nodes, latest = len(graph.shape) - 2, [], {"data": "data"}
    for index, layer in enumerate(graph.layers):
        name, kind, a = layer["name"], layer["kind"], layer["args"]
        if kind == "BatchNorm":
            continue
        inputs = [latest[b] for b in layer["bottoms"]]
        inputs += [k for k in (name + ".0", name + ".1") if k in graph.weights]
        attrs = {}
        if "kernel_size" in a:
            attrs = {
                "kernel_shape": [a["kernel_size"]] * axes,
                "strides": [a["stride"]] * axes,
                "pads": [a["pad"]] * 2 * axes,
            }
        if "group" in a:
            op, attrs["group"] = ("Conv" if kind == "Convolution" else "ConvTranspose"), a["group"]
        elif kind == "InnerProduct":
            nodes.append(helper.make_node("Flatten", inputs[:1], [name + "_flat"]))
            op, attrs, inputs[0] = "Gemm", {"transB": 1}, name + "_flat"
        elif kind == "Scale":
            op = "BatchNormalization"
            inputs += ["%s.%d" % (graph.layers[index - 1]["name"], i) for i in (0, 1)]
        elif kind == "Pooling" and a["pool"] == "MAX":
            op, attrs["ceil_mode"] = "MaxPool", 1
        else:
            op, attrs = {
                "ReLU": ("Relu", {}),
                "Eltwise": ("Add", {}),
                "Concat": ("Concat", {"axis": 1}),
                "Pooling": ("GlobalAveragePool", {}),
                "LRN": ("LRN", {"size": 5, "alpha": 1e-4, "beta": 0.75}),
            }[kind]
        nodes.append(helper.make_node(op, inputs, [name], name=name, **attrs))
        latest[layer["top"]] = name
    used = {i for node in nodes for i in node.input}
    body = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("data", TensorProto.FLOAT, graph.shape)],
        [helper.make_tensor_value_info(latest[graph.output], TensorProto.FLOAT, output_shape)],
        [numpy_helper.from_array(v, k) for k, v in graph.weights.items() if k in used],
    )
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
