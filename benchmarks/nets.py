"""The race's networks, each described once. formats.py renders them."""

from typing import Any, Sequence

import numpy as np


class Graph:
    """A list of Caffe layers under construction, with seeded weights."""

    def __init__(self, *shape: int) -> None:
        self.shape = shape
        self.layers = []
        self.weights = {}
        self.channels = {"data": shape[1]}
        self.rng = np.random.RandomState(0)

    @property
    def output(self) -> str:
        return self.layers[-1]["top"]

    def add(
        self,
        kind: str,
        bottoms: Sequence[str],
        channels: int = 0,
        in_place: bool = False,
        blobs: Sequence[Any] = (),
        **args: Any,
    ) -> str:
        name = f"{kind.lower()}{len(self.layers)}"
        top = bottoms[0] if in_place else name
        self.layers.append(
            {"name": name, "kind": kind, "bottoms": bottoms, "top": top, "args": args}
        )
        self.channels[top] = channels or self.channels[bottoms[0]]
        for index, blob in enumerate(blobs):
            self.weights[f"{name}.{index}"] = np.asarray(blob, np.float32)
        return top

    def normal(self, shape: Any, std: float) -> np.ndarray:
        return self.rng.standard_normal(shape) * std

    def conv(
        self,
        x: str,
        out: int,
        k: int,
        s: int = 1,
        p: int = 0,
        g: int = 1,
        bias: bool = True,
        kind: str = "Convolution",
    ) -> str:
        window = (k,) * (len(self.shape) - 2)
        c = self.channels[x]
        fan_in = c // g * np.prod(window)
        if kind == "Convolution":
            shape = (out, c // g, *window)
        else:
            shape, fan_in = (c, out // g, *window), fan_in / s ** len(window)
        blobs = [self.normal(shape, (2 / fan_in) ** 0.5)] + [self.normal(out, 0.05)] * bias
        return self.add(
            kind,
            [x],
            out,
            blobs=blobs,
            num_output=out,
            kernel_size=k,
            stride=s,
            pad=p,
            group=g,
            bias_term=bias,
        )

    def deconv(
        self, x: str, out: int, k: int, s: int = 1, p: int = 0, g: int = 1, bias: bool = True
    ) -> str:
        return self.conv(x, out, k, s, p, g, bias, "Deconvolution")

    def fc(self, x: str, fan_in: int, out: int) -> str:
        blobs = [self.normal((out, fan_in), (2 / fan_in) ** 0.5), self.normal(out, 0.05)]
        return self.add("InnerProduct", [x], out, blobs=blobs, num_output=out)

    def bn(self, x: str, gain: float = 1.0) -> str:
        c = self.channels[x]
        stats = [self.normal(c, 0.1), self.rng.uniform(0.8, 1.2, c), [1]]
        self.add("BatchNorm", [x], in_place=True, blobs=stats)
        affine = [gain * self.rng.uniform(0.8, 1.2, c), self.normal(c, 0.1)]
        return self.add("Scale", [x], in_place=True, blobs=affine, bias_term=True)

    def relu(self, x: str) -> str:
        return self.add("ReLU", [x], in_place=True)

    def cr(self, *args: Any, **kwargs: Any) -> str:
        return self.relu(self.conv(*args, **kwargs))

    def cbr(self, *args: Any, **kwargs: Any) -> str:
        return self.relu(self.bn(self.conv(*args, bias=False, **kwargs)))

    def pool(self, x: str, k: int, s: int, p: int = 0) -> str:
        return self.add("Pooling", [x], pool="MAX", kernel_size=k, stride=s, pad=p)

    def mean(self, x: str) -> str:
        return self.add("Pooling", [x], pool="AVE", global_pooling=True)

    def lrn(self, x: str) -> str:
        return self.add("LRN", [x], local_size=5, alpha=1e-4, beta=0.75)

    def concat(self, *xs: str) -> str:
        return self.add("Concat", list(xs), sum(self.channels[x] for x in xs))


def lenet(batch: int, size: int = 28) -> Graph:
    g = Graph(batch, 1, size, size)
    x = g.pool(g.conv(g.pool(g.conv("data", 20, 5), 2, 2), 50, 5), 2, 2)
    g.fc(g.relu(g.fc(x, 800, 500)), 500, 10)
    return g


def alexnet(batch: int, size: int = 227) -> Graph:
    g = Graph(batch, 3, size, size)
    x = g.pool(g.lrn(g.cr("data", 96, 11, 4)), 3, 2)
    x = g.pool(g.lrn(g.cr(x, 256, 5, 1, 2, 2)), 3, 2)
    x = g.cr(g.cr(g.cr(x, 384, 3, 1, 1), 384, 3, 1, 1, 2), 256, 3, 1, 1, 2)
    g.fc(g.relu(g.fc(g.relu(g.fc(g.pool(x, 3, 2), 9216, 4096)), 4096, 4096)), 4096, 1000)
    return g


def vgg16(batch: int, size: int = 224) -> Graph:
    g, x = Graph(batch, 3, size, size), "data"
    for width, depth in (64, 2), (128, 2), (256, 3), (512, 3), (512, 3):
        for _ in range(depth):
            x = g.cr(x, width, 3, 1, 1)
        x = g.pool(x, 2, 2)
    x = g.relu(g.fc(x, 512 * (size // 32) ** 2, 4096))
    g.fc(g.relu(g.fc(x, 4096, 4096)), 4096, 1000)
    return g


def googlenet(batch: int, size: int = 224) -> Graph:
    g = Graph(batch, 3, size, size)
    x = g.lrn(g.pool(g.cr("data", 64, 7, 2, 3), 3, 2))
    x = g.lrn(g.cr(g.cr(x, 64, 1), 192, 3, 1, 1))
    for stage in (
        [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
        [
            (192, 96, 208, 16, 48, 64),
            (160, 112, 224, 24, 64, 64),
            (128, 128, 256, 24, 64, 64),
            (112, 144, 288, 32, 64, 64),
            (256, 160, 320, 32, 128, 128),
        ],
        [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
    ):
        x = g.pool(x, 3, 2)
        for a, b1, b3, c1, c5, d in stage:
            x = g.concat(
                g.cr(x, a, 1),
                g.cr(g.cr(x, b1, 1), b3, 3, 1, 1),
                g.cr(g.cr(x, c1, 1), c5, 5, 1, 2),
                g.cr(g.pool(x, 3, 1, 1), d, 1),
            )
    g.fc(g.mean(x), 1024, 1000)
    return g


def resnet50(batch: int, size: int = 224) -> Graph:
    g = Graph(batch, 3, size, size)
    x = g.pool(g.cbr("data", 64, 7, 2, 3), 3, 2)
    for width, depth in (64, 3), (128, 4), (256, 6), (512, 3):
        for block in range(depth):
            s = 2 if block == 0 and width > 64 else 1
            skip = x if block else g.bn(g.conv(x, 4 * width, 1, s, bias=False))
            x = g.cbr(g.cbr(x, width, 1, s), width, 3, 1, 1)
            x = g.relu(g.add("Eltwise", [skip, g.bn(g.conv(x, 4 * width, 1, bias=False), 0.3)]))
    g.fc(g.mean(x), 2048, 1000)
    return g


def squeezenet(batch: int, size: int = 227) -> Graph:
    g = Graph(batch, 3, size, size)
    x = g.cr("data", 64, 3, 2)
    for stage in (16, 16), (32, 32), (48, 48, 64, 64):
        x = g.pool(x, 3, 2)
        for width in stage:
            x = g.cr(x, width, 1)
            x = g.concat(g.cr(x, 4 * width, 1), g.cr(x, 4 * width, 3, 1, 1))
    g.mean(g.cr(x, 1000, 1))
    return g


def mobilenet(batch: int, size: int = 224) -> Graph:
    g = Graph(batch, 3, size, size)
    x = g.cbr("data", 32, 3, 2, 1)
    plan = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2)]
    for width, s in plan + [(512, 1)] * 5 + [(1024, 2), (1024, 1)]:
        x = g.cbr(g.cbr(x, g.channels[x], 3, s, 1, g.channels[x]), width, 1)
    g.conv(g.mean(x), 1000, 1)
    return g


def unet(batch: int, size: int = 256) -> Graph:
    g, x, skips = Graph(batch, 3, size, size), "data", []
    for width in 32, 64, 128:
        skips.append(g.cr(g.cr(x, width, 3, 1, 1), width, 3, 1, 1))
        x = g.pool(skips[-1], 2, 2)
    x = g.cr(g.cr(x, 256, 3, 1, 1), 256, 3, 1, 1)
    for width in 128, 64, 32:
        x = g.concat(g.relu(g.deconv(x, width, 2, 2)), skips.pop())
        x = g.cr(g.cr(x, width, 3, 1, 1), width, 3, 1, 1)
    g.conv(x, 2, 1)
    return g


def dcgan(batch: int, size: int = 4) -> Graph:
    g, x = Graph(batch, 512, size, size), "data"
    for width in 256, 128, 64:
        x = g.relu(g.bn(g.deconv(x, width, 4, 2, 1, bias=False)))
    g.deconv(x, 3, 4, 2, 1)
    return g


def vnet(batch: int, size: int = 48) -> Graph:
    g = Graph(batch, 1, size, size, size)
    skip = g.cr(g.cr("data", 16, 3, 1, 1), 16, 3, 1, 1)
    x = g.cr(g.cr(g.cr(skip, 32, 2, 2), 32, 3, 1, 1), 32, 3, 1, 1)
    g.conv(g.cr(g.concat(g.relu(g.deconv(x, 16, 2, 2)), skip), 16, 3, 1, 1), 2, 1)
    return g


NETS = {
    f.__name__: f
    for f in (lenet, alexnet, vgg16, googlenet, resnet50, squeezenet, mobilenet, unet, dcgan, vnet)
}
