import lmdb
import numpy as np
import pytest

import pycaffe_lite as caffe
from tests.helpers import conv, dense, layer, written


def write_lmdb(name, count=23):
    random = np.random.default_rng(0)
    with lmdb.open(name) as env, env.begin(write=True) as transaction:
        for number in range(count):
            image = random.integers(200, size=(2, 6, 6), dtype=np.uint8) + np.uint8(number % 3 * 25)
            transaction.put(
                b"%04d" % number, caffe.io.array_to_datum(image, number % 3).SerializeToString()
            )


@pytest.fixture
def solver_file():
    """Makes a solver over a small database, with random crops and mirrors."""
    write_lmdb("db")

    def make(settings="", batch=4, dropout=0.25, name="run"):
        data = f'data_param {{ source: "db" backend: LMDB batch_size: {batch} }}'
        net = layer(
            "Data",
            "feed",
            "",
            f"{data} transform_param {{ crop_size: 5 mirror: true scale: 0.01 mean_value: 120 }}",
            "data label",
        )
        net += conv("conv", "data", 3) + layer(
            "Dropout", "drop", "conv", f"dropout_param {{ dropout_ratio: {dropout} }}", "conv"
        )
        net += dense("fc", "conv", 3) + layer("SoftmaxWithLoss", "loss", "fc label")
        net += layer("Accuracy", "accuracy", "fc label", "include { phase: TEST }")
        usual = {
            "base_lr": 0.02,
            "lr_policy": '"fixed"',
            "max_iter": 12,
            "momentum": 0.9,
            "random_seed": 3,
        }
        lines = [f"{key}: {value}" for key, value in usual.items() if f"{key}:" not in settings]
        lines += [f'net: "{written(f"{name}_net.prototxt", net)}"', settings]
        return written(f"{name}.prototxt", "\n".join(lines))

    return make
