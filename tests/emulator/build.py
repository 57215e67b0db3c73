"""Compiles the emulator, and the kernels for it, into build/emulator."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
from pathlib import Path

from pycaffe_lite.backend.cuda import compiler

HERE = Path(__file__).parent
FOLDER = HERE.parents[1] / "build" / "emulator"
ARCHITECTURE = 90


def _shared_library(command, source, vet=lambda: None):
    path = FOLDER / f"{hashlib.sha256(repr((command, source)).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        vet()
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        output = ["-O1", "-shared", "-fPIC", "-", "-o", partial]
        subprocess.run([*command, *output], input=source.encode(), check=True, timeout=240)
        partial.replace(path)
    return path


def runtime():
    # Fortified longjmp refuses to switch stacks.
    flags = ["-xc", "-U_FORTIFY_SOURCE", "-fcf-protection=none", "-Wl,-soname,libcuda.so.1"]
    path = _shared_library([os.environ.get("CC", "cc"), *flags], (HERE / "runtime.c").read_text())
    ctypes.CDLL("libm.so.6", os.RTLD_GLOBAL)  # for the kernels, which link with nothing
    return ctypes.CDLL(str(path), os.RTLD_GLOBAL)


def module_image(source, sm):
    """In place of a cubin, a host library's path. The real NVRTC must accept the source too."""

    exports = [f"EXPORT({name})" for name in re.findall(r"^KERNEL (\w+)\(", source, re.MULTILINE)]
    whole = "\n".join([(HERE / "device.h").read_text(), source, *exports])
    flags = ["-xc++", "-std=c++17", "-ffp-contract=off", "-Wl,-Bsymbolic", "-nostdlib", "-pipe"]
    flags += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]  # as a card's loads
    vet = functools.partial(compiler.run_nvrtc, source, ARCHITECTURE)
    return bytes(_shared_library([os.environ.get("CXX", "c++"), *flags], whole, vet)) + b"\0"
