"""Compiles the files of cuda_src/ with NVRTC, and keeps the results on disk."""

from __future__ import annotations

import functools
import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from pycaffe_lite import system
from pycaffe_lite.backend.cuda.driver import INSTALL, bindings, call
from pycaffe_lite.errors import DeviceError
from pycaffe_lite.files import replacing

OPTIONS = "--std=c++17", "--generate-line-info"
DIGEST_BYTES = 32


@functools.cache
def source_text(name: str) -> str:
    package = Path(__file__).parents[2]
    folder = package / "cuda_src"  # a wheel has it inside the package, and a checkout beside it
    return ((folder if folder.exists() else package.parent / "cuda_src") / name).read_text("utf-8")


def _call(function: str, *arguments: object) -> Any:
    try:
        status, *results = getattr(bindings("nvrtc"), function)(*arguments)
    except RuntimeError as error:
        raise DeviceError(f"NVRTC cannot be loaded ({error}): {INSTALL}") from error
    if status:
        raise DeviceError(f"{function} failed with {status.name}")
    return results[0] if len(results) == 1 else results


@functools.cache
def version() -> tuple[int, ...]:
    return tuple(_call("nvrtcVersion"))


@functools.cache
def architecture(capability: tuple[int, ...]) -> int:
    """The newest architecture that NVRTC knows and this device runs."""
    major, minor = capability
    if version()[0] > (offered := call("cuDriverGetVersion") // 1000):
        raise DeviceError(
            f"the NVIDIA driver supports CUDA {offered}, and the libraries are of CUDA "
            f"{version()[0]}: install 'pycaffe-lite[cuda{offered}]' in their place"
        )
    known = [sm for sm in _call("nvrtcGetSupportedArchs") if major * 10 <= sm <= major * 10 + minor]
    if not known:
        nvrtc = ".".join(map(str, version()))
        hint = ": try the `cuda12` extra" if major < 8 else ""
        raise DeviceError(
            f"NVRTC {nvrtc} cannot compile for compute capability {major}.{minor}{hint}"
        )
    return int(max(known))


def run_nvrtc(source: str, sm: int, product: str = "CUBIN") -> bytes:
    """Machine code by default, because a driver refuses PTX that is newer than itself."""
    program = _call("nvrtcCreateProgram", source.encode(), b"kernels.cu", 0, [], [])

    def fetch(what: str) -> bytes:
        content = bytes(_call(f"nvrtcGet{what}Size", program))
        _call(f"nvrtcGet{what}", program, content)
        return content

    try:
        options = [option.encode() for option in (*OPTIONS, f"--gpu-architecture=sm_{sm}")]
        try:
            _call("nvrtcCompileProgram", program, len(options), options)
        except DeviceError as error:
            raise DeviceError(f"{error}:\n{fetch('ProgramLog').decode().rstrip(chr(0))}") from None
        return fetch(product)
    finally:
        _call("nvrtcDestroyProgram", program)


def cache_folder() -> Path:
    return Path(os.environ.get("PYCAFFE_LITE_CACHE") or system.cache_folder() / "pycaffe_lite")


def cubin(source: str, sm: int) -> bytes:
    """A cached file starts with its digest. One that cannot be read or written costs only time."""
    key = hashlib.sha256(repr((source, OPTIONS, sm, version())).encode())
    path = cache_folder() / f"{key.hexdigest()}.cubin"
    with suppress(OSError):
        stored = path.read_bytes()
        digest, image = stored[:DIGEST_BYTES], stored[DIGEST_BYTES:]
        if hashlib.sha256(image).digest() == digest:
            return image
    image = run_nvrtc(source, sm)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_bytes(hashlib.sha256(image).digest() + image)
    return image
