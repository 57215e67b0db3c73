"""Looks for cliffs: races single layers of random geometry against PyTorch.

    cliffs.py [--seed N] [--count N]

Each runs forward, backward (both gradients) and frozen. The results are compared first. It prints
the layers on which we lose, and then a summary.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
import random_layers
import torch

import pycaffe_lite as caffe

PASSES = "forward", "backward", "frozen"
SECONDS_EACH = 0.05
SETTLING_SECONDS = 0.02  # for the other engine's threads to stop spinning
ATTEMPTS = 3  # noise only adds time, so a loss is measured again
Runs = list[Callable[[], object]]


def our_net(layer: random_layers.Layer) -> caffe.Net:
    spec = caffe.proto.caffe_pb2.NetParameter(force_backward=True)
    spec.layer.add(name="x", type="Input", top=["x"]).input_param.shape.add(dim=layer["shape"])
    message = spec.layer.add(name="y", type=layer["kind"], bottom=["x"], top=["y"])
    if layer["kind"] == "InnerProduct":
        message.inner_product_param.num_output = layer["outputs"]
        return caffe.Net(spec, caffe.TRAIN)
    param = message.convolution_param
    param.num_output = layer["outputs"]
    param.group = layer["groups"]
    param.kernel_size[:] = layer["kernel"]
    param.pad[:] = layer["pad"]
    param.stride.append(layer["stride"])
    param.dilation.append(layer["dilation"])
    return caffe.Net(spec, caffe.TRAIN)


def their_function(layer: random_layers.Layer) -> Callable[..., torch.Tensor]:
    if layer["kind"] == "InnerProduct":
        return torch.nn.functional.linear
    name = "conv" if layer["kind"] == "Convolution" else "conv_transpose"
    function = getattr(torch.nn.functional, f"{name}{len(layer['kernel'])}d")
    settings = {key: layer[key] for key in ("stride", "dilation", "groups")}
    return lambda *tensors: function(*tensors, padding=layer["pad"], **settings)


def contestants(layer: random_layers.Layer, random: np.random.Generator) -> tuple[Runs, Runs]:
    net = our_net(layer)
    blobs = [net.blobs["x"], *net.params["y"]]
    for blob in blobs:
        blob.data[...] = random.standard_normal(blob.data.shape, np.float32)
    tensors = [torch.tensor(blob.data, requires_grad=True) for blob in blobs]
    function = their_function(layer)
    y = function(*tensors)
    dy = torch.randn_like(y)
    x = blobs[0].data.copy()
    frozen = net.freeze()

    def their_backward() -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(y, tensors, dy, retain_graph=True)

    found = [frozen.forward(x=x)["y"], net.forward()["y"]]
    net.backward(y=dy.numpy())
    found += [blob.diff for blob in blobs[:2]]
    for ours, theirs in zip(found, [y.detach(), y.detach(), *their_backward()[:2]], strict=True):
        if np.abs(ours - theirs.numpy()).max() > 1e-3 * theirs.abs().max():
            raise SystemExit(f"the results differ on {layer}")
    their_forward = torch.no_grad()(lambda: function(*tensors))
    our_runs = [net.forward, net.backward, lambda: frozen.forward(x=x)]
    return our_runs, [their_forward, their_backward, their_forward]


def least_seconds(runs: Runs) -> list[float]:
    time.sleep(SETTLING_SECONDS)
    least = []
    for run in runs:
        times = []
        while len(times) < 2 or sum(times) < SECONDS_EACH:
            started = time.perf_counter()
            run()
            times.append(time.perf_counter() - started)
        least.append(min(times))
    return least


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    options = parser.parse_args()
    random = np.random.default_rng(options.seed)
    rows = []
    for layer in [random_layers.draw(random) for _ in range(options.count)]:
        engines = contestants(layer, random)
        best = np.full((2, len(PASSES)), np.inf)
        for _ in range(ATTEMPTS):
            best = np.minimum(best, list(map(least_seconds, engines)))
            speeds = best[1] / best[0]
            if speeds.min() >= 1:
                break
        else:
            print(speeds.round(2), layer, flush=True)
        rows.append(speeds)
    print("| Pass | Geometric mean | Slower on | Worst |\n| --- | ---: | ---: | ---: |")
    for name, speeds in zip(PASSES, np.transpose(rows), strict=True):
        mean = statistics.geometric_mean(speeds)
        print(f"| {name} | {mean:.2f}x | {sum(speeds < 1)} of {len(rows)} | {min(speeds):.2f}x |")


if __name__ == "__main__":
    main()
