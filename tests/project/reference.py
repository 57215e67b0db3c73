"""docs/reference.md, from the docstrings. `python -m tests.project.reference` rewrites it."""

import functools
import importlib
import inspect
import re

import pycaffe_lite as caffe
from pycaffe_lite.freeze.frozen import FrozenNet
from tests.helpers import ROOT
from tests.project.public_names import MODULES, _is_ours, _signature

PAGE = ROOT / "docs/reference.md"
OPENING = """# Reference

Generated from the docstrings by `python -m tests.project.reference`. `caffe` stands for
`pycaffe_lite`. A class shows only what it adds to its public base.
"""
SUFFIXES = [suffix for suffix in MODULES if suffix != "._caffe"] + [".blas", ".im2col"]
# Programs get these from calls, and never import them.
RETURNED = {
    "": {"FrozenNet": FrozenNet, "BlobVec": caffe._caffe.BlobVec},
    ".dnn": {"DnnLayer": caffe.dnn.net.DnnLayer},
}


def _text(docstring):
    return inspect.cleandoc(docstring or "").replace("``", "`")


def _item(title, docstring):
    if not docstring:
        return f"- `{title}`"
    return f"- `{title}`: " + re.sub(r"\n(?=.)", "\n  ", _text(docstring))


def _call(name, function):
    return name + _signature(function)


def _members(cls):
    """Its own and its internal bases', in the source's order, but none that a built-in has."""
    members = {}
    for base in cls.__mro__:
        is_public = base is not cls and base.__name__ in caffe.__all__
        if is_public or not _is_ours(base):
            break
        members |= {name: member for name, member in vars(base).items() if name not in members}
    usual = {name for base in cls.__mro__ if not _is_ours(base) for name in vars(base)}
    return {n: member for n, member in members.items() if not n.startswith("_") and n not in usual}


def _docstring(cls, name):
    """An override that says nothing keeps the words of our base class."""
    versions = (vars(base)[name] for base in cls.__mro__ if _is_ours(base) and name in vars(base))
    return next(filter(None, (version.__doc__ for version in versions)), None)


def _class(name, cls, suffix):
    has_own_init = inspect.isfunction(vars(cls).get("__init__"))
    is_importable = not any(name in returned for returned in RETURNED.values())
    yield "### " + f"{suffix}.{name}".lstrip(".")
    facts = [f"`{_call(name, cls.__init__)}`"] if has_own_init and is_importable else []
    bases = [base for base in cls.__mro__[1:-1] if base.__name__ in (*caffe.__all__, "list")]
    facts += [f"A subclass of `{base.__name__}`." for base in bases[:1]]
    yield " ".join(facts)
    yield _text(cls.__doc__)
    items = []
    for member, value in _members(cls).items():
        if isinstance(value, (property, functools.cached_property)):
            items.append(_item(member, _docstring(cls, member)))
        elif inspect.isroutine(value):
            items.append(_item(_call(member, getattr(cls, member)), _docstring(cls, member)))
    yield "\n".join(items)


def _public(suffix):
    module = importlib.import_module(f"pycaffe_lite{suffix}")
    return {name: getattr(module, name) for name in module.__all__} | RETURNED.get(suffix, {})


def classes():
    everything = (item for suffix in SUFFIXES for item in _public(suffix).items())
    return [(name, value) for name, value in everything if inspect.isclass(value)]


def _module(suffix):
    functions, sections, others = [], [], []
    for name, value in _public(suffix).items():
        if suffix and value is getattr(caffe, name, None):  # it is described above
            others.append(f"`{name}`")
        elif inspect.isclass(value):
            sections += _class(name, value, suffix)
        elif inspect.isroutine(value) and name != "typed":  # that is a pytest fixture
            functions.append(_item(_call(name, value), value.__doc__))
        else:
            others.append(f"`{name} = {value}`" if isinstance(value, int) else f"`{name}`")
    yield f"## caffe{suffix}"
    yield _text(importlib.import_module(f"pycaffe_lite{suffix}").__doc__)
    yield "\n".join(functions)
    yield f"Also here: {', '.join(others)}." if others else ""
    yield from sections


def page():
    paragraphs = [paragraph for suffix in SUFFIXES for paragraph in _module(suffix) if paragraph]
    return OPENING + "\n" + "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
