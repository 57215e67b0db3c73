import json
import os
from pathlib import Path

import lmdb
import pytest

from pycaffe_lite.proto.caffe_pb2 import AnnotatedDatum
from tests.forks.scenes import FLAGS, as_xml, write_scenes
from tests.helpers import command, written


def converted(*flags):
    command("convert_annoset", *FLAGS, *flags, "scenes/", "list.txt", "db")
    with lmdb.open("db", readonly=True) as env, env.begin() as transaction:
        return {key: AnnotatedDatum.FromString(value) for key, value in transaction.cursor()}


def rows_of(record):
    return [
        (group.group_label, each.instance_id, box.xmin, box.ymin, box.xmax, box.ymax, box.difficult)
        for group in record.annotation_group
        for each in group.annotation
        for box in [each.bbox]
    ]


BOXES = ("green", (0, 10, 24, 20)), ("red", (12, 0, 48, 40)), ("green", (6, 5, 12, 10))
AS_JSON = [
    {"category_id": name, "bbox": [x, y, right - x, bottom - y]}
    for name, (x, y, right, bottom) in BOXES
]


@pytest.mark.parametrize(
    ("form", "text"),
    [
        ("xml", as_xml(*BOXES)),
        ("json", json.dumps({"image": {"width": 48, "height": 40}, "annotation": AS_JSON})),
        ("txt", "2 0 10 24 20\n1 12 0 48 40\n2 6 5 12 10\n"),
    ],
)
def test_each_kind_of_annotation(form, text):
    write_scenes(1)
    written("scenes/000.xml", text)
    ((key, record),) = converted(f"--label_type={form}", "--encoded").items()
    datum = record.datum
    assert (key, datum.label, datum.height, datum.width) == (b"00000000_000.png", -1, 40, 48)
    assert datum.data == Path("scenes/000.png").read_bytes()
    assert rows_of(record) == [
        (2, 0, 0, 0.25, 0.5, 0.5, False),
        (2, 1, 0.125, 0.125, 0.25, 0.25, False),
        (1, 0, 0.25, 0, 1, 1, False),
    ]


@pytest.mark.parametrize(
    ("flags", "size"), [(["--min_dim=80"], (80, 96)), (["--min_dim=80", "--max_dim=24"], (20, 24))]
)
def test_sizes_change_and_fractions_stay(flags, size):
    write_scenes(1)
    written("scenes/000.xml", as_xml(BOXES[0], more="<difficult>1</difficult>"))
    (record,) = converted(*flags).values()
    assert (record.datum.height, record.datum.width) == size
    assert rows_of(record) == [(2, 0, 0, 0.25, 0.5, 0.5, True)]


@pytest.mark.parametrize(
    ("file", "content", "complaint"),
    [
        ("002.xml", as_xml(("gren", (1, 1, 5, 5))), "lacks 'gren'"),
        ("002.xml", as_xml(("red", (1, 1, "five", 5))), "xmax is 'five'"),
        ("002.xml", as_xml(("red", (9, 1, 5, 5))), "ends before it starts"),
        (
            "002.xml",
            "<annotation><object><name>red</name></object></annotation>",
            "xmin is missing",
        ),
        ("002.xml", as_xml(BOXES[0])[:-9], "not sound XML"),
        ("002.xml", "", "not sound XML"),
        ("002.png", "no picture", "picture"),
        ("002.png", None, "No such file"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(file, content, complaint):
    write_scenes(4)
    os.remove(f"scenes/{file}")
    if content is not None:
        written(f"scenes/{file}", content)
    before = sorted(os.listdir())
    log = command("convert_annoset", *FLAGS, "scenes/", "list.txt", "db", succeeds=False)
    assert all(part in log for part in ("list.txt", file, complaint)), log
    assert sorted(os.listdir()) == before
