"""Layer types by name, and how a message becomes a layer."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from google.protobuf.message import Message

from pycaffe_lite.errors import (
    InvalidInputError,
    InvalidTypeError,
    LayerImportError,
    located,
    require,
    suggestion,
)
from pycaffe_lite.layer.bases.builtin import BuiltinLayer
from pycaffe_lite.layer.bases.layer import Layer, configure
from pycaffe_lite.layer.catalog import MODULE_OF, STAND_INS
from pycaffe_lite.layer.elsewhere import ORIGINS
from pycaffe_lite.layer.forks.namesakes import NAMESAKES
from pycaffe_lite.logs import logger
from pycaffe_lite.permissions import python_layers_allowed
from pycaffe_lite.proto import hints
from pycaffe_lite.proto.caffe_pb2 import LayerParameter, PythonParameter, UnknownField
from pycaffe_lite.proto.fields import assign, field_table
from pycaffe_lite.proto.text import MAX_LISTED, listing

L = TypeVar("L", bound=type[Layer])
PYTHON = "Python"
HOW_TO_REGISTER = (
    'To add a type, subclass caffe.Layer under @caffe.register_layer("TheType"); '
    "it finds its fork's blocks and fields in self.extra_params."
)
BLOCKS_THAT_NETS_READ = "param", "include", "exclude", "blobs", "python_param"

_built_in: dict[str, type[Layer]] = {}  # those of the catalog whose module has been imported
_types: dict[str, type[Layer]] = {}  # the user's, which go first


def register_layer(name: str) -> Callable[[L], L]:
    """A class decorator: prototxts may then say ``type: name``. The last registration wins."""
    if not isinstance(name, str) or name == PYTHON:
        raise InvalidTypeError('write @register_layer("MyType"), with a type name of your own')

    def register(cls: L) -> L:
        if not (isinstance(cls, type) and issubclass(cls, Layer)):
            raise InvalidTypeError(f"{cls!r} is not a subclass of Layer")
        is_built_in = MODULE_OF.get(name) == cls.__module__ and name not in _built_in
        (_built_in if is_built_in else _types)[name] = cls
        if "type" not in vars(cls):
            cls.type = name
        return cls

    return register


@functools.cache
def _load(kind: str) -> type[Layer]:
    importlib.import_module(MODULE_OF[kind])
    return _built_in[kind]


def _usual_class(kind: str) -> type[Layer] | None:
    if kind in _types:
        return _types[kind]
    return _load(kind) if kind in MODULE_OF else None


def registered_class(message: LayerParameter) -> type[Layer] | None:
    usual = _usual_class(message.type)
    if usual is None or usual is not _built_in.get(usual.type):
        return usual
    for namesake in NAMESAKES.get(usual.type, ()):
        if namesake.sign(message):
            module = importlib.import_module(f"{__package__}.forks.{namesake.module}")
            cls: type[Layer] = getattr(module, namesake.class_name)
            return cls
    return usual


def layer_type_list() -> list[str]:
    """The names that a layer's `type` may have."""
    return sorted({*MODULE_OF, *_types, PYTHON})


def builtin_class(kind: str) -> type[BuiltinLayer] | None:
    cls = _usual_class(kind)
    return cls if cls and issubclass(cls, BuiltinLayer) else None


def _is_block(text: str) -> bool:
    import json

    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _is_for_users_layer(note: UnknownField) -> bool:
    return bool(note.block or note.within) and set(note.within).isdisjoint(BLOCKS_THAT_NETS_READ)


def _about_type(message: LayerParameter, suggests: bool) -> str:
    complaint = f"layer {message.name!r}: unknown layer type {message.type!r}"
    if fork := ORIGINS.get(message.type):
        return f"{complaint}, which comes from {fork}"
    return complaint + (suggestion(message.type, layer_type_list()) if suggests else "")


def refuse_unknown(messages: list[LayerParameter]) -> None:
    """Raise one error that lists every type and field that nothing here understands."""
    about_types: dict[str, str] = {}
    complaints: list[str] = []
    ignored: set[str] = set()
    for message in messages:
        kind = message.type
        if kind != PYTHON and not _usual_class(kind):
            if kind not in about_types:
                about_types[kind] = _about_type(message, len(about_types) < MAX_LISTED)
            continue
        if not message.unknown_field:
            continue
        notes = [note for note in message.unknown_field if not note.is_harmless]
        if cls := builtin_class(kind):
            ignored.update(note.name for note in message.unknown_field if not note.within)
            notes = [note for note in notes if set(note.within).isdisjoint(cls.unused_blocks)]
        else:
            notes = [note for note in notes if not _is_for_users_layer(note)]
        notes += [note for note in message.unknown_field if note.block and not _is_block(note.json)]
        complaints += [
            f"layer {message.name!r}: {note.complaint or f'it cannot use {note.block!r}'}"
            for note in notes
        ]
    if about_types or complaints:
        advice = [HOW_TO_REGISTER] if about_types else []
        raise InvalidInputError(listing([*about_types.values(), *complaints], *advice))
    for name in ignored:
        hints.warn_if_altering("LayerParameter", name)


