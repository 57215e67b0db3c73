"""Python 2's `import`: a package's own modules come first, and the library has its old names."""

from __future__ import annotations

import builtins
import collections.abc
import functools
import importlib
import importlib.util
import itertools
import os
import pickle
import string
import sys
import time
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from pycaffe_lite.legacy.python2 import streams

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
}
STRING_METHODS = "find lower lstrip replace rfind rstrip split strip upper zfill"
ABSTRACT_CLASSES = "Callable Hashable Iterable Iterator Mapping MutableMapping Sequence Set Sized"
HIDDEN_BY_NUMPY2 = {"abs", "bool", "long", "max", "min", "pow", "round"}
PICKLE = {
    "load": lambda file: pickle.load(streams.binary_side(file), encoding="latin1"),
    "loads": lambda content: pickle.loads(streams.as_bytes(content), encoding="latin1"),
    "dump": lambda value, file, protocol=0: pickle.dump(value, streams.binary_side(file), protocol),
}


def _load_yaml(stream: Any, Loader: Any = None) -> Any:
    """Python layers read their `param_str` with this, and give no loader."""
    yaml = sys.modules["yaml"]
    return yaml.load(stream, Loader or yaml.FullLoader)


# The names that a module has lost, or that took other arguments.
ADDED: dict[str, dict[str, Any]] = {
    "StringIO": {"StringIO": streams.string_io},
    "cStringIO": {"StringIO": streams.string_io},
    "cPickle": PICKLE,
    "pickle": PICKLE,
    "collections": {name: getattr(collections.abc, name) for name in ABSTRACT_CLASSES.split()},
    "itertools": {
        "ifilter": filter,
        "ifilterfalse": itertools.filterfalse,
        "imap": map,
        "izip": zip,
        "izip_longest": itertools.zip_longest,
    },
    "os": {"getcwdu": os.getcwd},
    "string": {
        **{name: getattr(str, name) for name in STRING_METHODS.split()},
        "atof": float,
        "atoi": int,
        "join": lambda words, sep=" ": sep.join(words),
        "letters": string.ascii_letters,
        "lowercase": string.ascii_lowercase,
        "uppercase": string.ascii_uppercase,
    },
    "sys": {"maxint": sys.maxsize, "setdefaultencoding": lambda encoding: None},
    "time": {"clock": time.process_time},
    "yaml": {"load": _load_yaml},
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
        vars(self).update(added, __all__=[*public, *added])

    def __getattr__(self, name: str) -> Any:
        owner = next((each for each in self._sources if hasattr(each, name)), self._sources[0])
        return getattr(owner, name)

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
    if name == "numpy" and fromlist == ("*",):
        names = set(module.__all__) - HIDDEN_BY_NUMPY2
        return SimpleNamespace(**{each: getattr(module, each) for each in names})
    is_library = name in sys.stdlib_module_names or name == "yaml"
    return _old_module(name) if is_library and (name in ADDED or name in MOVED) else module


def reload(module: ModuleType) -> ModuleType:
    return module if isinstance(module, OldModule) else importlib.reload(module)
