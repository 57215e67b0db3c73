"""The table of docs/layers.md. `python -m tests.project.layer_table` prints it."""

import numpy as np

import pycaffe_lite as caffe
from pycaffe_lite.backend import forms
from pycaffe_lite.export.model import EXPORTERS
from pycaffe_lite.layer.compute import ComputeLayer
from pycaffe_lite.layer.overrides import form_of
from pycaffe_lite.layer.registry import builtin_class
from tests.layers.cases import CASES

ORIGINS = {"stock": "Caffe", "feeds": "Caffe, data", "forks": "Fork"}
NEED_NO_EXPORTER = "Input", "MemoryData", "Silence"


def _forms(kind):
    """Only a resolved layer has a form, so each of the type's test cases is set up."""
    with caffe.testing.Harness(np.float32) as harness:
        for case in CASES:
            if case.kind == kind:
                layer = harness.layer(kind, **case.settings)
                harness.set_up(layer, case.arrays(harness), case.tops)
                yield type(form_of(layer))


def _exports(kind, cls):
    if kind in NEED_NO_EXPORTER or any(base in EXPORTERS for base in cls.__mro__):
        return True
    return not {forms.Identity, *EXPORTERS}.isdisjoint(set(_forms(kind)))  # an identity is pruned


def rows():
    yield "| Type | From | Settings | Runs on | ONNX |"
    yield "| --- | --- | --- | --- | --- |"
    for kind in caffe.layer_type_list():
        cls = builtin_class(kind)
        if cls and cls.__module__.startswith("pycaffe_lite."):  # tests register types too
            cells = (
                kind,
                ORIGINS[cls.__module__.split(".")[2]],
                ", ".join(f"`{block}`" for block in cls.blocks),
                "either" if issubclass(cls, ComputeLayer) else "host",
                "yes" * _exports(kind, cls),
            )
            yield f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print(*rows(), sep="\n")
