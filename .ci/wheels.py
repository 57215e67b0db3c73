"""Builds the sdist, and from it the wheels for every system, on Linux x86-64. See `make wheels`.

    python .ci/wheels.py [SYSTEM...] [--newest-only] [--out FOLDER]

It needs GCC, and micromamba for each system's Python headers. Each wheel is then checked.
"""

import argparse
import hashlib
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import lief

ROOT = Path(__file__).parents[1]
WORK = ROOT / "build" / "wheels"
LIMITED_API = "3.11"  # one wheel serves this and all later Pythons
OLDER = ["3.10"]


class System(NamedTuple):
    zig: str
    conda: str
    tag: str


SYSTEMS = {
    "linux": System("x86_64-linux-gnu.2.17", "linux-64", "manylinux_2_17_x86_64"),
    "arm": System("aarch64-linux-gnu.2.17", "linux-aarch64", "manylinux_2_17_aarch64"),
    "windows": System("x86_64-windows-gnu", "win-64", "win_amd64"),
    "macos": System("aarch64-macos.11.0", "osx-arm64", "macosx_11_0_arm64"),
}


def run(*command, **options) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}Failed: {' '.join(map(str, command))}")
    return done.stdout


def headers(system: System, version: str) -> Path:
    folder = WORK / f"python-{system.conda}-{version}"
    if not folder.exists():
        source = "--platform", system.conda, "--override-channels", "-c", "conda-forge"
        run("micromamba", "create", "-y", "-p", folder, *source, "--no-deps", f"python={version}")
    return folder


def build(tree: Path, system: System, version: str, out: Path) -> Path:
    is_limited = version == LIMITED_API
    variables = {
        "PYCAFFE_LITE_TARGET": system.zig,
        "PYCAFFE_LITE_PYTHON": str(headers(system, version)),
        "PYCAFFE_LITE_ABI3": str(int(is_limited)),
        "PYCAFFE_LITE_OBJECTS": str(WORK / "objects"),
    }
    for stale in tree.glob("build/lib*"):
        shutil.rmtree(stale)
    python = "cp" + version.replace(".", "")
    tags = "--python-tag", python, "--abi-tag", "abi3" if is_limited else python
    with tempfile.TemporaryDirectory() as scratch:
        command = sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", scratch
        run(*command, cwd=tree, env=os.environ | variables)
        (made,) = Path(scratch).iterdir()
        name = run(sys.executable, "-m", "wheel", "tags", *tags, "--platform-tag", system.tag, made)
        return Path(shutil.copy(Path(scratch, name.strip()), out))


def check_signature(content: bytes, start: int) -> None:
    """Apple's processors run nothing unsigned. An ad hoc signature is a hash of each page."""
    _, _, count = struct.unpack_from(">3I", content, start)
    blobs = dict(struct.iter_unpack(">2I", content[start + 12 : start + 12 + 8 * count]))
    directory = content[start + blobs[0] :]
    magic, _, _, _, hashes, _, _, pages, limit, size, _, _, shift = struct.unpack_from(
        ">9I4B", directory
    )
    assert (magic, limit) == (0xFADE0C02, start), "the signature does not cover the file"
    for page in range(pages):
        digest = hashlib.sha256(content[page << shift : min((page + 1) << shift, limit)]).digest()
        assert directory[hashes + page * size :][:size] == digest, "the signature is wrong"


def check_module(path: Path, name: str) -> None:
    """Its processor, its entry point, and that it needs only the system's libraries."""
    binary = lief.parse(path)
    entry = "PyInit_" + path.name.partition(".")[0]
    assert any(function.name.lstrip("_") == entry for function in binary.exported_functions), path
    if name == "windows":
        assert binary.header.machine == lief.PE.Header.MACHINE_TYPES.AMD64
        allowed = "python3", "kernel32", "api-ms-win-crt-"
        assert all(each.name.lower().startswith(allowed) for each in binary.imports), path
    else:
        assert binary.header.cpu_type == lief.MachO.Header.CPU_TYPE.ARM64
        assert {each.name for each in binary.libraries} <= {path.name, "/usr/lib/libSystem.B.dylib"}
        # What no library gives is looked up in the process, which has only Python's.
        imports = [each for each in binary.bindings if each.library_ordinal <= 0]
        assert all(each.symbol.name.lstrip("_").startswith("Py") for each in imports), path
        check_signature(path.read_bytes(), binary.code_signature.data_offset)


def check(wheel: Path, name: str) -> None:
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(wheel) as archive:
        assert "pycaffe_lite/blas.pxd" in archive.namelist()
        if name in ("linux", "arm"):
            report = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel).split())
            assert f'platform tag: "{SYSTEMS[name].tag}"' in report, report
        else:
            modules = [each for each in archive.namelist() if each.endswith((".so", ".pyd"))]
            assert modules
            for module in modules:
                check_module(Path(archive.extract(module, scratch)), name)
    if "abi3" in wheel.name:
        run(sys.executable, "-m", "abi3audit", "--strict", wheel)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("systems", nargs="*", metavar="SYSTEM", help=", ".join(SYSTEMS))
    parser.add_argument("--newest-only", action="store_true", help="only the limited API's wheel")
    parser.add_argument("--out", type=Path, default=ROOT / "dist")
    options = parser.parse_args()
    if not shutil.which("micromamba"):
        sys.exit("This needs micromamba, which fetches each system's Python from conda-forge.")
    out = options.out.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", scratch, ROOT)
        (sdist,) = Path(scratch).iterdir()
        out.mkdir(parents=True, exist_ok=True)
        shutil.copy(sdist, out)
        run("tar", "-xf", sdist, "-C", scratch)
        tree = Path(scratch, sdist.name.removesuffix(".tar.gz"))
        for name in options.systems or SYSTEMS:
            for version in [LIMITED_API] + OLDER * (not options.newest_only):
                wheel = build(tree, SYSTEMS[name], version, out)
                check(wheel, name)
                print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.1f} MB", flush=True)


if __name__ == "__main__":
    main()
