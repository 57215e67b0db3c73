"""Python 2's `import`: a package's own modules come first, and the library has its old names."""

from __future__ import annotations

import base64
import builtins
import collections.abc
import functools
import importlib
import importlib.util
import itertools
import math
import os
import pickle
import string
import sys
import time
import urllib.parse
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from pycaffe_lite.legacy.python2 import arrays, operators, random_numbers, streams
from pycaffe_lite.legacy.python2.calls import as_value
from pycaffe_lite.legacy.python2.order import iterated
from pycaffe_lite.legacy.python2.strings import as_bytes

PIL_MODULES = "Image ImageChops ImageDraw ImageEnhance ImageFilter ImageFont ImageOps ImageStat"
# Each old module, and those that have its names now.
MOVED = {
    "ConfigParser": "configparser",
    "HTMLParser": "html.parser",
    "Queue": "queue",
    "SocketServer": "socketserver",
    "StringIO": "io",
    "Tkinter": "tkinter",
    "__builtin__": "builtins",
    "cPickle": "pickle",
    "cStringIO": "io",
    "commands": "subprocess",
    "copy_reg": "copyreg",
    "httplib": "http.client",
    "thread": "_thread",
    "urllib": "urllib urllib.request urllib.parse",
    "urllib2": "urllib.request urllib.error urllib.parse",
    "urlparse": "urllib.parse",
    **{name: f"PIL.{name}" for name in PIL_MODULES.split()},  # Pillow put them in a package
}
STRING_METHODS = "find lower lstrip replace rfind rstrip split strip upper zfill"
ABSTRACT_CLASSES = "Callable Hashable Iterable Iterator Mapping MutableMapping Sequence Set Sized"
HIDDEN_BY_NUMPY2 = {"abs", "bool", "long", "max", "min", "pow", "round"}
Version = collections.namedtuple("Version", "major minor micro")
PICKLE = {
    "load": streams.load_pickle,
    "loads": lambda string, encoding=None: streams.load_pickle(streams.StringIO(string)),
    "dump": streams.dump_pickle,
    "dumps": lambda obj, protocol=0: pickle.dumps(obj, protocol),
}


def _giving_a_float(rounded: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(rounded(float(x)), x) if math.isfinite(x) else float(x)


# The names that a module has lost, or that took other arguments.
ADDED: dict[str, dict[str, Any]] = {
    "StringIO": {"StringIO": streams.StringIO},
    "cStringIO": {"StringIO": streams.StringIO},
    "cPickle": PICKLE,
    "pickle": PICKLE,
    "base64": {"decodestring": base64.decodebytes, "encodestring": base64.encodebytes},
    "collections": {name: getattr(collections.abc, name) for name in ABSTRACT_CLASSES.split()},
    "itertools": {
        "ifilter": lambda function, items: filter(function, iterated(items)),
        "ifilterfalse": itertools.filterfalse,
        "imap": lambda function, *items: map(as_value(function), *map(iterated, items)),
        "izip": lambda *items: zip(*map(iterated, items), strict=False),
        "izip_longest": itertools.zip_longest,
    },
    "math": {"ceil": _giving_a_float(math.ceil), "floor": _giving_a_float(math.floor)},
    "numpy": {"divide": arrays.divide, "__all__": sorted({*np.__all__} - HIDDEN_BY_NUMPY2)},
    "operator": {name: operators.function_for(name) for name in operators.BY_NAME},
    "os": {"fdopen": streams.open_file, "getcwdu": os.getcwd},
    "pylab": {"divide": arrays.divide},
    "random": random_numbers.NAMES,
    "string": {
        **{name: getattr(str, name) for name in STRING_METHODS.split()},
        "atof": float,
        "atoi": int,
        "join": lambda words, sep=" ": sep.join(words),
        "letters": string.ascii_letters,
        "lowercase": string.ascii_lowercase,
        "maketrans": lambda old, new: bytes.maketrans(as_bytes(old), as_bytes(new)),
        "uppercase": string.ascii_uppercase,
    },
    "sys": {
        "maxint": sys.maxsize,
        "setdefaultencoding": lambda encoding: None,
        "version_info": Version(2, 7, 18),
        "version": "2.7.18",
    },
    "time": {"clock": time.process_time},
    "urllib": {"unquote": urllib.parse.unquote_to_bytes},
}


class OldModule(ModuleType):
    """Stands for a module in translated code only, so that no library takes this for Python 2."""

    __slots__ = ("_sources",)
    _sources: list[ModuleType]

    def __init__(self, name: str, sources: list[ModuleType]) -> None:
        super().__init__(name)
        super().__setattr__("_sources", sources)
        added = ADDED.get(name, {})
        public = [each for source in sources for each in vars(source) if not each.startswith("_")]
        vars(self).update({"__all__": [*public, *added]} | added)

    def __getattr__(self, name: str) -> Any:
        for source in self._sources[:-1]:
            if hasattr(source, name):
                return getattr(source, name)
        return getattr(self._sources[-1], name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._sources[0], name, value)


@functools.cache
def _old_module(name: str) -> ModuleType:
    return OldModule(name, list(map(importlib.import_module, MOVED.get(name, name).split())))


def _is_in_package(package: str, name: str) -> bool:
    """To Python 2, a folder without __init__.py was no package."""
    whole = f"{package}.{name}"
    if whole in sys.modules:
        return hasattr(sys.modules[whole], "__file__")
    spec = importlib.util.find_spec(whole)
    return bool(spec and spec.has_location)


def import_module(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    plain: Callable[[int], Any] = functools.partial(
        builtins.__import__, name, globals, locals, fromlist
    )
    if level > 0 or fromlist == []:  # compiled code imports with that empty list
        return plain(level)
    head = name.partition(".")[0]
    package = (globals or {}).get("__package__")
    if package and "absolute_import" not in globals and _is_in_package(package, head):
        return plain(1)
    try:
        module = plain(0)
    except ModuleNotFoundError as error:
        if error.name != name or name not in MOVED:
            raise
        return _old_module(name)
    bound = name if fromlist else head  # `import os.path` binds os
    is_library = bound in sys.stdlib_module_names or bound in ("numpy", "pylab")
    return _old_module(bound) if is_library and (bound in ADDED or bound in MOVED) else module


def reload(module: ModuleType) -> ModuleType:
    return module if isinstance(module, OldModule) else importlib.reload(module)
