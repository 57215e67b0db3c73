"""The public interface, as lines. `python -m tests.project.public_names` rewrites the list.

The list makes every change to the interface show in a diff.
"""

import argparse
import ast
import functools
import importlib.util
import inspect
import re
from pathlib import Path

import numpy as np

import pycaffe_lite as caffe
from pycaffe_lite.cli import COMMANDS
from pycaffe_lite.layer.registry import builtin_class
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.proto.fields import field_table

LIST = Path(__file__).with_name("public_names.txt")
PACKAGE = Path(caffe.__file__).parent
MODULES = "", "._caffe", ".io", ".net_spec", ".coord_map", ".draw", ".dnn", ".testing", ".formula"
MODULES += (".model_libs",)
SPECIAL_METHODS = """__init__ __call__ __len__ __iter__ __contains__ __getitem__ __setitem__
__delitem__ __enter__ __exit__""".split()
NET_PRIVATES = "_layer_names _blob_names _blobs _forward _backward _batch _set_input_arrays".split()
NET = """input: "x" input_shape { dim: [1, 2] }
layer { name: "y" type: "Bias" bottom: "x" top: "y" loss_weight: 1 }"""


class _Shown(str):
    __repr__ = str.__str__


def _default(value):
    return _Shown(value.__name__) if inspect.isclass(value) else value


def _signature(function):
    parameters = [
        p.replace(
            annotation=p.empty, default=p.empty if p.default is p.empty else _default(p.default)
        )
        for p in inspect.signature(function).parameters.values()
    ]
    if parameters and parameters[0].name == "self":
        del parameters[0]
    return str(inspect.Signature(parameters))


def _is_ours(cls):
    return cls.__module__.startswith("pycaffe_lite")


def _member(name, owner, member):
    static = inspect.getattr_static(owner, member)
    if isinstance(static, property):
        yield name
        if static.fset:
            yield f"{name} may be set"
    elif isinstance(static, functools.cached_property):
        yield from (name, f"{name} may be set")
    elif inspect.isroutine(static):
        yield name + _signature(getattr(owner, member))
    else:
        yield from (name, f"{name} may be set")


def _members(name, owner, more=()):
    """Of a class; or of an instance, with the attributes that only it has."""
    cls = owner if inspect.isclass(owner) else type(owner)
    found = {member for base in filter(_is_ours, cls.__mro__) for member in vars(base)}
    if cls is not owner:
        found = (found | set(getattr(owner, "__dict__", ()))) - {"__init__"}
    public = [m for m in found if not m.startswith("_") or m in SPECIAL_METHODS]
    for member in sorted([*public, *more]):
        yield from _member(f"{name}.{member}", owner, member)


def _described(name, value):
    if inspect.isclass(value) and _is_ours(value) and not hasattr(value, "DESCRIPTOR"):
        yield name
        for base in value.__mro__[1:-1]:
            if base.__module__ == "builtins" or base.__name__ in caffe.__all__:
                yield f"{name} is a {base.__name__}"
        parent = value.__mro__[1]
        inherited = set(_members(name, parent)) if parent.__name__ in caffe.__all__ else set()
        yield from (line for line in _members(name, value) if line not in inherited)
    elif inspect.isfunction(value) and not name.endswith(".typed"):  # that is a pytest fixture
        yield name + _signature(value)
    else:
        yield f"{name} = {value}" if isinstance(value, int) else name


def _modules():
    for suffix in MODULES:
        if importlib.util.find_spec(f"pycaffe_lite{suffix}"):
            module = importlib.import_module(f"pycaffe_lite{suffix}")
            for name in module.__all__:
                value = getattr(module, name)
                if suffix and value is getattr(caffe, name, None):
                    yield f"caffe{suffix}.{name} is caffe.{name}"
                else:
                    yield from _described(f"caffe{suffix}.{name}", value)
    for stub in sorted(PACKAGE.glob("*.pyi")):
        module = importlib.import_module(f"pycaffe_lite.{stub.stem}")
        for node in ast.parse(stub.read_text()).body:
            if isinstance(node, ast.FunctionDef):
                yield f"caffe.{stub.stem}.{node.name}{_signature(getattr(module, node.name))}"


