"""The converters of Caffe's tutorials: databases from the files of MNIST and CIFAR-10."""

from __future__ import annotations

import math
import os
import struct
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import numpy as np

from pycaffe_lite.cli import glog
from pycaffe_lite.cli.datasets import add_backend, clean_up_when_terminated
from pycaffe_lite.data.db import databases
from pycaffe_lite.data.db.writing import new_database
from pycaffe_lite.errors import located, require
from pycaffe_lite.io import array_to_datum
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.logs import logger
from pycaffe_lite.proto import recognise
from pycaffe_lite.proto.opening import seekable

IDX_OF_BYTES = b"\0\0\x08"  # the number of axes follows
CIFAR_SHAPE = 3, 32, 32
CIFAR_RECORD_BYTES = 1 + math.prod(CIFAR_SHAPE)
CIFAR_FILE_RECORDS = 10000
CIFAR_FILES = {"train": [f"data_batch_{n}.bin" for n in range(1, 6)], "test": ["test_batch.bin"]}


def _records(
    key: bytes, images: Iterable[Array], labels: Iterable[int], first: int = 0
) -> Iterator[databases.Record]:
    for number, (image, label) in enumerate(zip(images, labels, strict=True), first):
        yield key % number, array_to_datum(image, int(label)).SerializeToString()


def _read_idx(path: str, axes: int, what: str) -> Array:
    with seekable(path, "a data set's file") as file:
        header = file.read(4 + 4 * axes)
        recognise.refuse_impostors(header)
        is_right = header[:4] == IDX_OF_BYTES + bytes([axes]) and len(header) == 4 + 4 * axes
        require(is_right, f"this is not a file of {what} in MNIST's format")
        shape = struct.unpack(f">{axes}I", header[4:])
        values = np.frombuffer(file.read(), np.uint8)
        size = math.prod(shape)
        require(size, f"it holds no {what}")
        require(len(values) >= size, f"it ends after {len(values)} of its {size} values")
    return values[:size].reshape(shape)


def _read_mnist(options: Namespace) -> tuple[Array, Array]:
    glog.start(options)
    clean_up_when_terminated()
    images = _read_idx(options.images, 3, "images")
    labels = _read_idx(options.labels, 1, "labels")
    with located(options.labels):
        require(len(labels) == len(images), f"{len(labels)} labels, for {len(images)} images")
    logger.info("A total of %d items.", len(images))
    logger.info("Rows: %d Cols: %d", *images.shape[1:])
    return images, labels


def declare_mnist(parser: ArgumentParser) -> None:
    parser.add_argument("images", help="such as train-images-idx3-ubyte")
    parser.add_argument("labels", help="such as train-labels-idx1-ubyte")
    parser.add_argument("database", help="the folder to make")
    add_backend(parser)


def convert_mnist_data(options: Namespace) -> None:
    """Make a database from a file of images and one of labels, in MNIST's format."""
    images, labels = _read_mnist(options)
    with new_database(options.database, options.backend) as add:
        add(_records(b"%08d", images[:, None], labels))
    logger.info("Processed %d files.", len(images))


def declare_siamese(parser: ArgumentParser) -> None:
    declare_mnist(parser)
    parser.set_defaults(backend="leveldb")


def convert_mnist_siamese_data(options: Namespace) -> None:
    """Make a database of random pairs of MNIST's images. A pair of one class has the label 1."""
    images, labels = _read_mnist(options)
    pairs = np.random.default_rng().integers(len(images), size=(len(images), 2))
    are_alike = labels[pairs[:, 0]] == labels[pairs[:, 1]]
    with new_database(options.database, options.backend) as add:
        add(_records(b"%08d", (images[pair] for pair in pairs), are_alike))


def _read_cifar(path: str) -> Array:
    """A row for each image: its label, and then its planes."""
    with seekable(path, "a data set's file") as file:
        content = file.read(CIFAR_FILE_RECORDS * CIFAR_RECORD_BYTES + 1)
        count, rest = divmod(len(content), CIFAR_RECORD_BYTES)
        require(
            count and not rest,
            f"this is not a whole file of CIFAR-10's binary version, which has up to "
            f"{CIFAR_FILE_RECORDS} records of {CIFAR_RECORD_BYTES} bytes",
        )
    if count < CIFAR_FILE_RECORDS:
        logger.warning("%s has %d images, and CIFAR-10's have %d", path, count, CIFAR_FILE_RECORDS)
    return np.frombuffer(content, np.uint8).reshape(count, -1)


def declare_cifar(parser: ArgumentParser) -> None:
    parser.add_argument("input", help="the folder of data_batch_1.bin and the others")
    parser.add_argument("output", help="the folder in which to make the two databases")
    parser.add_argument("backend", choices=list(databases.BACKENDS))
    glog.declare(parser)


def convert_cifar_data(options: Namespace) -> None:
    """Make cifar10_train_BACKEND and cifar10_test_BACKEND from CIFAR-10's binary files."""
    glog.start(options)
    clean_up_when_terminated()
    with ExitStack() as both_or_neither:
        for part, names in CIFAR_FILES.items():
            database = os.path.join(options.output, f"cifar10_{part}_{options.backend}")
            logger.info("Writing %s", database)
            add = both_or_neither.enter_context(new_database(database, options.backend))
            for number, name in enumerate(names):
                rows = _read_cifar(os.path.join(options.input, name))
                images = rows[:, 1:].reshape(-1, *CIFAR_SHAPE)
                add(_records(b"%05d", images, rows[:, 0], number * CIFAR_FILE_RECORDS))