def _python_class(param: PythonParameter) -> type[Layer]:
    where = f"{param.module}.{param.layer}"
    if not python_layers_allowed():
        raise LayerImportError(
            f"{where} is a Python layer, and those are switched off. If you trust its code, "
            "call caffe.allow_python_layers(True), or give the command --python-layers"
        )
    require(param.layer and all(param.module.split(".")), "python_param needs a module and a layer")
    # `__main__` alone is the running script, which may define layers and is imported already.
    if "__main__" in where.lower().split(".")[1:]:
        raise LayerImportError(f"cannot import {where}: a package's __main__ runs it as a program")
    try:
        module = importlib.import_module(param.module)
    except (ImportError, SyntaxError) as error:
        hint = "is it on PYTHONPATH?"
        if isinstance(error, SyntaxError) or error.name in ("cPickle", "cStringIO", "Queue"):
            hint = "is it Python 2? The commands take --python2"
        if isinstance(error, ImportError) and error.name == "caffe":
            hint = "call pycaffe_lite.install_as_caffe() first"
        raise LayerImportError(f"cannot import {where}: {error} ({hint})") from error
    cls = getattr(module, param.layer, None)
    if cls is None:
        raise LayerImportError(f"there is no {where}{suggestion(param.layer, vars(module))}")
    require(
        isinstance(cls, type) and issubclass(cls, Layer),
        f"{where} is not a subclass of this library's Layer",
    )
    assert isinstance(cls, type)
    return cls


def _class_of(message: LayerParameter) -> type[Layer]:
    if cls := registered_class(message):
        return cls
    param = message.python_param
    try:
        return _python_class(param)
    except LayerImportError as error:
        if (param.module, param.layer) not in STAND_INS:
            raise
        if not python_layers_allowed():
            reason = "Python layers are switched off"
        elif _says_absent(error.__cause__, param.module):
            reason = "that module is not on PYTHONPATH"
        else:
            raise
    stand_in = _load(STAND_INS[param.module, param.layer])
    logger.warning(
        "Layer %r: the built-in %s stands in for %s.%s, since %s",
        message.name,
        stand_in.type,
        param.module,
        param.layer,
        reason,
    )
    return stand_in


def _says_absent(error: BaseException | None, module: str) -> bool:
    """The module itself or its package, as opposed to something that either imports."""
    return isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")


def instantiate(message: LayerParameter) -> Layer:
    cls = _class_of(message)
    if issubclass(cls, BuiltinLayer):
        built_in: Layer = cls(message)
        return built_in
    # Old Python layers have an __init__ of any form, which seldom calls ours.
    layer = cls.__new__(cls)
    configure(layer, message)
    parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
    takes_message = bool(parameters) and parameters[0].default is inspect.Parameter.empty
    takes_message = takes_message and parameters[0].kind is not inspect.Parameter.VAR_KEYWORD
    arguments = [layer.layer_param] if takes_message else []
    cls.__init__(layer, *arguments)
    return layer


def create_layer(layer: str | LayerParameter, /, **settings: object) -> Layer:
    """A layer outside any net: ``create_layer("Pooling", kernel_size=2, pool="AVE")``.

    A setting is a field of the type's own block, or of LayerParameter (`phase`, `loss_param`).
    """
    message = LayerParameter()
    if isinstance(layer, Message):
        message.MergeFromString(layer.SerializePartialToString())
    else:
        assign(message, "type", layer)
    refuse_unknown([message])
    with located(layer=message.name or message.type):
        for name, value in settings.items():
            apply_setting(message, name, value)
        return instantiate(message)


def apply_setting(message: LayerParameter, name: str, value: object) -> None:
    """Set a field of the type's own block if that has it, else of the message."""
    import json

    cls, table = builtin_class(message.type), field_table(message.DESCRIPTOR)
    namesakes = (
        [
            block
            for block, (field, _) in table.items()
            if block.endswith("_param")
            and field.message_type
            and field.message_type.name == f"{message.type}Parameter"
        ]
        if cls is None
        else []
    )
    owners = [
        getattr(message, block) for block in (cls.blocks if cls else [*namesakes, "python_param"])
    ]
    for owner in (*owners, message):
        if name in field_table(owner.DESCRIPTOR):
            return assign(owner, name, value)
    if cls or not (name.endswith("_param") and isinstance(value, dict)):
        known = [field for owner in (*owners, message) for field in field_table(owner.DESCRIPTOR)]
        raise InvalidInputError(f"there is no setting {name!r}{suggestion(name, known)}")
    try:
        message.unknown_field.add(block=name, json=json.dumps(value, default=_plain))
    except (TypeError, ValueError) as error:
        raise InvalidTypeError(f"{name} cannot be {value!r}: {error}") from None
    return None


def _plain(value: object) -> object:
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    raise TypeError("a block holds numbers, strings, lists and dicts")
