"""Times a script that loads a model, runs one input and exits.

Each run is a new process. A cell has the best round's milliseconds for the whole process; in
brackets those for the import, for reading and for the first pass; then the peak megabytes, and
those still held at the end. The ratios are against the last engine.

    lite, opencv      readNetFromCaffe and forward
    lite-net, caffe   Net and forward. CAFFE_PYTHON names Caffe's interpreter
    lite-frozen       the first pass includes freeze(), after which the Net is dropped
    onnxruntime       a session over our export
"""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import real_models

import pycaffe_lite as caffe

SCRIPT = """
import sys, time
marks = [time.perf_counter()]
import numpy as np
{imports}
marks.append(time.perf_counter())
prototxt, engine, first, last = sys.argv[1:]
net = {read}
marks.append(time.perf_counter())
x = np.load("input.npy")
{run}
marks.append(time.perf_counter())
np.save(engine, y)
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
print(*1000 * np.diff(marks), *(int(status[name].split()[0]) / 1024 for name in ("VmHWM", "VmRSS")))
"""
DNN = 'dnn.readNetFromCaffe(prototxt, "net.caffemodel")', "net.setInput(x); y = net.forward()"
NET = 'caffe.Net(prototxt, caffe.TEST, weights="net.caffemodel")'
FORWARD = "y = net.forward(**{first: x})[last]"
RESHAPED = f"net.blobs[first].reshape(*x.shape); {FORWARD}"
ENGINES = {
    "lite": ("from pycaffe_lite import dnn", *DNN),
    "opencv": ("from cv2 import dnn", *DNN),
    "lite-net": ("import pycaffe_lite as caffe; caffe.Net", NET, RESHAPED),
    "caffe": ("import caffe", NET, RESHAPED),
    "lite-frozen": (
        "import pycaffe_lite as caffe; caffe.Net",
        NET,
        f"net = net.freeze(); {FORWARD}",
    ),
    "onnxruntime": (
        "import onnxruntime",
        'onnxruntime.InferenceSession("net.onnx")',
        "y = net.run([last], {first: x})[0]",
    ),
}


def launch(engine: str, arguments: list[str], folder: Path) -> dict | None:
    """None if Caffe lacks a layer of the net."""
    imports, read, run = ENGINES[engine]
    python = os.environ["CAFFE_PYTHON"] if engine == "caffe" else sys.executable
    prototxt, *ends = arguments
    command = [python, "-c", SCRIPT.format(imports=imports, read=read, run=run), prototxt, engine]
    started = time.perf_counter()
    done = subprocess.run([*command, *ends], cwd=folder, capture_output=True, text=True)
    total = 1000 * (time.perf_counter() - started)
    if done.returncode and engine == "caffe":
        return None
    if done.returncode:
        sys.exit(done.stderr)
    *parts, peak, held = map(float, done.stdout.split())
    return {"ms": total, "parts": parts, "peak": peak, "held": held}


def compare_results(engines: list[str], folder: Path) -> None:
    results = [np.load(folder / f"{engine}.npy") for engine in engines]
    if results[0].shape[-1] == 7:  # boxes of nearly equal score may change places
        results = [np.sort(boxes[..., 2], None)[-10:] for boxes in results]
    expected = results[-1].ravel()
    for engine, result in zip(engines, results, strict=True):
        if np.abs(result.ravel() - expected).max() > 1e-2 * np.abs(expected).max():
            print(f"In the next row, {engine} and {engines[-1]} give different results.")


def race(work: str, engines: list[str], rounds: int) -> dict[str, dict]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        net, x = real_models.save_whole(work, folder)
        np.save(folder / "input", x)
        if "onnxruntime" in engines:
            caffe.export_onnx(net, folder / "net.onnx")
        last = list(net.top_names.values())[-1][0]
        arguments = [os.path.abspath(work.partition(":")[0]), net.inputs[0], last]
        del net
        runs = [{e: launch(e, arguments, folder) for e in engines} for _ in range(rounds)]
        engines = [engine for engine in engines if runs[0][engine]]
        compare_results(engines, folder)
    return {e: min((run[e] for run in runs), key=lambda run: run["ms"]) for e in engines}


def cell(engine: str, run: dict) -> str:
    parts = " ".join(f"{part:4.0f}" for part in run["parts"])
    return f"  {engine} {run['ms']:4.0f} [{parts}] {run['peak']:4.0f} {run['held']:4.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", nargs="+", help="a folder of prototxts, or FILE[:HEIGHT:WIDTH]")
    parser.add_argument("--engines", default="lite,opencv")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    *engines, peer = options.engines.split(",")
    compileall.compile_dir(Path(caffe.__file__).parent, quiet=1)  # as pip does when it installs
    table = {}
    for work in real_models.listed(options.work):
        title = real_models.title(work)
        row = table[title] = race(work, [*engines, peer], options.rounds)
        print(f"{title:22}", *(cell(*pair) for pair in row.items()), flush=True)
    if options.json:
        options.json.write_text(json.dumps(table, indent=1))
    for engine in engines:
        pairs = [(row[engine], row[peer]) for row in table.values() if row.keys() >= {engine, peer}]
        speeds = [theirs["ms"] / ours["ms"] for ours, theirs in pairs]
        peak, held = (max(ours[k] / theirs[k] for ours, theirs in pairs) for k in ("peak", "held"))
        print(
            f"{engine}: speed {statistics.geometric_mean(speeds):.2f}x, worst {min(speeds):.2f}x;",
            f"memory at worst {peak:.2f}x at the peak, and {held:.2f}x at the end",
        )


if __name__ == "__main__":
    main()
