"""Trains LeNet on a folder of MNIST-format files, such as MNIST's or Fashion-MNIST's."""

import argparse
import gzip
import shutil
import subprocess
import sys
from pathlib import Path

import lmdb
import numpy as np

import pycaffe_lite as caffe


def read_idx(folder: Path, name: str) -> np.ndarray:
    """An idx file is a type, a number of axes, their big-endian sizes, and bytes."""
    path = min(folder.glob(f"{name}?idx?-ubyte*"), default=None)
    if path is None:
        sys.exit(f"{folder} has no {name}-idx*-ubyte file")
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    shape = np.frombuffer(content, ">u4", content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def convert(folder: Path, prefix: str, database: Path) -> None:
    images, labels = read_idx(folder, f"{prefix}-images"), read_idx(folder, f"{prefix}-labels")
    shutil.rmtree(database, ignore_errors=True)
    with lmdb.open(str(database), map_size=2**32) as env, env.begin(write=True) as transaction:
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            datum = caffe.io.array_to_datum(image[None], label)
            transaction.put(b"%08d" % number, datum.SerializeToString(), append=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to `pycaffe-lite train`."
    )
    parser.add_argument(
        "folder", type=Path, help="holds train-images-idx3-ubyte[.gz] and the other three"
    )
    parser.add_argument(
        "--work", type=Path, default="build/lenet", help="for databases and snapshots"
    )
    options, train_flags = parser.parse_known_args()
    options.work.mkdir(parents=True, exist_ok=True)
    convert(options.folder, "train", options.work / "train_lmdb")
    convert(options.folder, "t10k", options.work / "test_lmdb")
    for prototxt in Path(__file__).parent.glob("*.prototxt"):
        if not (options.work / prototxt.name).exists():  # keep the user's edits
            shutil.copy(prototxt, options.work)
    command = [sys.executable, "-m", "pycaffe_lite", "train", "-solver", "solver.prototxt"]
    return subprocess.call([*command, *train_flags], cwd=options.work)


if __name__ == "__main__":
    sys.exit(main())
