"""The table of docs/layers.md. `python -m tests.project.layer_table` prints it."""

import pycaffe_lite as caffe
from pycaffe_lite.export.model import EXPORTERS
from pycaffe_lite.layer.compute import ComputeLayer
from pycaffe_lite.layer.registry import builtin_class

ORIGINS = {"stock": "Caffe", "feeds": "Caffe, data", "forks": "Fork"}


def rows():
    yield "| Type | From | Settings | Runs on | ONNX |"
    yield "| --- | --- | --- | --- | --- |"
    for kind in caffe.layer_type_list():
        if cls := builtin_class(kind):
            exports = kind in ("Input", "Silence") or any(base in EXPORTERS for base in cls.__mro__)
            cells = (
                kind,
                ORIGINS[cls.__module__.split(".")[2]],
                ", ".join(f"`{block}`" for block in cls.blocks),
                "either" if issubclass(cls, ComputeLayer) else "host",
                "yes" * exports,
            )
            yield f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print(*rows(), sep="\n")
