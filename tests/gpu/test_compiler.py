"""The real NVRTC. The emulator also sends it every kernel that any test runs."""

import os
import re
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from pycaffe_lite.backend.cuda import compiler, elementwise, kernels
from pycaffe_lite.ir.formula import trace
from tests.conftest import DRIVER
from tests.gpu.every_kernel import every_kernel
from tests.helpers import ROOT, python

cubin = DRIVER.real_cubin if DRIVER else compiler.cubin
SOURCE = kernels.declared("noise", np.dtype("f4")).source


def test_every_kernel_in_the_sources_is_declared():
    found = {
        name
        for path in (ROOT / "cuda_src").iterdir()
        for name in re.findall(r"^KERNEL (\w+)", path.read_text(), re.M)
    }
    assert found == {*kernels.DECLARED, *elementwise.TEMPLATES}


@pytest.mark.parametrize(("sm", "dtype"), [(75, "float32"), (80, "float64")])
def test_kernels_compile_and_take_what_we_pack(sm, dtype):
    listings = {}
    for kernel in every_kernel(np.dtype(dtype)):
        if kernel.source not in listings:
            listings[kernel.source] = compiler.run_nvrtc(kernel.source, sm, "PTX").decode()
        parameters = re.search(rf"\.entry {kernel.name}\((.*?)\)", listings[kernel.source], re.S)[1]
        found = [
            int(size) if size else kind
            for kind, size in re.findall(
                r"\.param (?:\.align 8 )?\.(\w+) [^,\[]*(?:\[(\d+)\])?", parameters
            )
        ]
        assert found == [
            {"P": "u64", "q": "u64", "d": "f64"}.get(form) or struct.calcsize(form)
            for form in kernel.signature.split()
        ]


@pytest.mark.parametrize(
    ("name", "rank", "most"), [("map_flat", 1, 4), ("map_many", 1, 4), ("map", 3, 15)]
)
def test_a_map_takes_few_instructions_and_wide_loads(name, rank, most):
    """The PTX of its loop over vectors, for each element, less the sum itself."""
    kind = elementwise.Kind(
        trace(lambda a, b: a + b, 2), (True, True), np.dtype("f4"), rank, 4, 0b111
    )
    listing = compiler.run_nvrtc(elementwise.formula_kernel(name, kind).source, 90, "PTX").decode()
    loops = re.finditer(r"(?=(\$L\w+):(.*?bra\s+\1;))", listing, re.S)
    loop = min(
        (found[2] for found in loops if "st.global.v4" in found[2] or "st.v4" in found[2]), key=len
    )
    assert len(re.findall(r"ld\.(?:global\.)?v4\.[fb]32", loop)) == 2
    assert loop.count(";") / 4 - 1 <= most


def test_division_by_multiplying():
    random = np.random.default_rng(0)
    for value in map(
        int,
        [
            1,
            2,
            3,
            7,
            2**31 - 1,
            2**30,
            *random.integers(1, 2**31, 200) >> random.integers(0, 20, 200),
        ],
    ):
        _, multiplier, shift = kernels.divisor(value)
        assert multiplier < 2**32
        for n in 0, value - 1, value, 2**31 - 1, (2**31 - 1) // value * value - 1:
            assert ((n * multiplier >> 32) + n) % 2**32 >> shift == n // value


def test_the_cache(monkeypatch):
    monkeypatch.setenv("PYCAFFE_LITE_CACHE", "cache")
    image = cubin(SOURCE, 80)
    (path,) = Path("cache").iterdir()
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "run_nvrtc", None)
        assert cubin(SOURCE, 80) == image
    for damage in path.read_bytes()[:-9], b"":
        path.write_bytes(damage)
        assert cubin(SOURCE, 80) == image == path.read_bytes()[32:]
    assert cubin(SOURCE, 90) != image
    monkeypatch.setenv("PYCAFFE_LITE_CACHE", str(path / "cannot be made"))
    assert cubin(SOURCE, 80) == image


def test_processes_share_the_cache():
    script = "from pycaffe_lite.backend.cuda.compiler import cubin\n"
    script += f"assert cubin({SOURCE!r}, 80)[1:4] == b'ELF'"
    env = os.environ | {"PYCAFFE_LITE_CACHE": "cache"}
    with ThreadPoolExecutor() as pool:
        runs = pool.map(lambda _: python("-c", script, env=env), range(3), timeout=300)
        assert [done.returncode for done in runs] == [0] * 3
    assert len(os.listdir("cache")) == 1


@pytest.mark.parametrize(
    ("prelude", "complaint"),
    [
        ("sys.modules['cuda'] = None", r"pycaffe-lite\[cuda13\]"),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = ''", "no NVIDIA driver|no device"),
    ],
)
def test_what_is_missing_is_named(prelude, complaint):
    done = python(
        "-c",
        f"import os, sys; {prelude}; import pycaffe_lite as c; "
        "print(c.gpu_available()); c.set_mode_gpu()",
    )
    assert done.stdout == "False\n"
    assert re.search(f"DeviceError: .*({complaint})", done.stderr)
