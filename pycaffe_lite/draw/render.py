"""Writes a diagram in each format. Names from the file are always escaped into plain text."""

from __future__ import annotations

import html
import io
from collections.abc import Iterator

from pycaffe_lite.draw.diagram import Diagram
from pycaffe_lite.draw.layout import FONT_SIZE, LINE_HEIGHT, PADDING, Placed, Point
from pycaffe_lite.errors import InvalidInputError, require

INK = "#404040"
MAX_PIXELS = 2**28


def _quoted(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'


def dot(diagram: Diagram, rankdir: str, label_edges: bool = True) -> str:
    lines = [f"rankdir={_quoted(rankdir)};"]
    keys = [_quoted(box.key) for box in diagram.boxes]
    for key, box in zip(keys, diagram.boxes, strict=True):
        style = f'shape=box, style=filled, fillcolor="{box.colour}"'
        lines.append(f"{key} [label={_quoted(*box.lines)}, {style}];")
    for source, target, blob in diagram.arrows:
        label = f" [label={_quoted(blob)}]" if label_edges else ""
        lines.append(f"{keys[source]} -> {keys[target]}{label};")
    return "\n  ".join([f"digraph {_quoted(diagram.name or 'Net')} {{", *lines]) + "\n}\n"


def _arrowhead(path: list[Point]) -> list[Point]:
    before, tip = (complex(*point) for point in path[-2:])
    back = (before - tip) / abs(before - tip)
    return [(z.real, z.imag) for z in (tip, tip + back * (8 + 3j), tip + back * (8 - 3j))]


def _texts(placed: Placed) -> Iterator[tuple[Point, str]]:
    for box, (left, top), (right, _) in placed.boxes:
        for row, line in enumerate(box.lines):
            yield ((left + right) / 2, top + PADDING + row * LINE_HEIGHT + FONT_SIZE), line


def svg(placed: Placed) -> str:
    def points(path: list[Point]) -> str:
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in path)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{placed.size[0]:.0f}" '
        f'height="{placed.size[1]:.0f}" font-family="sans-serif" font-size="{FONT_SIZE}" '
        'text-anchor="middle"><rect width="100%" height="100%" fill="white"/>'
    ]
    for path in placed.paths:
        parts.append(f'<polyline points="{points(path)}" fill="none" stroke="{INK}"/>')
        parts.append(f'<polygon points="{points(_arrowhead(path))}" fill="{INK}"/>')
    for box, (left, top), (right, bottom) in placed.boxes:
        corners = points([(left, top), (right, top), (right, bottom), (left, bottom)])
        parts.append(f'<polygon points="{corners}" fill="{box.colour}" stroke="{INK}"/>')
    parts += [
        f'<text x="{x:.1f}" y="{y:.1f}">{html.escape(s)}</text>' for (x, y), s in _texts(placed)
    ]
    return "\n".join([*parts, "</svg>\n"])


def raster(placed: Placed, extension: str) -> bytes:
    from PIL import Image, ImageDraw, ImageFont

    kind = Image.registered_extensions().get(f".{extension.lower()}")
    require(kind in Image.SAVE, f"cannot draw {extension!r} files: try png, svg, pdf or dot")
    width, height = map(round, placed.size)
    require(width * height <= MAX_PIXELS, "the net is too large for pixels: draw it as svg or dot")
    picture = Image.new("RGB", (width, height), "white")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(FONT_SIZE)
    for path in placed.paths:
        pen.line(path, INK)
        pen.polygon(_arrowhead(path), INK)
    for box, top_left, bottom_right in placed.boxes:
        pen.rectangle((top_left, bottom_right), box.colour, INK)
    for point, line in _texts(placed):
        pen.text(point, line, "black", font, anchor="ms")
    try:
        picture.save(content := io.BytesIO(), kind)
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"{kind} cannot hold {width} x {height} pixels: {error}") from None
    return content.getvalue()
