"""Builds the Cython modules, the vector kernels for each instruction set, and the schema."""

import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

GENERATED = Path("build/cython")
HEADERS = sorted(map(str, Path("pyx").rglob("*.h")))
FLAGS = ["-O3", "-g0", "-pthread", "-fno-math-errno", "-fno-trapping-math"]

# name: (bytes in a vector, vectors across a register tile, compiler flags)
PORTABLE = {"portable": (16, 2, [])}
VARIANTS = {
    "x86_64": {
        "avx2": (32, 2, ["-mavx2", "-mfma"]),
        "avx512": (64, 4, ["-mavx512f", "-mavx512dq", "-mfma"]),
    },
    "aarch64": {"neon": (16, 4, [])},
    "arm64": {"neon": (16, 4, [])},
}


def extension(module: str, *c_sources: str) -> Extension:
    source = f"pyx/{module.rpartition('.')[2].lstrip('_')}.pyx"
    # Cython does not notice a change to a module's own .pxd.
    declarations = Path(*module.split(".")).with_suffix(".pxd")
    generated = GENERATED / Path(source).with_suffix(".c")
    if generated.exists() and declarations.exists():  # noqa: SIM102
        if generated.stat().st_mtime < declarations.stat().st_mtime:
            generated.unlink()
    return Extension(
        module,
        [source, *c_sources],
        include_dirs=["pyx"],
        depends=HEADERS if c_sources else ["pyx/pool.h"],
        extra_compile_args=FLAGS,
        extra_link_args=["-pthread"],
    )


class BuildExtensions(build_ext):
    def build_extension(self, ext: Extension) -> None:
        if ext.name.endswith("._tuned"):
            ext.libraries.append("m")
            variants = PORTABLE | VARIANTS.get(platform.machine(), {})
            with ThreadPoolExecutor() as threads:
                builds = [threads.submit(self.compile_variant, n, *v) for n, v in variants.items()]
            ext.extra_objects += [path for build in builds for path in build.result()]
        super().build_extension(ext)

    def compile_variant(self, name: str, size: int, tile: int, flags: list[str]) -> list[str]:
        return self.compiler.compile(
            ["pyx/simd/kernels.c"],
            output_dir=os.path.join(self.build_temp, name),
            macros=[("VARIANT", name), ("VECTOR_BYTES", str(size)), ("TILE_VECTORS", str(tile))],
            extra_postargs=[*FLAGS, "-ffp-contract=fast", *flags],
        )


class BuildPython(build_py):
    def run(self) -> None:
        super().run()
        package = Path("." if self.editable_mode else self.build_lib, "pycaffe_lite")
        compile_schema(package / "proto")
        if not self.editable_mode:
            self.copy_tree("cuda_src", str(package / "cuda_src"))


def compile_schema(folder: Path) -> None:
    """Write a descriptor, not generated code, which would accept only one protobuf release."""
    from grpc_tools import protoc

    # protoc starts the stub generator by name.
    os.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)
    outputs = [f"--descriptor_set_out={folder}/caffe.desc", f"--mypy_out=quiet:{folder}"]
    if protoc.main(["protoc", "-Ipycaffe_lite/proto", *outputs, "caffe.proto"]):
        raise RuntimeError("protoc could not compile caffe.proto")


CPU = "pycaffe_lite.backend.cpu"
MODULES = [
    extension(f"{CPU}._tuned", "pyx/simd/dispatch.c"),
    extension(f"{CPU}._threads", "pyx/pool.c"),
    extension(f"{CPU}._columns"),
    extension(f"{CPU}._general"),
    extension(f"{CPU}._pooling"),
    extension(f"{CPU}._noise"),
    extension(f"{CPU}._indexing"),
    extension(f"{CPU}._ranking"),
    extension(f"{CPU}._boxes"),
    extension("pycaffe_lite.data._pictures"),
    extension("pycaffe_lite.blas"),
    extension("pycaffe_lite.im2col"),
]

setup(
    package_dir={"": "."},  # keeps an editable install a plain path, which `cimport` needs
    ext_modules=cythonize(
        MODULES,
        include_path=["."],
        build_dir=str(GENERATED),
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "binding": True,
            "auto_pickle": False,
        },
    ),
    cmdclass={"build_ext": BuildExtensions, "build_py": BuildPython},
    options={"build_ext": {"parallel": min(os.cpu_count() or 1, 8)}},
)
