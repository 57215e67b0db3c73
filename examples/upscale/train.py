"""The recipe of upscale.caffemodel: `python train.py PICTURE...`. README.md lists the pictures."""

import sys
from pathlib import Path

import numpy as np
from google.protobuf import text_format
from PIL import Image

import pycaffe_lite as caffe
from pycaffe_lite.proto import caffe_pb2

HERE = Path(__file__).parent
BATCH, SIDE, ITERATIONS = 16, 24, 6000


def as_array(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture, np.float32).transpose(2, 0, 1)[::-1] / 255


def pairs_of(path: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """The picture at several sizes, each beside itself at half that size."""
    picture, pairs = Image.open(path).convert("RGB"), []
    for zoom in 1, 0.7, 0.5:
        width, height = (int(side * zoom) // 2 for side in picture.size)
        large = picture.resize((2 * width, 2 * height), Image.Resampling.LANCZOS)
        small = large.resize((width, height), Image.Resampling.BICUBIC)
        pairs.append((as_array(small), as_array(large)))
    return pairs


def make_solver() -> caffe.Solver:
    net = text_format.Parse((HERE / "upscale.prototxt").read_text(), caffe_pb2.NetParameter())
    inputs = net.layer[0]
    inputs.top.append("target")
    inputs.input_param.shape[0].dim[:] = BATCH, 3, SIDE, SIDE
    inputs.input_param.shape.add(dim=[BATCH, 3, 2 * SIDE, 2 * SIDE])
    net.layer.add(name="loss", type="EuclideanLoss", bottom=["large", "target"], top=["loss"])
    settings = {"base_lr": 1e-3, "momentum": 0.9, "lr_policy": "poly", "power": 1, "display": 500}
    return caffe.AdamSolver(
        caffe_pb2.SolverParameter(net_param=net, max_iter=ITERATIONS, random_seed=1, **settings)
    )


def main(paths: list[str]) -> None:
    caffe.init_log()
    pairs = [pair for path in paths for pair in pairs_of(path)]
    solver, random = make_solver(), np.random.default_rng(1)
    for _ in range(ITERATIONS):
        for row in range(BATCH):
            pair, order, turns = (
                pairs[random.integers(len(pairs))],
                random.permutation(3),
                random.integers(4),
            )
            corner = random.integers(np.array(pair[0].shape[1:]) - SIDE + 1)
            for name, picture, zoom in zip(["small", "target"], pair, [1, 2], strict=True):
                (top, left), side = zoom * corner, zoom * SIDE
                patch = picture[order, top : top + side, left : left + side]
                solver.net.blobs[name].data[row] = np.rot90(patch, turns, (1, 2))
        solver.step(1)
    solver.net.save(HERE / "upscale.caffemodel")


if __name__ == "__main__":
    main(sys.argv[1:])
