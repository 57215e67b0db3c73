import ctypes
import os
import subprocess

import pytest

from pycaffe_lite.backend.cpu._kernels import Isa, supported_isas
from tests.helpers import ROOT
from tests.systems import HAS_SOURCES, IS_WINDOWS

# The instruction sets that this processor cannot run. Generic vectors give their logic on any.
SHAPES = {"avx512": (64, 4), "neon": (16, 4)} if HAS_SOURCES and not IS_WINDOWS else {}
NATIVE = {isa.name: isa for isa in supported_isas()}


def generic_build(name):
    sources = sorted((ROOT / "pyx").rglob("*.[ch]"))
    path = ROOT / "build" / "isas" / f"{name}.so"
    if not path.exists() or path.stat().st_mtime < max(file.stat().st_mtime for file in sources):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial, (size, tile) = path.with_suffix(f".{os.getpid()}"), SHAPES[name]
        macros = (
            f"-DISA={name}",
            f"-DVECTOR_BYTES={size}",
            f"-DTILE_VECTORS={tile}",
            "-DUNROLL=",
        )
        flags = (
            "-O1",
            "-w",
            "-Wno-psabi",
            "-shared",
            "-fPIC",
            "-o",
            partial,
            ROOT / "pyx/simd/kernels.c",
            ROOT / "pyx/simd/microkernels/float32.c",
            "-lm",
        )
        subprocess.run([os.environ.get("CC", "cc"), *macros, *flags], check=True, timeout=600)
        partial.replace(path)
    return Isa(ctypes.addressof(ctypes.c_char.in_dll(ctypes.CDLL(str(path)), f"isa_{name}")))


@pytest.fixture(
    scope="session", params=[*NATIVE, *(f"like-{name}" for name in SHAPES if name not in NATIVE)]
)
def isa(request):
    return NATIVE.get(request.param) or generic_build(request.param.removeprefix("like-"))