def _returned():
    """What programs get from calls, and the attributes that only an instance has."""
    message = caffe.proto.reading.parse_text(NET.encode(), caffe_pb2.NetParameter())
    solver = caffe.get_solver(
        caffe_pb2.SolverParameter(
            net_param=message, lr_policy="fixed", snapshot_after_train=False, solver_mode="CPU"
        )
    )
    net = caffe.Net(message, caffe.TEST)
    dnn_net = caffe.dnn.readNetFromCaffe(NET.encode())
    top = caffe.layers.Input()
    instances = {
        "Blob()": caffe.Blob(1),
        "get_solver()": solver,
        "Net().freeze()": net.freeze(),
        "Net().layers[1].blobs": net.layers[1].blobs,
        "Timer()": caffe.Timer(),
        "NetSpec()": caffe.NetSpec(),
        "layers.Input()": top,
        "layers.Input().fn": top.fn,
        "io.Transformer()": caffe.io.Transformer({}),
        "dnn.Net().getLayer()": dnn_net.getLayer("y"),
        "testing.Harness()": caffe.testing.Harness(np.float32),
    }
    for name, instance in instances.items():
        yield from _members(f"caffe.{name}", instance)
    yield from _members("caffe.Net()", net, NET_PRIVATES)
    # A built-in layer has many more members, which are internal.
    for member in sorted(name for name in vars(caffe.Layer) if not name.startswith("_")):
        yield from _member(f"caffe.create_layer().{member}", caffe.create_layer("ReLU"), member)


def _flags():
    for name, command in COMMANDS.items():
        parser = argparse.ArgumentParser(add_help=False)
        command.declare_all(parser)
        positions = iter(range(1, 100))
        for action in parser._actions:
            facts = [f"values={1 if action.nargs is None else action.nargs}"]
            facts += ["required"] if action.required else [f"default={action.default!r}"]
            if action.choices:
                facts.append("choices=" + "|".join(map(str, action.choices)))
            for flag in action.option_strings or [f"argument {next(positions)}"]:
                yield f"{name} {flag}: {' '.join(facts)}"


def _declarations():
    for path in sorted(PACKAGE.glob("*.pxd")):
        for declaration in re.findall(r"cdef .*?nogil", path.read_text(), re.DOTALL):
            yield f"{path.name}: {' '.join(declaration.split())}"


def _schema():
    """Caffe's own fields are in tests/recordings/schema.tsv; these are the rest."""
    rows = (Path(__file__).parents[1] / "recordings/schema.tsv").read_text().splitlines()
    columns = rows[0].split("\t")
    recorded = [dict(zip(columns, row.split("\t"), strict=False)) for row in rows[1:]]
    of_caffe = {f"caffe.{row['scope']}.{row['name']}" for row in recorded}
    for message in caffe_pb2.DESCRIPTOR.message_types_by_name.values():
        for field, is_repeated in field_table(message).values():
            if field.full_name not in of_caffe:
                default = "repeated" if is_repeated else f"default={field.default_value!r}"
                yield f"field {field.full_name}: number={field.number} type={field.type} {default}"
        for value in (value for enum in message.enum_types for value in enum.values):
            if f"{message.full_name}.{value.type.name}.{value.name}" not in of_caffe:
                yield f"enum {message.full_name}.{value.name} = {value.number}"


def present():
    types = (f"type: {kind}" for kind in caffe.layer_type_list() if builtin_class(kind))
    lines = [*_modules(), *_returned(), *_flags(), *_declarations(), *types, *_schema()]
    return list(dict.fromkeys(lines))


def listed():
    return LIST.read_text().splitlines()


if __name__ == "__main__":
    LIST.write_text("\n".join([*present(), ""]))
