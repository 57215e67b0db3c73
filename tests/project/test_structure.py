import argparse
import ast
import importlib
import inspect
import re
from pathlib import Path

import pycaffe_lite as caffe
from pycaffe_lite.cli import COMMANDS
from pycaffe_lite.freeze.frozen import FrozenNet
from tests.helpers import ROOT

PUBLIC_MODULES = "", ".io", ".net_spec", ".coord_map", ".draw", ".dnn", ".testing"


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_follow_the_architecture_table():
    table = (ROOT / "docs/architecture.md").read_text().split("| In `pycaffe_lite/`")[1]
    lines = table.split("\n\n")[0].splitlines()
    row = {
        n: i for i, line in enumerate(lines[1:]) for n in re.findall(r"`(\w+)`", line.split("|")[1])
    }
    for path in (ROOT / "pycaffe_lite").rglob("*.py"):
        own = path.relative_to(ROOT / "pycaffe_lite").parts[0].removesuffix(".py")
        for name in imported_by(path):
            package, part, *_ = *name.split("."), "__init__"
            if package == "pycaffe_lite":
                assert row.get(part, row["__init__"]) >= row[own], f"{path} imports {name}"


def signature(value):
    if not inspect.isfunction(value) and not inspect.ismethod(value):
        return ""
    plain = [p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values()]
    return str(inspect.Signature(plain))


def members(name, value):
    yield name + signature(value)
    for member in dir(value) if inspect.isclass(value) else ():
        owner = next(base for base in value.__mro__ if member in vars(base))
        is_public = member == "__init__" or not member.startswith("_")
        if is_public and owner.__module__.startswith("pycaffe_lite"):
            yield f"{name}.{member}{signature(getattr(value, member))}".replace("()", "")


def public_names():
    for suffix in PUBLIC_MODULES:
        module = importlib.import_module(f"pycaffe_lite{suffix}")
        for name in module.__all__:
            value = getattr(module, name)
            is_subsolver = inspect.isclass(value) and caffe.Solver in value.__mro__[1:]
            yield from members(
                f"caffe{suffix}.{name}", None if is_subsolver or name == "typed" else value
            )
    yield from members("net.freeze().forward", FrozenNet.forward)
    for name, command in COMMANDS.items():
        parser = argparse.ArgumentParser(add_help=False)
        command.declare(parser)
        yield from (
            f"{name} {flag}" for action in parser._actions for flag in action.option_strings
        )
    for path in sorted((ROOT / "pycaffe_lite").glob("*.pxd")):
        for declaration in re.findall(r"cdef .*?nogil", path.read_text(), re.DOTALL):
            yield " ".join(declaration.split())
    yield from (
        f"type: {kind}"
        for kind in caffe.layer_type_list()
        if caffe.layer.registry.builtin_class(kind)
    )


def test_the_public_names_are_the_listed_ones():
    """A line of the list may be extended, with a default, but never taken out."""
    listed = Path(__file__).with_name("public_names.txt").read_text().splitlines()
    assert list(public_names()) == listed


if __name__ == "__main__":
    print(*public_names(), sep="\n")
