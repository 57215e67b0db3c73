"""Builds the Cython modules, the vector kernels for each instruction set, and the schema.

Two variables make a wheel for another system, as .ci/wheels.py does:
    PYCAFFE_LITE_TARGET   Zig's name for the system, such as aarch64-linux-gnu.2.17
    PYCAFFE_LITE_PYTHON   the folder of a Python for it, whose headers are used
With PYCAFFE_LITE_ABI3=1 the modules keep to the limited API, and serve Python 3.11 and later.
"""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.errors import PlatformError

GENERATED = Path("build/cython")
HEADERS = sorted(map(str, Path("pyx").rglob("*.h")))
KERNELS = ["pyx/simd/kernels.c", *sorted(map(str, Path("pyx/simd/microkernels").glob("*.c")))]
FLAGS = ["-O3", "-g0", "-pthread", "-fno-math-errno", "-fno-trapping-math"]

# Microsoft's compiler has no vector extensions, so Windows always takes Zig's Clang.
TARGET = os.environ.get("PYCAFFE_LITE_TARGET", "x86_64-windows-gnu" * (sys.platform == "win32"))
MACHINE = TARGET.partition("-")[0] or platform.machine()
PYTHON = Path(os.environ.get("PYCAFFE_LITE_PYTHON", sys.base_prefix))
IS_ABI3 = os.environ.get("PYCAFFE_LITE_ABI3") == "1"

# name: (bytes in a vector, vectors across a register tile, compiler flags)
PORTABLE = {"portable": (16, 2, [])}
ISAS = {
    "x86_64": {
        **PORTABLE,
        "avx2": (32, 2, ["-mavx2", "-mfma"]),
        "avx512": (64, 4, ["-mavx512f", "-mavx512dq", "-mfma"]),
    },
    "aarch64": {"neon": (16, 4, [])},
    "arm64": {"neon": (16, 4, [])},
}
# Instructions that older assemblers lack. With LACKS_<name>, C leaves out the kernels that use one.
ARM_INSTRUCTIONS = {
    "I8MM": r".arch_extension dotprod\n.arch_extension i8mm\n"
    r"sdot v0.4s, v0.16b, v0.4b[0]\nsmmla v0.4s, v0.16b, v0.16b"
}
NEWER_INSTRUCTIONS = {
    "x86_64": {
        "AVX512_VNNI": "vpdpwssd %zmm0, %zmm0, %zmm0",
        "AVX_VNNI": "{vex} vpdpwssd %ymm0, %ymm0, %ymm0",
        "AMX": "tilerelease; tdpbssd %tmm2, %tmm1, %tmm0",
    },
    "aarch64": ARM_INSTRUCTIONS,
    "arm64": ARM_INSTRUCTIONS,
}
OLDEST_GCC, OLDEST_CLANG = 9, 10
VERSION_PROBE = f"""#if __GNUC__ < {OLDEST_GCC} && __clang_major__ < {OLDEST_CLANG}
#error this compiler is too old
#endif
"""


class Zig:
    """Builds for TARGET with pip's `ziglang`, which is Clang with every system's C library."""

    COMMAND = sys.executable, "-m", "ziglang", "cc", "-target", TARGET
    OBJECTS = Path(os.environ.get("PYCAFFE_LITE_OBJECTS", "build/objects"))

    def compile(self, source: str, flags: list[str]) -> str:
        """An object is kept by its content, since the wheels for one system share their kernels."""
        command = self.COMMAND
        flags = [*flags, "-fPIC", "-fwrapv", "-DNDEBUG", *os.environ.get("CFLAGS", "").split()]
        if TARGET.startswith("x86_64-linux") and platform.machine() == "x86_64":
            command = "gcc", "-U_FORTIFY_SOURCE"  # the kernels are tuned on GCC
        elif "-mavx512f" in flags:
            flags += ["-march=x86_64_v4", "-mprefer-vector-width=512"]
        key = hashlib.sha256(repr((command[1:], flags)).encode())
        for file in source, *HEADERS:
            key.update(Path(file).read_bytes())
        result = self.OBJECTS / f"{key.hexdigest()[:32]}.o"
        if not result.exists():
            self.OBJECTS.mkdir(parents=True, exist_ok=True)
            partial = result.with_suffix(".partial.o")
            subprocess.run([*command, *flags, "-c", source, "-o", partial], check=True)
            partial.replace(result)
        return str(result)

    def build(self, ext: Extension, path: Path) -> None:
        headers = next(PYTHON.glob("include/**/Python.h")).parent
        flags = [*FLAGS, "-Ipyx", f"-I{headers}", *(f"-D{n}={v}" for n, v in ext.define_macros)]
        libraries = ["-lm"]
        if "windows" in TARGET:
            flags.append("-DMS_WIN64")
            libraries = [str(next(PYTHON.glob(f"libs/python3{'' if IS_ABI3 else '??'}.lib")))]
        elif "macos" in TARGET:
            libraries = ["-Wl,-undefined,dynamic_lookup", f"-Wl,-install_name,{path.name}"]
        objects = [self.compile(source, flags) for source in ext.sources] + ext.extra_objects
        with tempfile.TemporaryDirectory() as scratch:  # the linker leaves other files beside it
            linked = Path(scratch, path.name)
            options = "-shared", "-O3", "-s", "-o", linked
            subprocess.run([*self.COMMAND, *options, *objects, *libraries], check=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(linked, path)


def extension(module: str, source: str, *c_sources: str) -> Extension:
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
        depends=HEADERS + KERNELS,
        define_macros=[("Py_LIMITED_API", "0x030B0000")] * IS_ABI3,
        py_limited_api=IS_ABI3,
        extra_compile_args=FLAGS,
        extra_link_args=["-pthread"],
    )


class BuildExtensions(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        if not TARGET:
            return super().get_ext_filename(fullname)
        suffix = ".pyd" if "windows" in TARGET else ".abi3" * IS_ABI3 + ".so"
        return os.path.join(*fullname.split(".")) + suffix

    def complaint_about(self, code: str) -> str:
        """Empty if the compiler and its assembler take this C."""
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(scratch, "probe.c")
            source.write_text(code)
            command = [*self.compiler.compiler_so, "-c", source, "-o", source.with_suffix(".o")]
            try:
                subprocess.run(command, capture_output=True, text=True, check=True)
            except (OSError, subprocess.CalledProcessError) as error:
                return getattr(error, "stderr", "") or str(error)
        return ""

    def probe_toolchain(self) -> None:
        if complaint := self.complaint_about(VERSION_PROBE):
            raise PlatformError(
                f"building needs GCC {OLDEST_GCC} or Clang {OLDEST_CLANG}, or later: install one, "
                f"and name it in the variable CC.\n{complaint}"
            )
        for name, instruction in NEWER_INSTRUCTIONS.get(MACHINE, {}).items():
            if self.complaint_about(f'__asm__("{instruction}");'):
                self.warn(f'the assembler lacks {name}, so precision="fast" will not use it')
                self.compiler.define_macro(f"LACKS_{name}")

    def build_extensions(self) -> None:
        if not TARGET:  # a wheel for others must have every kernel
            self.probe_toolchain()
        super().build_extensions()

    def build_extension(self, ext: Extension) -> None:
        if ext.name.endswith("._kernels"):
            ext.libraries.append("m")
            isas = ISAS.get(MACHINE, PORTABLE)
            with ThreadPoolExecutor() as threads:
                builds = [
                    threads.submit(self.compile_for_isa, source, name, *settings)
                    for source in KERNELS
                    for name, settings in isas.items()
                ]
            ext.extra_objects += [build.result() for build in builds]
        if TARGET:
            Zig().build(ext, Path(self.get_ext_fullpath(ext.name)))
        else:
            super().build_extension(ext)

    def compile_for_isa(self, source: str, name: str, size: int, tile: int, more: list[str]) -> str:
        macros = [f"-DISA={name}", f"-DVECTOR_BYTES={size}", f"-DTILE_VECTORS={tile}"]
        flags = [*FLAGS, "-ffp-contract=fast", *macros, *more]
        if TARGET:
            return Zig().compile(source, flags)
        folder = os.path.join(self.build_temp, name)
        return self.compiler.compile([source], output_dir=folder, extra_postargs=flags)[0]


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
    os.environ["PATH"] += os.pathsep + sysconfig.get_path("scripts")
    outputs = [f"--descriptor_set_out={folder}/caffe.desc", f"--mypy_out=quiet:{folder}"]
    if protoc.main(["protoc", "-Ipycaffe_lite/proto", *outputs, "caffe.proto"]):
        raise RuntimeError("protoc could not compile caffe.proto")


CPU = "pycaffe_lite.backend.cpu"
MODULES = [
    extension(f"{CPU}._kernels", "pyx/kernels.pyx", "pyx/simd/dispatch.c"),
    extension(f"{CPU}._plan", "pyx/runtime/plan.pyx", "pyx/runtime/pool.c"),
    *(extension(f"{CPU}._{name}", f"pyx/runtime/{name}.pyx") for name in ("arena", "views")),
    *(
        extension(f"{CPU}.inference._{source.stem}", source.as_posix())
        for source in sorted(Path("pyx/inference").glob("*.pyx"))
    ),
    *(
        extension(f"{CPU}._{name}", f"pyx/{name}.pyx")
        for name in "columns reference pooling noise indexing ranking resampling boxes".split()
    ),
    extension("pycaffe_lite.data._pictures", "pyx/pictures.pyx"),
    extension("pycaffe_lite.proto._prototxt", "pyx/prototxt.pyx"),
    extension("pycaffe_lite.blas", "pyx/blas.pyx"),
    extension("pycaffe_lite.im2col", "pyx/im2col.pyx"),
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
    options={
        "build_ext": {"parallel": min(os.cpu_count() or 1, 8)},
        "bdist_wheel": {"py_limited_api": "cp311"} if IS_ABI3 else {},
    },
)
