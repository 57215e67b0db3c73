"""Exports deploy files, runs each export in the runtimes that people move to, and prints a table.

    python benchmarks/exports.py FOLDER_OR_PROTOTXT... [--opencv5 FOLDER]

A `weights.caffemodel` beside a `deploy.prototxt` is used; other nets get random weights. OpenCV 5
cannot be installed beside OpenCV 4, so it comes from a folder of `pip install --target`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import real_models

import pycaffe_lite as caffe

RUNNER = Path(__file__).parents[1] / "tests" / "runtimes.py"
TOLERANCE = 2e-3  # of the largest value
SHARE_OF_BOXES = 0.9  # since rounding tips ties among boxes, and all that follows them


def _inputs(net: caffe.Net, file: Path) -> dict[str, np.ndarray]:
    if (recorded := file.with_name("expected.npz")).exists():
        with np.load(recorded) as arrays:
            return {name: arrays[f"in:{name}"].astype(np.float32) for name in net.inputs}
    random = np.random.default_rng(0)
    feed = {name: random.standard_normal(net.blobs[name].shape, np.float32) for name in net.inputs}
    size = next(iter(feed.values())).shape[2:]
    if "im_info" in feed:
        feed["im_info"][...] = *size, 1
    if "rois" in feed:
        feed["rois"][...] = 0, 3, 5, size[1] - 20, size[0] - 40
    return feed


def prepare(file: Path, folder: Path) -> None:
    weights = file.with_name("weights.caffemodel")
    net = caffe.Net(file, caffe.TEST, weights=weights if weights.exists() else None)
    feed = _inputs(net, file)
    for name, values in feed.items():
        net.blobs[name].reshape(values.shape)
        net.blobs[name].data[...] = values
    net.reshape()
    if not weights.exists():
        real_models.randomize(net, np.random.default_rng(0))
    caffe.export_onnx(net, folder / "net.onnx")
    silenced = [names for layer, names in net.bottom_names.items() if not net.top_names[layer]]
    np.savez(folder / "expected", **net.forward([] if net.outputs else sum(silenced, []), **feed))  # noqa: RUF017
    np.savez(folder / "inputs", **feed)


def _agree(found: np.ndarray, expected: np.ndarray, has_boxes: bool) -> bool:
    allowed = TOLERANCE * np.abs(expected).max()
    if found.shape == expected.shape and np.abs(found - expected).max() <= allowed:
        return True
    if not has_boxes or found.ndim != expected.ndim:
        return False
    found, expected = (
        x.reshape(-1, x.shape[-1]) if x.shape[0] == 1 else x for x in (found, expected)
    )
    allowed = TOLERANCE * np.abs(expected).max(axis=0) + 1e-6
    matches = sum(
        (np.abs(found - row) <= allowed).reshape(len(found), -1).all(1).any() for row in expected
    )
    return matches >= SHARE_OF_BOXES * max(len(expected), len(found))


def verdict(runtime: str, folder: Path, path: str | None, has_boxes: bool) -> str:
    environment = os.environ | ({"PYTHONPATH": path} if path else {})
    (folder / "found.npz").unlink(missing_ok=True)
    subprocess.run([sys.executable, RUNNER, runtime, folder], env=environment, check=False)
    if not (folder / "found.npz").exists():
        return "refused"
    with np.load(folder / "found.npz") as found, np.load(folder / "expected.npz") as expected:
        is_right = all(_agree(found[name], expected[name], has_boxes) for name in found)
    return "yes" if is_right else "WRONG"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+")
    parser.add_argument("--opencv5", metavar="FOLDER")
    options = parser.parse_args()
    columns = {"ONNX Runtime": ("onnxruntime", None), "OpenVINO": ("openvino", None)}
    columns |= {"OpenCV 5": ("opencv", options.opencv5)} if options.opencv5 else {}
    columns |= {"OpenCV 4": ("opencv", None)}
    print("| Model |", " | ".join(columns), "|")
    for file in map(Path, real_models.listed(options.models)):
        text = file.read_text(errors="replace")
        has_boxes = "DetectionOutput" in text or "Proposal" in text
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            try:
                prepare(file, folder)
                cells = [verdict(name, folder, path, has_boxes) for name, path in columns.values()]
            except caffe.CaffeError as error:
                cells = [f"not exported: {error}"]
        print(f"| {real_models.title(str(file))} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
