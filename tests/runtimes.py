"""Runs ONNX files in another runtime: `python runtimes.py RUNTIME FOLDER...`.

A folder has net.onnx and inputs.npz, and gets found.npz unless the runtime refuses.
It is a program, since the two OpenCVs cannot share a process, and since a runtime may crash.
"""

import sys
from pathlib import Path

import numpy as np
import onnx


def in_onnxruntime(path, feed, names):
    import onnxruntime

    return onnxruntime.InferenceSession(path).run(names, feed)


def in_openvino(path, feed, names):
    sys.modules["openvino_telemetry"] = None  # it would report its use
    import openvino

    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    results = model(feed)
    return [results[name] for name in names]


def in_opencv(path, feed, names):
    import cv2

    net = cv2.dnn.readNetFromONNX(path)
    for name, values in feed.items():
        net.setInput(cv2.Mat(values, wrap_channels=False), name)
    return net.forward(names)


def run(runtime, folder):
    path = str(folder / "net.onnx")
    names = [output.name for output in onnx.load(path).graph.output]
    with np.load(folder / "inputs.npz") as feed:
        results = globals()[f"in_{runtime}"](path, dict(feed), names)
    np.savez(folder / "found.npz", **dict(zip(names, results, strict=True)))


if __name__ == "__main__":
    for folder in map(Path, sys.argv[2:]):
        (folder / "found.npz").unlink(missing_ok=True)
        try:
            run(sys.argv[1], folder)
        except Exception as error:
            print(f"{folder}: {' '.join(str(error).split())}", file=sys.stderr)
