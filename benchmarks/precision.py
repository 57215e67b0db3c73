"""The error of `precision="fast"` on trained models, beside OpenVINO's with its defaults.

    python benchmarks/precision.py FOLDER [--isa avx2] [--pin vnni]

A model's folder has deploy.prototxt, weights.caffemodel, and expected.npz with `in:BLOB` for each
input. An error is the largest difference from our float32 result over the largest value, in the
worst output before box decoding.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import pycaffe_lite as caffe
from pycaffe_lite.backend import mode
from pycaffe_lite.backend.cpu._kernels import supported_isas
from pycaffe_lite.backend.cpu.backend import CpuBackend
from pycaffe_lite.cli.precision import before_boxes
from pycaffe_lite.ir.options import changed_options


def by_openvino(net, names, feed):
    sys.modules["openvino_telemetry"] = None  # the package would otherwise report usage
    import openvino

    with tempfile.TemporaryDirectory() as folder:
        caffe.export_onnx(net, Path(folder, "net.onnx"), outputs=names)
        model = openvino.Core().compile_model(Path(folder, "net.onnx"), "CPU")
    results = model({port.any_name: feed[port.any_name] for port in model.inputs})
    kind = model.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return kind, {name: results[name] for name in names}


def error(found, expected):
    return max(
        np.abs(found[name] - want).max() / np.abs(want).max() for name, want in expected.items()
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--isa", default=supported_isas()[0].name)
    parser.add_argument(
        "--pin",
        action="append",
        default=[],
        help="a micro-kernel or an algorithm",
    )
    options = parser.parse_args()
    (isa,) = (each for each in supported_isas() if each.name == options.isa)
    for file in sorted(options.folder.glob("*/deploy.prototxt")):
        net = caffe.Net(file, caffe.TEST, weights=file.with_name("weights.caffemodel"))
        with np.load(file.with_name("expected.npz")) as stored:
            feed = {name: stored[f"in:{name}"].astype(np.float32) for name in net.inputs}
        for name, values in feed.items():
            net.blobs[name].reshape(*values.shape)
        net.reshape()
        names = before_boxes(net)
        expected = net.freeze(names).forward(**feed)
        with mode.running_on(CpuBackend(isa)), changed_options(pinned=frozenset(options.pin)):
            ours = net.freeze(names, precision="fast").forward(**feed)
        kind, theirs = by_openvino(net, names, feed)
        cells = (
            f"fast {error(ours, expected):.1e}",
            f"OpenVINO {kind} {error(theirs, expected):.1e}",
        )
        print(f"{file.parent.name:22}", *cells, sep="   ")


if __name__ == "__main__":
    main()
