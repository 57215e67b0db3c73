"""What NVRTC makes of our kernels for an H100. These are counts and estimates, not times."""

import json

import numpy as np
import pytest

from pycaffe_lite.backend.cuda import depthwise, kernels
from tests.emulator import machine_code, timing
from tests.gpu.every_kernel import every_kernel, sliding
from tests.helpers import ROOT, conv, inputs, layer, python

FLOAT = np.dtype("f4")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_no_kernel_spills(dtype):
    for kernel in every_kernel(np.dtype(dtype)):
        assert not machine_code.functions(kernel.source)[kernel.name].stack_bytes, kernel.name


def test_a_spill_would_be_seen():
    body = "T all[99] = {}; for (int i = 0; i < n; i++) all[i] = x[i]; *x = all[n / 2];"
    source = kernels.assemble(FLOAT, [], f"KERNEL k(T *x, int n) {{ {body} }}")
    assert machine_code.functions(source)["k"].stack_bytes >= 99 * 4


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 2)])
def test_a_3x3_depthwise_result_takes_under_100_instructions(stride, dilation):
    """All the code of a kernel, whose only loops are over whole strips."""
    geometry = sliding(depthwise.STRIP, 3, stride, dilation)
    source = geometry.kernel("depthwise_forward", FLOAT, TILE_ROWS=3, TILE_COLS=3).source
    functions = machine_code.functions(source)
    for name in "depthwise_forward", "depthwise_backward_data":
        assert len(functions[name].instructions) / depthwise.STRIP < 100


def test_a_warp_is_followed_through_loops_branches_and_divisions():
    body = """
    for (int i = 0; i < threadIdx.x % 5 + trips; i++)
        if (i % 2) out[(i64)(threadIdx.x * 1000 + i) / divisor + (i64)x[i]] = 1;
    """
    source = kernels.assemble(
        FLOAT, [], f"KERNEL k(T *out, T *x, i64 divisor, i64 trips) {{{body}}}"
    )
    out, x = 2**40 - 4096, 2**41

    def follow(trips):
        parameters = np.array([out, x, 7, trips]).tobytes()
        contents = {x: np.arange(99, dtype="f4")}
        return timing.follow(
            timing.Launched(source, "k", parameters, (1, 1), 64, contents), (0, 0), 1
        )

    odd = [(thread, i) for thread in range(32, 64) for i in range(1, thread % 5 + 9, 2)]
    expected = [out + 4 * ((thread * 1000 + i) // 7 + i) for thread, i in odd]
    assert sorted(np.concatenate(follow(9).stores)) == sorted(expected)
    assert follow(90).cycles > 4 * follow(9).cycles


def test_no_launch_is_far_slower_than_its_bytes(driver):
    """The layers that once gave a thread thousands of steps, at their sizes in real nets."""
    text = inputs(x=(1, 64, 360, 480), maps=(1, 512, 38, 63), boxes=(300, 5))
    text += conv("depthwise", "x", 64, 3, "group: 64 pad: 1")
    text += layer("Pooling", "mean", "x", "pooling_param { pool: AVE global_pooling: true }")
    text += layer("Pooling", "half", "x", "pooling_param { kernel_size: 2 stride: 2 }", "half mask")
    text += layer("Upsample", "up", "half mask", "upsample_param { scale: 2 }")
    roi = "roi_pooling_param { pooled_h: 7 pooled_w: 7 spatial_scale: 0.0625 }"
    text += layer("ROIPooling", "regions", "maps boxes", roi)
    with open("net.prototxt", "w") as file:
        file.write(text)
    done = python(ROOT / "benchmarks/gpu_counts.py", "net.prototxt", "--times", "--json", "out")
    assert not done.stderr
    with open("out") as file:
        found = json.load(file)["net.prototxt"]["both ways"]
    # ROI pooling reads each pixel dozens of times, which its bytes do not count.
    assert {line.split(":")[0] for line in found["slow"]} <= {"pool_boxes"}
    assert 0 < found["their_bytes_ms"] <= found["own_kernels_ms"] < 2 * found["their_bytes_ms"]
    assert all(name in done.stdout for name in ("depthwise_backward_weights", "scatter_to_winners"))
