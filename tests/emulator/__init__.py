"""A GPU for machines that have none. It serves tests only, and says nothing about speed.

The library's own code runs unchanged, down to NVIDIA's Python bindings. Below those sits a stand-in
libcuda, whose kernels are the same .cu sources compiled for the host, with NumPy for cuBLAS and
cuDNN. It cannot show races between blocks, register limits, or what the real libraries do.
"""

import functools
import subprocess
import sys

from pycaffe_lite.backend.cuda import compiler, libraries
from tests.emulator import build, cublas, cudnn
from tests.emulator.driver import Driver


@functools.cache
def has_real_gpu():
    """Asked in another process, because this one can load only one libcuda."""
    question = "import pycaffe_lite; raise SystemExit(not pycaffe_lite.gpu_available())"
    done = subprocess.run([sys.executable, "-c", question], check=False, timeout=240)
    return done.returncode == 0


@functools.cache
def install(kind=Driver):
    driver = kind(build.runtime())
    driver.cublas, driver.cudnn = cublas.Cublas(driver), cudnn.Cudnn(driver)
    driver.real_cubin, driver.real_cudnn = compiler.cubin, libraries.find_cudnn
    driver.real_cublas = libraries.find_cublas
    compiler.cubin = build.module_image
    libraries.find_cublas = lambda: driver.cublas.exports
    libraries.find_cudnn = lambda: driver.cudnn.exports
    return driver
