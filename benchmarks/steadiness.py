"""Times a frozen net where its speed might not hold. It needs OpenCV 4.

    steadiness.py [PNET_PROTOTXT PNET_CAFFEMODEL]

With MTCNN's first net, it also races an image pyramid against OpenCV.
"""

import statistics
import sys
import threading
import time
from collections.abc import Callable

import cv2
import nets
import numpy as np
from many_cores import frozen_net

import pycaffe_lite as caffe
from pycaffe_lite.freeze.frozen import FrozenNet

RANDOM = np.random.default_rng(0)
ROUNDS = 7
DENORMAL = 1e-40
PYRAMID_STEP = 0.709


def noise(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def seconds(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def ratio(run: Callable[[], object], other: Callable[[], object]) -> float:
    return statistics.median(seconds(run) / seconds(other) for _ in range(ROUNDS))


def denormals() -> str:
    graph = nets.NETS["squeezenet"](1)
    usual = frozen_net(graph)
    for values in graph.weights.values():
        values *= DENORMAL
    tiny = frozen_net(graph)
    x = noise(*graph.shape)
    tiny_x = x * DENORMAL
    slowing = ratio(lambda: tiny.forward(data=tiny_x), lambda: usual.forward(data=x))
    return f"{slowing:.2f} times the time"


def passes_of_threads(frozen: FrozenNet, x: np.ndarray, count: int) -> list[int]:
    passes = [0] * count
    deadline = time.perf_counter() + 2

    def work(number: int) -> None:
        while time.perf_counter() < deadline:
            frozen.forward(data=x)
            passes[number] += 1

    threads = [threading.Thread(target=work, args=[number]) for number in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return passes


def fairness() -> str:
    graph = nets.NETS["squeezenet"](1)
    frozen = frozen_net(graph)
    return ", ".join(str(passes_of_threads(frozen, noise(*graph.shape), n)) for n in (1, 2, 4))


def growth(name: str, small: tuple[int, ...], large: tuple[int, ...]) -> str:
    frozen = frozen_net(nets.NETS[name](1))
    few, many = noise(*small), noise(*large)
    slowing = ratio(lambda: frozen.forward(data=many), lambda: frozen.forward(data=few))
    return f"{slowing:.1f} times the time, for {many.size / few.size:.1f} times the pixels"


def pyramid(height: int, width: int) -> list[np.ndarray]:
    levels = []
    while min(height, width) >= 12:
        levels.append(noise(1, 3, height, width))
        height, width = int(height * PYRAMID_STEP), int(width * PYRAMID_STEP)
    return levels


def pyramids(prototxt: str, weights: str, are_new: bool) -> str:
    engines = [dnn.readNetFromCaffe(prototxt, weights) for dnn in (caffe.dnn, cv2.dnn)]
    times: list[list[float]] = [[], []]
    for number in range(5 * ROUNDS):
        levels = pyramid(144 + are_new * number, 192 - are_new * number)
        for engine, spent in zip(engines, times, strict=True):
            time.sleep(0.02)  # for the other's threads to stop spinning
            names = engine.getUnconnectedOutLayersNames()
            started = time.perf_counter()
            for level in levels:
                engine.setInput(level)
                engine.forward(names)
            spent.append(time.perf_counter() - started)
    ours, theirs = (1000 * statistics.median(spent) for spent in times)
    return f"{ours:.1f} ms, and OpenCV {theirs:.1f}"


def main() -> None:
    print("Denormal weights and inputs:", denormals())
    print("Passes by each of 1, 2 and 4 threads:", fairness())
    print("resnet50:", growth("resnet50", (1, 3, 224, 224), (10, 3, 224, 224)))
    channels = nets.NETS["unet"](1).shape[1]
    print("unet:", growth("unet", (1, channels, 160, 160), (1, channels, 504, 504)))
    if sys.argv[1:]:
        print("A pyramid that repeats:", pyramids(*sys.argv[1:], are_new=False))
        print("Pyramids of new sizes:", pyramids(*sys.argv[1:], are_new=True))


if __name__ == "__main__":
    main()
