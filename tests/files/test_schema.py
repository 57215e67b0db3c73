import copy
import csv
import pickle

import pytest
from google.protobuf.descriptor import FieldDescriptor

from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.proto.fields import field_table
from tests.helpers import ROOT


def test_every_field_of_caffe_is_as_recorded():
    with (ROOT / "tests/recordings/schema.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    pool = caffe_pb2.DESCRIPTOR.pool
    for row in rows:
        scope, name, number = f"caffe.{row['scope']}", row["name"], int(row["number"])
        if row["kind"] == "enum":
            assert pool.FindEnumTypeByName(scope).values_by_name[name].number == number
            continue
        field, repeated = field_table(pool.FindMessageTypeByName(scope))[name]
        kind, _, target = row["type"].partition(":")
        assert (field.number, repeated) == (number, row["label"] == "repeated"), row
        assert field.type == getattr(FieldDescriptor, f"TYPE_{kind.upper()}"), row
        assert field.GetOptions().packed == (row["packed"] == "yes"), row
        assert not target or (field.enum_type or field.message_type).full_name == f"caffe.{target}"
        if default := row["default"].strip('"'):
            value = (
                field.enum_type.values_by_number[field.default_value].name
                if target
                else field.default_value
            )
            assert (
                value == pytest.approx(float(default))
                if kind == "float"
                else str(value).lower() == default.lower()
            ), row


def test_messages_copy_and_pickle():
    net = caffe_pb2.NetParameter(layer=[{"name": "a", "phase": caffe_pb2.TEST}])
    assert pickle.loads(pickle.dumps(net)) == copy.deepcopy(net) == net
