"""A detection task that is learned in a few seconds: red and green rectangles."""

from pathlib import Path

import numpy as np
from PIL import Image

from tests.helpers import command, written

COLOURS = {"red": (230, 20, 20), "green": (20, 230, 20)}
LABEL_MAP = "".join(
    f'item {{ name: "{name}" label: {label} }}\n' for label, name in enumerate(["none", *COLOURS])
)
FLAGS = "--anno_type=detection", "--label_map_file=labels.prototxt"


def as_xml(*objects, more=""):
    text = ""
    for name, box in objects:
        corners = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        tags = "".join(f"<{tag}>{value}</{tag}>" for tag, value in corners)
        text += f"<object><name>{name}</name>{more}<bndbox>{tags}</bndbox></object>"
    return f"<annotation>{text}</annotation>"


def write_scenes(count, height=40, width=48):
    """One rectangle in each. Returns their names and boxes."""
    random = np.random.default_rng(0)
    Path("scenes").mkdir()
    objects = []
    for number in range(count):
        name = list(COLOURS)[number % 2]
        left, top = random.integers([width - 22, height - 22])
        right, bottom = np.add([left, top], random.integers(14, 22, 2))
        picture = np.zeros((height, width, 3), np.uint8)
        picture[top:bottom, left:right] = COLOURS[name]
        Image.fromarray(picture).save(f"scenes/{number:03}.png")
        objects.append((name, (left, top, right, bottom)))
        written(f"scenes/{number:03}.xml", as_xml(objects[-1]))
    written("labels.prototxt", LABEL_MAP)
    written("list.txt", "".join(f"{n:03}.png {n:03}.xml\n" for n in range(count)))
    return objects


def write_database(count):
    objects = write_scenes(count)
    command("convert_annoset", *FLAGS, "--encoded", "scenes/", "list.txt", "db")
    return objects
