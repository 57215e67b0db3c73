"""Caffe's tools that read and fill databases: `compute_image_mean` and `extract_features`."""

from __future__ import annotations

import signal
import sys
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack

import numpy as np

from pycaffe_lite.cli import flags, glog
from pycaffe_lite.cli.outputs import require_replaceable
from pycaffe_lite.data.db import databases, records
from pycaffe_lite.data.db.writing import new_database
from pycaffe_lite.errors import located, require
from pycaffe_lite.files import replacing
from pycaffe_lite.io import array_to_blobproto, array_to_datum
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.logs import logger
from pycaffe_lite.net import Net
from pycaffe_lite.proto.caffe_pb2 import TEST
from pycaffe_lite.proto.recognise import Kind


def clean_up_when_terminated() -> None:
    """Else a half-written database would stay behind, under its hidden name."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def add_backend(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--backend", type=str.lower, choices=list(databases.BACKENDS), default="lmdb"
    )
    glog.declare(parser)


def declare_mean(parser: ArgumentParser) -> None:
    parser.add_argument("database")
    parser.add_argument("output", nargs="?", help="the .binaryproto to write")
    add_backend(parser)


def compute_image_mean(options: Namespace) -> None:
    """Average the images of a database, for mean_file or mean_value."""
    glog.start(options)
    if options.output:
        require_replaceable(options.output, Kind.BLOB)
    total: Array = np.empty(0)
    count = 0
    for record in databases.Database(options.database, options.backend).records():
        image, _ = records.decode(options.database, record)
        total = total if count else np.zeros(image.shape)
        with located(records.origin_of(options.database, record[0])):
            require(
                image.shape == total.shape,
                f"the image is {image.shape}, and the first {total.shape}",
            )
        total += image
        count += 1
    logger.info("Processed %d files.", count)
    if options.output:
        message = array_to_blobproto(total[None] / count)
        message.num, message.channels, message.height, message.width = message.shape.dim
        message.ClearField("shape")  # scripts read the four legacy fields
        with replacing(options.output) as partial:
            partial.write_bytes(message.SerializeToString())
    logger.info("Number of channels: %d", len(total))
    for channel, plane in enumerate(total):
        logger.info("mean_value channel [%d]: %g", channel, plane.mean() / count)


def declare_extract(parser: ArgumentParser) -> None:
    parser.add_argument("weights")
    parser.add_argument("model", help="a prototxt with a data layer")
    parser.add_argument("blobs", type=flags.comma_separated, help="names, with commas between")
    parser.add_argument(
        "databases", type=flags.comma_separated, help="a folder to make for each blob"
    )
    parser.add_argument("batches", type=flags.positive)
    parser.add_argument("backend", type=str.lower, choices=list(databases.BACKENDS))
    parser.add_argument("device", nargs="?", type=str.upper, choices=["CPU", "GPU"], default="CPU")
    parser.add_argument("device_id", nargs="?", type=int, default=0)
    glog.declare(parser)


def extract_features(options: Namespace) -> None:
    """Write chosen blobs of each sample to databases."""
    glog.start(options)
    clean_up_when_terminated()
    require(0 < len(options.blobs) == len(options.databases), "give blobs, and a database for each")
    if options.device == "GPU" and flags.gpus_to_use(str(options.device_id)):
        flags.use_gpu(options.device_id)
    net, counts = Net(options.model, TEST, weights=options.weights), [0] * len(options.blobs)
    net._require_weights(options.blobs)
    with ExitStack() as stack:
        writers = [
            stack.enter_context(new_database(path, options.backend)) for path in options.databases
        ]
        for _ in range(options.batches):
            found = net.forward(options.blobs)
            for index, name in enumerate(options.blobs):
                values = np.atleast_1d(found[name])
                samples = values.reshape(len(values), *(*values.shape, 1, 1, 1)[1:3], -1)
                keyed = enumerate(map(array_to_datum, samples), counts[index])
                writers[index](
                    (b"%010d" % number, datum.SerializeToString()) for number, datum in keyed
                )
                counts[index] += len(samples)
    for name, count in zip(options.blobs, counts, strict=True):
        logger.info("Extracted features of %d query images for feature blob %s", count, name)
