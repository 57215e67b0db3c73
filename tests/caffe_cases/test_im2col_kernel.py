import numpy as np
import pytest

from pycaffe_lite import im2col
from pycaffe_lite.backend import mode
from pycaffe_lite.backend.cuda import kernels, windows
from pycaffe_lite.ir.windows import Windows
from tests import references


@pytest.mark.parametrize("force_nd", [False, True], ids=["2d", "nd"])
def test_any_grid_equals_the_cpu(on_gpu, force_nd, monkeypatch):
    x, gpu = on_gpu.gaussian(5, 500, 10, 10), mode.gpu_backend().device
    expected = np.array(
        [(im2col.im2col_nd if force_nd else im2col.im2col)(image, 3, 0, 2) for image in x]
    )
    assert np.array_equal(expected.ravel(), references.columns(x, (3, 3), stride=2).ravel())
    bottom, top, launch = on_gpu.blob(x), on_gpu.blob(expected), kernels.Launch
    for divisor in range(2, 9):

        def with_fewer_blocks(gpu, kernel, arguments, blocks, threads, *rest, divisor=divisor):
            return launch(gpu, kernel, arguments, blocks // divisor, threads, *rest)

        monkeypatch.setattr(kernels, "Launch", with_fewer_blocks)
        top.data[...] = np.nan  # else an earlier launch could hide what this one leaves out
        source, target = (
            view.__cuda_array_interface__["data"][0]
            for view in (bottom.const_gpu_data, top.gpu_data)
        )
        for n in range(5):
            addresses = source + n * x[0].nbytes, target + n * expected[0].nbytes
            geometry = Windows((10, 10), (3, 3), (0, 0), (2, 2), (1, 1))
            if force_nd:  # one kernel serves any number of axes, so give it a third
                geometry = Windows((1, 10, 10), (1, 3, 3), (0, 0, 0), (1, 2, 2), (1, 1, 1))
            with gpu:
                windows.columns(gpu, on_gpu.dtype, geometry, 500, addresses, False)()
        np.testing.assert_array_equal(top.const_data, expected)
