"""Our declarations against NVIDIA's own headers and library. The wheels are large, so these run
only where they are installed; with NVIDIA_WHEELS_REQUIRED set, their absence is a failure."""

import ctypes
import importlib.util
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from pycaffe_lite.backend.cuda import cublas, cudnn, cudnn_api, descriptors, libraries
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.ir.windows import Windows
from tests.conftest import DRIVER

FOLDERS = [
    path
    for root in importlib.util.find_spec("nvidia").submodule_search_locations
    for path in Path(root).glob("*/include")
]
HEADERS = "cudnn.h", "cublas_v2.h", "cuda_runtime.h", "crt/host_config.h", "nv/target"
pytestmark = pytest.mark.skipif(
    not all(any((folder / name).exists() for folder in FOLDERS) for name in HEADERS)
    and "NVIDIA_WHEELS_REQUIRED" not in os.environ,
    reason="NVIDIA's header wheels are not installed",
)

PROGRAM = """
#include <cstddef>
#include <cstdio>
#include <type_traits>
#include <cublas_v2.h>
#include <cudnn.h>
template <class T> char letter() {
    if (std::is_same_v<T, const char *>) return 's';
    if (std::is_pointer_v<T>) return 'p';
    if (std::is_floating_point_v<T>) return 'f';
    return sizeof(T) == 4 ? 'i' : std::is_signed_v<T> ? 'q' : 'z';
}
template <class R, class... P> void show(R (*)(P...)) {
    printf("%%c:", letter<R>());
    (putchar(letter<P>()), ...);
    puts("");
}
int main() { %s }
"""


def test_declarations():
    signatures, numbers = (
        cublas.SIGNATURES | cudnn_api.SIGNATURES,
        cublas.CONSTANTS | cudnn_api.CONSTANTS,
    )
    for kind in "Fwd", "BwdData", "BwdFilter":
        structure = f"cudnnConvolution{kind}AlgoPerf_t"
        numbers[f"sizeof({structure})"] = ctypes.sizeof(cudnn_api.Candidate)
        numbers |= {
            f"offsetof({structure}, {name})": getattr(cudnn_api.Candidate, name).offset
            for name, _ in cudnn_api.Candidate._fields_
        }
    numbers |= {
        f"CUDNN_CONVOLUTION_BWD_FILTER_ALGO_{n}": n
        for n in cudnn.NOT_REPRODUCIBLE[ops.Direction.BACKWARD_WEIGHTS]
    }
    lines = [f"show((decltype(&{name}))0);" for name in signatures] + [
        f'printf("%d\\n", (int){name});' for name in numbers
    ]
    build = [
        "c++",
        "-std=c++17",
        "-w",
        "-xc++",
        "-",
        "-o",
        "probe",
        *(f"-I{folder}" for folder in FOLDERS),
    ]
    subprocess.run(build, input=PROGRAM % "\n".join(lines), text=True, check=True, timeout=240)
    expected = {name: str(value) for name, value in (signatures | numbers).items()}
    printed = subprocess.check_output("./probe", text=True, timeout=60)
    assert dict(zip(expected, printed.split(), strict=True)) == expected


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_real_cudnn_takes_our_descriptors(axes, dtype):
    """Descriptors need no device."""
    assert libraries.declare(
        (DRIVER.real_cublas if DRIVER else libraries.find_cublas)(), cublas.SIGNATURES
    )
    library = (DRIVER.real_cudnn if DRIVER else libraries.find_cudnn)()
    windows = Windows(
        *(sizes[:axes] for sizes in ((9, 8, 7), (3, 2, 1), (1, 0, 2), (2, 1, 3), (1, 2, 1)))
    )
    shapes = (2, 6, *windows.image), (4, 3, *windows.kernel), (2, 4, *windows.grid)
    op = ops.Convolve(
        ops.Direction.FORWARD, *(Tensor.empty(s, np.dtype(dtype)) for s in shapes), windows, 2
    )
    made, sizes = (
        descriptors.Descriptors(cudnn_api.Api(library), op, False),
        (ctypes.c_int * max(axes + 2, 4))(),
    )
    assert (
        library.cudnnGetConvolutionNdForwardOutputDim(
            made.convolution, made.image, made.weights, len(sizes), sizes
        )
        == 0
    )
    assert descriptors.activation(cudnn_api.Api(library), axes == 1)
    assert list(sizes) == [2, 4, *[1] * (axes == 1), *(5, 6, 4)[:axes]]
