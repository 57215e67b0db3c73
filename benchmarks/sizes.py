"""Times a size that the net has not seen, as in a folder of photos or a varying number of faces.

Both libraries run whole nets through `dnn`, in this process, by turns. A cell has the median
milliseconds of a repeat and of a new size. A net whose weights fit only one image size gets new
batch sizes.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import real_models

from pycaffe_lite import dnn

SIZES = 21
SECONDS_TO_REST = 0.01  # until a library's threads have stopped spinning


def milliseconds(net: dnn.Net, x: np.ndarray) -> float:
    started = time.perf_counter()
    net.setInput(x)
    net.forward()
    return 1000 * (time.perf_counter() - started)


def race(work: str) -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        source, x = real_models.save_whole(work, Path(folder))
        files = work.partition(":")[0], f"{folder}/net.caffemodel"
        nets = {"lite": dnn.readNetFromCaffe(*files), "opencv": cv2.dnn.readNetFromCaffe(*files)}
    has_fixed_image = any(layer.type == "InnerProduct" for layer in source.layers)
    _, channels, height, width = x.shape
    random = np.random.default_rng(0)
    times = {engine: {"new": [], "repeat": []} for engine in nets}
    for step in random.permutation(SIZES):
        shape = 1, channels, height + 2 * step, width - 2 * step
        if has_fixed_image:
            shape = step + 1, channels, height, width
        x = random.standard_normal(shape, np.float32)
        for engine, net in nets.items():
            times[engine]["new"].append(milliseconds(net, x))
            times[engine]["repeat"].append(min(milliseconds(net, x), milliseconds(net, x)))
            time.sleep(SECONDS_TO_REST)
    return {
        engine: {kind: statistics.median(values) for kind, values in each.items()}
        for engine, each in times.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", nargs="+", help="a folder of prototxts, or FILE[:HEIGHT:WIDTH]")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    table = {}
    for work in real_models.listed(options.work):
        title = real_models.title(work)
        row = table[title] = race(work)
        cells = (f"  {e} repeat {t['repeat']:6.2f}, new {t['new']:6.2f}" for e, t in row.items())
        print(f"{title:22}", *cells, flush=True)
    if options.json:
        options.json.write_text(json.dumps(table, indent=1))
    speeds = [row["opencv"]["new"] / row["lite"]["new"] for row in table.values()]
    print(f"a new size: {statistics.geometric_mean(speeds):.2f}x, worst {min(speeds):.2f}x")


if __name__ == "__main__":
    main()
