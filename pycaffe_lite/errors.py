"""The library's exceptions. Each is a CaffeError and the built-in that a caller would expect."""

from __future__ import annotations

import importlib
from collections.abc import Collection, Iterable
from types import TracebackType
from typing import Any

from pycaffe_lite.names import printable


class Lines(str):
    """A message whose line breaks are meant. In any other, they can only have come from a name."""

    @classmethod
    def of(cls, lines: Iterable[str]) -> Lines:
        return cls("\n".join(map(printable, lines)))


class CaffeError(Exception):
    """The base of our errors. `file` and `layer` say where it arose, when that is known."""

    file: str | None = None
    layer: str | None = None

    def __str__(self) -> str:
        layer = None if self.layer is None else f"layer {self.layer!r}"
        return ": ".join(filter(None, [printable(str(self.file or "")), layer, self._cause()]))

    def _cause(self) -> str:
        if self.args and isinstance(self.args[0], Lines):
            return self.args[0]
        return printable(super().__str__())


class InvalidInputError(CaffeError, ValueError):
    """A file, setting, shape or array that cannot be used."""


class WeightsMisfitError(InvalidInputError):
    """An input's shape that the layer's weights cannot take."""


class InvalidTypeError(CaffeError, TypeError):
    """An argument of the wrong kind."""


class OutOfRangeError(CaffeError, IndexError):
    """An axis or index that does not exist."""


class UnknownNameError(CaffeError, KeyError, ValueError):
    """A blob or layer that the net does not have."""

    def __str__(self) -> str:  # KeyError would print the message's repr
        return printable(": ".join(filter(None, [self.file, *map(str, self.args)])))


class FileError(CaffeError, OSError, RuntimeError):
    """A file that cannot be read or written. pycaffe raised RuntimeError for these."""


class WriteForbiddenError(FileError, PermissionError):
    """A layer would write a file, and the user has forbidden that."""


class MissingFileError(FileError, FileNotFoundError):
    """A file that does not exist."""


class LayerImportError(CaffeError, ImportError):
    """A Python layer that cannot, or may not, be imported."""


class MissingExtraError(CaffeError, ImportError):
    """An optional dependency that is not installed."""


class OutOfMemoryError(CaffeError, MemoryError):
    """The host or the device has no room."""


class DivergenceError(CaffeError, FloatingPointError):
    """Training has led to NaN or infinity."""


class DeviceError(CaffeError, RuntimeError):
    """The GPU is missing or has failed."""

    def _cause(self) -> str:  # it may quote the compiler's log
        return printable(RuntimeError.__str__(self), keep="\n\t")


class UnsupportedError(CaffeError, NotImplementedError):
    """Something that has no meaning here, such as the gradient of a label."""


class located:
    """A context that adds its file and layer to any CaffeError that names none yet."""

    def __init__(self, file: object = None, layer: str | None = None) -> None:
        self.file, self.layer = file, layer

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, CaffeError):
            self.mark(error)

    def mark(self, error: CaffeError) -> None:
        if error.file is None and self.file:
            error.file = str(self.file)
        if error.layer is None:
            error.layer = self.layer


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise InvalidInputError(complaint)


def require_known(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise InvalidInputError(f"unknown {what} {name!r}{suggestion(name, known)}")


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = f"pip install 'pycaffe-lite[{extra}]'"
        raise MissingExtraError(f"this needs {module} ({error}): {advice}") from error


def suggestion(name: object, known: Iterable[str]) -> str:
    """The end of a message about a misspelt name; empty when nothing is close."""
    import difflib

    if len(str(name)) > 200:  # no slip of the hand, and difflib would be slow
        return ""
    by_lower_case = {option.lower(): option for option in known}
    close = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    return f" (did you mean {by_lower_case[close[0]]!r}?)" if close else ""
