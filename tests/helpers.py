import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import pycaffe_lite as caffe
from pycaffe_lite.backend import mode
from pycaffe_lite.backend.cpu.backend import CPU, CpuBackend
from pycaffe_lite.ir.options import changed_options

ROOT = Path(__file__).parents[1]
OPENCV5 = ROOT / "build" / "opencv5"
GAUSSIAN = {"type": "gaussian"}
FILLED = {"weight_filler": GAUSSIAN, "bias_filler": GAUSSIAN}


def written(name, text):
    Path(name).write_text(text, "utf-8", newline="")
    return name


def inputs(**shapes):
    return "".join(
        f'layer {{ name: "{name}" type: "Input" top: "{name}" '
        f"input_param {{ shape {{ dim: {list(shape)} }} }} }}\n"
        for name, shape in shapes.items()
    )


def layer(kind, name, bottoms="", settings="", tops=None):
    wires = [f'bottom: "{b}"' for b in bottoms.split()] + [
        f'top: "{t}"' for t in (name if tops is None else tops).split()
    ]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(wires)} {settings} }}\n'


def conv(name, bottom, outputs, kernel=3, more="", kind="Convolution"):
    fillers = 'weight_filler { type: "msra" } bias_filler { type: "gaussian" std: 0.1 }'
    return layer(
        kind,
        name,
        bottom,
        f"convolution_param {{ num_output: {outputs} kernel_size: {kernel} {more} {fillers} }}",
    )


def dense(name, bottom, outputs, more=""):
    return layer(
        "InnerProduct",
        name,
        bottom,
        f"inner_product_param {{ num_output: {outputs} "
        f'weight_filler {{ type: "xavier" }} }} {more}',
    )


def net_of(text, phase=caffe.TEST, **options):
    return caffe.Net(written("net.prototxt", text), phase, **options)


def randomize(net, seed=0):
    """Weights that keep activations near 1, with positive statistics."""
    random = np.random.default_rng(seed)
    for name, blobs in net.params.items():
        for blob in blobs:
            if net.layer_dict[name].type in ("BatchNorm", "BN", "Scale", "Normalize"):
                blob.data[...] = random.uniform(0.5, 1.5, blob.shape)
            else:
                blob.data[...] = random.normal(size=blob.shape) / np.sqrt(
                    np.prod(blob.shape[1:]) + 3
                )
    return net


def assert_close(got, expected, tolerance=1e-4):
    assert np.shape(got) == np.shape(expected)
    allowed = tolerance * max(np.abs(expected).max(initial=0), 1e-3)
    np.testing.assert_allclose(got, expected, rtol=0, atol=allowed, equal_nan=False)


def tolerance_of(dtype):
    """For two routes through a net of some dozen layers."""
    return 1e-4 if dtype == np.float32 else 1e-12


def algorithms(frozen):
    """Of the jobs that the frozen net's last pass ran, such as "nhwc direct"."""
    return [f"{job.layout.lower()} {job.algorithm}" for job in frozen.describe()]


@contextmanager
def pinned(*pins, isa=None):
    """A context in which the CPU takes these algorithms, or this instruction set."""
    backend = CpuBackend(isa) if isa else CPU
    with mode.running_on(backend), changed_options(pinned=frozenset(filter(None, pins))):
        yield


def python(*arguments, **options):
    options = {"capture_output": True, "text": True, "timeout": 240, **options}
    if options["text"]:
        options.setdefault("errors", "backslashreplace")
    return subprocess.run([sys.executable, *map(str, arguments)], check=False, **options)


def command(*arguments, succeeds=True):
    done = python("-m", "pycaffe_lite", *arguments)
    assert (done.returncode == 0) == succeeds, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr
