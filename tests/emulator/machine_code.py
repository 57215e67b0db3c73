"""The machine code that NVRTC makes for an H100, as cuobjdump lists it."""

import functools
import hashlib
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from cuda.pathfinder import find_nvidia_binary_utility

from pycaffe_lite.backend.cuda import compiler
from tests.emulator.build import ARCHITECTURE, FOLDER


class Instruction(NamedTuple):
    guard: str
    name: str
    modifiers: list[str]
    operands: list[str]


class Function(NamedTuple):
    registers: int
    stack_bytes: int
    """Of each thread, in memory: spilled registers, and arrays that could not stay in them."""
    instructions: list[Instruction]


def _listing(source):
    digest = hashlib.sha256(repr((source, compiler.version())).encode()).hexdigest()
    path = FOLDER / f"{digest[:24]}.sass"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
            cubin, partial = Path(folder, "cubin"), Path(folder, "listing")
            cubin.write_bytes(compiler.run_nvrtc(source, ARCHITECTURE))
            command = [find_nvidia_binary_utility("cuobjdump"), "-sass", "-res-usage", cubin]
            partial.write_bytes(subprocess.check_output(command, timeout=240))
            partial.replace(path)
    return path.read_text()


def _parse(guard, opcode, operands):
    name, *modifiers = opcode.split(".")
    return Instruction(
        guard, name, modifiers, operands.replace(".reuse", "").replace(",", " ").split()
    )


@functools.cache
def functions(source):
    """By name."""
    usage, *bodies = _listing(source).split("Function : ")
    found = {}
    for body in bodies:
        name = body.split()[0]
        registers, stack = re.search(rf"Function {name}:\s+REG:(\d+) STACK:(\d+)", usage).groups()
        lines = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@(\S+) )?([\w.]+)(.*?);", body)
        found[name] = Function(int(registers), int(stack), [_parse(*line) for line in lines])
    return found
