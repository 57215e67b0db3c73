import json
import os
import tracemalloc
from contextlib import suppress
from pathlib import Path

import lmdb
import numpy as np
import pytest
from PIL import Image

import pycaffe_lite as caffe
from pycaffe_lite.data.annotations import formats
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


def sized(text, width, height):
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    return text.replace("<annotation>", f"<annotation>{size}")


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
        ("002.xml", None, "--allow_missing_annotations"),
        ("002.xml", as_xml(("red", (0.2, 0.2, 0.5, 0.5))), "fractions"),
        ("002.xml", as_xml(("red", (50, 1, 60, 5))), "outside the picture of 48 x 40"),
        ("002.xml", sized(as_xml(BOXES[0]), 40, 48), "width and height are swapped"),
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


def test_pictures_that_are_meant_to_have_no_boxes():
    write_scenes(3)
    os.remove("scenes/000.xml")
    written("scenes/001.xml", as_xml())
    records = converted("--allow_missing_annotations").values()
    assert [len(rows_of(record)) for record in records] == [0, 0, 1]


@pytest.mark.parametrize("line", ["1 0.5 0.5 0.2 0.3", "1 0.2 0.2 0.5 1.00001", "1 0 0 1 1"])
def test_yolos_fractions_are_refused(line):
    write_scenes(1)
    written("scenes/000.xml", line)
    words = "--label_type=txt", "scenes/", "list.txt", "db"
    assert "YOLO" in command("convert_annoset", *FLAGS, *words, succeeds=False)


def write_photo(orientation, annotation):
    """Stored 48 wide and 40 high, with a white box at (4, 8, 42, 16)."""
    write_scenes(1)
    pixels = np.zeros((40, 48, 3), np.uint8)
    pixels[8:16, 4:42] = 255
    tags = Image.Exif()
    tags[274] = orientation
    Image.fromarray(pixels).save("scenes/000.png", exif=tags)
    written("scenes/000.xml", annotation)


STORED = as_xml(("red", (4, 8, 42, 16)))
UPRIGHT = as_xml(("red", (24, 4, 32, 42)))  # a quarter turn to the right


@pytest.mark.parametrize(
    ("orientation", "annotation", "flags"),
    [
        *((turn, sized(STORED, 48, 40), []) for turn in (1, 5, 6, 7, 8)),
        *((turn, sized(STORED, 48, 40), ["--box_frame=stored"]) for turn in (1, 2, 3, 4)),
        (6, sized(UPRIGHT, 40, 48), []),
        (6, sized(as_xml(("red", (8, 16, 84, 32))), 96, 80), []),
        (6, STORED, []),
        (6, UPRIGHT, []),
        (6, sized(UPRIGHT, 48, 40), ["--box_frame=upright"]),
        (3, as_xml(("red", (6, 24, 44, 32))), ["--box_frame=upright"]),
    ],
    ids=lambda value: "" if isinstance(value, str) else str(value),
)
def test_a_box_follows_its_photo(orientation, annotation, flags):
    write_photo(orientation, annotation)
    (record,) = converted(*flags).values()
    picture = caffe.io.datum_to_array(record.datum)[0]
    rows, columns = np.nonzero(picture)
    white = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    ((*_, left, top, right, bottom, _),) = rows_of(record)
    found = np.multiply([left, top, right, bottom], picture.shape[::-1] * 2)
    np.testing.assert_allclose(found, white, atol=1e-4)


@pytest.mark.parametrize(
    ("orientation", "annotation"), [(3, sized(STORED, 48, 40)), (6, as_xml(BOXES[0]))]
)
def test_a_box_that_fits_its_photo_either_way_is_refused(orientation, annotation):
    write_photo(orientation, annotation)
    words = "scenes/", "list.txt", "db"
    assert "--box_frame" in command("convert_annoset", *FLAGS, *words, succeeds=False)


def voc(folder="a", name="cat", head=""):
    text = as_xml((name, (1, 2, 3, 4)), ("dog", (5, 6, 7, 8)))
    return head + text.replace("<annotation>", f"<annotation><folder>{folder}</folder>")


def declared(encoding):
    return f'<?xml version="1.0" encoding="{encoding}"?>'


def objects_in(content, form="xml"):
    Path("annotation").write_bytes(content)
    return [each[:2] for each in formats.read("annotation", form)[1]]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (voc("数据集").encode("gbk"), "cat"),
        (voc("数据集", head=declared("utf-8")).encode("gbk"), "cat"),
        (voc("Donné").encode("cp1252"), "cat"),
        (voc("cats & dogs, R&D").encode(), "cat"),
        (voc(name="猫", head=declared("GB2312")).encode("gbk"), "猫"),
        (voc(name="猫", head="\r\n" + declared("utf-8")).encode(), "猫"),
        (voc(name="猫").encode("utf-16"), "猫"),
        (voc(name="猫").encode("utf-8-sig"), "猫"),
        (voc(name=" R&amp;<![CDATA[D]]>\n").encode(), "R&D"),
        (voc().replace("</name>", "</name><part><name>head</name></part>").encode(), "cat"),
    ],
    ids=range(10),
)
def test_voc_files_as_tools_leave_them(content, name):
    assert objects_in(content) == [(name, [1, 2, 3, 4]), ("dog", [5, 6, 7, 8])]


def test_tolerance_loses_no_object_and_changes_no_name():
    whole = voc("a & b").encode()
    damaged = [whole[:size] for size in range(len(whole))]
    damaged += [voc().encode() * 2, whole.replace(b"</object>", b"", 1), voc("<none>").encode()]
    damaged += [voc(name="salt&pepper").encode(), voc("é", head=declared("ascii")).encode()]
    for content in damaged:
        with pytest.raises(caffe.CaffeError, match="annotation: "):
            objects_in(content)


@pytest.mark.parametrize(
    "folder", ["&e;" * 90, "<a/>" * 200_000], ids=["a large entity", "many tags"]
)
def test_a_large_annotation_takes_little_memory(folder):
    content = voc(folder, head=f'<!DOCTYPE annotation [<!ENTITY e "{"x" * 10**6}">]>').encode()
    tracemalloc.start()
    try:
        with suppress(caffe.CaffeError):
            objects_in(content)
        assert tracemalloc.get_traced_memory()[1] < 5 * len(content)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("number", ["1" + "0" * 400, "1" + "0" * 5000, "1e999"], ids=len)
@pytest.mark.parametrize("place", range(3))
def test_a_huge_number_in_json_is_refused(number, place):
    numbers = ["1"] * 3
    numbers[place] = number
    text = '{"image": {"width": %s}, "annotation": [{"bbox": [1, 1, 5, %s], "iscrowd": %s}]}'
    with pytest.raises(caffe.CaffeError, match=r"annotation: .*(finite|digits)"):
        objects_in((text % tuple(numbers)).encode(), "json")


def test_a_category_may_be_written_as_a_float():
    content = b'{"annotation": [{"category_id": 7.0, "bbox": [1, 2, 3, 4]}]}'
    assert objects_in(content, "json") == [("7", (1, 2, 4, 6))]


def test_a_name_cannot_have_two_labels():
    item = 'item {{ name: "cat" label: {} }}'.format
    assert formats.labels_by_name(written("map", item(1) * 2), False) == {"cat": 1}
    with pytest.raises(caffe.CaffeError, match="map: the name 'cat' is given twice"):
        formats.labels_by_name(written("map", item(1) + item(2)), False)
