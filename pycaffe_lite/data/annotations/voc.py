"""Pascal VOC's XML, as labelling tools leave it: often not well formed in fields that we skip."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pycaffe_lite.errors import InvalidInputError, require

MAX_OBJECTS = 100_000
CORNERS = "xmin", "ymin", "xmax", "ymax"
SIZE_FIELDS = "size/width", "size/height"
OBJECT_FIELDS = "object/name", "object/difficult", *(f"object/bndbox/{name}" for name in CORNERS)
# After these, the parser may have dropped an object or put it in the wrong place.
FAULTS_OF_STRUCTURE = (
    "ERR_TAG_NAME_MISMATCH",
    "ERR_TAG_NOT_FINISHED",
    "ERR_GT_REQUIRED",
    "ERR_DOCUMENT_END",
)

Fields = dict[str, str]
"""Each one's text, by its own tag."""


def _refuse(faults: list[Any]) -> None:
    if faults:
        raise InvalidInputError(
            f"this is not sound XML: line {faults[0].line}: {faults[0].message}"
        )


class _Collector:
    """The parser's target. It builds no tree, so that a large file takes little memory."""

    def __init__(self, faults: Callable[[], list[Any]]) -> None:
        self._faults = faults
        self._earlier_faults = 0
        self.size: Fields = {}
        self.objects: list[Fields] = []
        self.is_complete = False
        self._tags: list[str] = []
        self._text: list[str] | None = None

    def _path(self) -> str:
        return "/".join(self._tags[1:5])

    def start(self, tag: str, attributes: object) -> None:
        require(self._tags or tag == "annotation", f"expected <annotation>, and found <{tag}>")
        self._tags.append(tag)
        path = self._path()
        if path == "object":
            require(len(self.objects) < MAX_OBJECTS, f"it has over {MAX_OBJECTS:,} objects")
            self.objects.append({})
        self._text = None
        if path in SIZE_FIELDS or path in OBJECT_FIELDS:
            self._text = []
            self._earlier_faults = len(self._faults())

    def data(self, text: str) -> None:
        if self._text is not None:
            self._text.append(text)

    def end(self, tag: str) -> None:
        if self._text is not None:
            _refuse(self._faults()[self._earlier_faults :])  # "salt&pepper" would be "salt"
            fields = self.size if self._path() in SIZE_FIELDS else self.objects[-1]
            fields.setdefault(tag, "".join(self._text).strip())
        self._text = None
        self._tags.pop()
        self.is_complete = not self._tags

    def close(self) -> None:
        pass


def parse(content: bytes) -> tuple[Fields, list[Fields]]:
    """The fields of the size, and those of each object."""
    from lxml import etree

    found = _Collector(lambda: list(parser.error_log))
    target: Any = found  # lxml asks for fewer methods than its stubs do
    parser = etree.XMLParser(target=target, recover=True, resolve_entities=False)
    try:
        etree.fromstring(content, parser)
    except etree.XMLSyntaxError as error:
        raise InvalidInputError(f"this is not sound XML: {error}") from None
    _refuse([each for each in parser.error_log if each.type_name in FAULTS_OF_STRUCTURE])
    causes = "; ".join(dict.fromkeys(each.message.strip() for each in parser.error_log))
    require(found.is_complete, f"this is not sound XML, and its end is not reached: {causes:.300}")
    return found.size, found.objects
