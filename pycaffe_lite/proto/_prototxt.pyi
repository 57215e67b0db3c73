from collections.abc import Callable
from typing import Any

from pycaffe_lite.proto.caffe_pb2 import UnknownField

class Tokens:
    def __init__(self, text: bytes) -> None: ...
    @property
    def current(self) -> str: ...
    def take(self) -> str: ...

def encode(
    text: bytes,
    descriptor: Any,
    limits: dict[str, int],
    note_unknown: Callable[[Any, str, str, list[Any], bool, list[str] | None], UnknownField | None],
) -> bytes: ...
