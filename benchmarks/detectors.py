"""Races `dnn` against OpenCV 4's, from a frame of bytes to boxes.

    python benchmarks/detectors.py PICTURE FOLDER...

Each folder has a trained detector's deploy.prototxt and one caffemodel. The picture becomes a frame
of 640 x 480, which both libraries resize to the net's own size. They must find the same boxes.
Then they take turns, and a time is the best of the rounds' medians.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import cv2
import numpy as np

import pycaffe_lite as caffe

FRAME_SIZE = 640, 480
MIN_SCORE = 0.5
SECONDS_TO_REST = 0.05  # after which neither library's threads still spin


def detector(dnn, folder, picture, scale, mean):
    prototxt = str(folder / "deploy.prototxt")
    (weights,) = map(str, folder.glob("*.caffemodel"))
    declared = caffe.Net(prototxt, caffe.TEST)
    _, channels, height, width = declared.blobs[declared.inputs[0]].shape
    frame = picture if channels == 3 else cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)
    net = dnn.readNetFromCaffe(prototxt, weights)

    def boxes():
        net.setInput(dnn.blobFromImage(frame, scale, (width, height), mean))
        rows = net.forward()[0, 0]
        return rows[rows[:, 2] > MIN_SCORE]

    return boxes


def median_milliseconds(work, calls):
    time.sleep(SECONDS_TO_REST)
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        work()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def race(folder, picture, options):
    settings = folder, picture, options.scale, options.mean
    engines = {"lite": detector(caffe.dnn, *settings), "opencv": detector(cv2.dnn, *settings)}
    found, expected = (work() for work in engines.values())
    np.testing.assert_allclose(found, expected, atol=1e-3)
    rounds = [
        [median_milliseconds(work, options.calls) for work in engines.values()]
        for _ in range(options.rounds)
    ]
    return dict(zip(engines, np.min(rounds, axis=0).tolist(), strict=True)) | {"boxes": len(found)}


def main():
    formatter = argparse.RawTextHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("picture")
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--scale", type=float, default=1.0, help="as blobFromImage takes it")
    parser.add_argument("--mean", type=float, nargs=3, default=[0, 0, 0])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--calls", type=int, default=30, help="in a round")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    picture = cv2.resize(cv2.imread(options.picture), FRAME_SIZE)
    table = {}
    print("| Detector | Boxes | ms | OpenCV's ms | Speed |\n| --- | ---: | ---: | ---: | ---: |")
    for folder in options.folders:
        row = table[folder.name] = race(folder, picture, options)
        ours, theirs = row["lite"], row["opencv"]
        print(
            f"| {folder.name} | {row['boxes']} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f}x |"
        )
    mean = statistics.geometric_mean(row["opencv"] / row["lite"] for row in table.values())
    print(f"\nGeometric mean: {mean:.2f}x")
    if options.json:
        options.json.write_text(json.dumps(table, indent=1))


if __name__ == "__main__":
    main()
