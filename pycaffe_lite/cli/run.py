"""`run`: a net's outputs for some pictures or arrays."""

from __future__ import annotations

import argparse
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pycaffe_lite.cli import array_files, flags
from pycaffe_lite.cli.outputs import Product, require_replaceable
from pycaffe_lite.cli.pixels import PICTURE_SUFFIXES, Pixels
from pycaffe_lite.cli.preprocessing import pixels_for
from pycaffe_lite.errors import located, require
from pycaffe_lite.files import replacing
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.names import printable
from pycaffe_lite.net import Net
from pycaffe_lite.permissions import without_file_writes, without_imports_by_default
from pycaffe_lite.proto.caffe_pb2 import TEST
from pycaffe_lite.proto.opening import opened, read_whole

MAX_LABELS_BYTES = 16 * 2**20
INPUT_SUFFIXES = ".npy", ".npz", *PICTURE_SUFFIXES
PRODUCTS = {".npy": Product.ARRAY, ".npz": Product.ARRAYS, ".txt": Product.CLASSES}
PRODUCTS |= dict.fromkeys(PICTURE_SUFFIXES, Product.PICTURE)

Results = list[tuple[str, dict[str, Array]]]  # each input's name, and the outputs for it


def _size(text: str) -> tuple[int, ...]:
    match = re.fullmatch(r"([1-9]\d{0,3})(?:[x,]([1-9]\d{0,3}))?|keep", text)
    if not match:
        raise argparse.ArgumentTypeError(f"expected HEIGHTxWIDTH or `keep`, not {text!r}")
    return (int(match[1]), int(match[2] or match[1])) if match[1] else ()


def declare(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [WEIGHTS] INPUT... [-o OUT] [options]"
    parser.add_argument("model", metavar="MODEL", help="the net's deploy prototxt")
    parser.add_argument(
        "files",
        nargs="+",
        metavar="INPUT",
        help="pictures or .npy files, run in turn; for a net with several inputs, one for each",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help=".npy, .npz (every output), a picture, or .txt (top classes, by default printed)",
    )
    parser.add_argument(
        "--mean",
        help="to subtract: B,G,R values, a .npy or a .binaryproto; default: the caffemodel's, or 0",
    )
    parser.add_argument(
        "--scale",
        type=float,
        help="to multiply by then, from pixels of 0 to 255; default: the caffemodel's, or 1",
    )
    parser.add_argument(
        "--channel-order", choices=["bgr", "rgb"], default="bgr", help="default: bgr"
    )
    parser.add_argument(
        "--size", type=_size, metavar="HxW|keep", help="of pictures; default: the net's own"
    )
    parser.add_argument(
        "--blob", action="append", help="a blob to write in place of the net's outputs"
    )
    parser.add_argument(
        "--top", type=flags.positive, default=5, help="how many classes; default: 5"
    )
    parser.add_argument("--labels", metavar="FILE", help="class names, one on each line")
    flags.add_state(parser)
    flags.add_compute(parser)
    flags.add_precision(parser, "run the net frozen, at this precision")


@without_file_writes()
@without_imports_by_default()
def run(options: Namespace) -> None:
    """Run a net on pictures or arrays."""
    suffix = Path(options.output or "-.txt").suffix.lower()
    require(suffix in PRODUCTS, "-o takes a .npy, .npz, .txt or picture")
    weights, files = "", options.files
    if Path(files[0]).suffix.lower() not in INPUT_SUFFIXES:
        weights, *files = files
    require(files, f"give a picture or a .npy file; {weights} is taken to be the weights")
    if options.output:
        _require_replaceable(Path(options.output), options)
    net = flags.load_net(options, [], TEST)
    stored = net._copy_from_file(weights) if weights else []
    names = options.blob or net.outputs
    with located(options.model):
        require(net.inputs, "the net has no Input layer: use its deploy file")
        require(
            len(net.inputs) in (1, len(files)), f"give one file for each of the inputs {net.inputs}"
        )
        require(names, "the net has no output: choose one with --blob")
        require(
            len(names) == 1 or suffix == ".npz",
            f"choose one of {names} with --blob, or write a .npz",
        )
    net._require_weights(names)
    pixels = {name: pixels_for(name, net, stored, weights, options) for name in net.inputs}
    del stored  # it holds the whole file

    results = list(_forward(net, files, names, pixels, options.precision))
    if suffix == ".txt":
        _write_classes(results, options)
    elif suffix in (".npy", ".npz"):
        _write_arrays(results, names, options.output)
    else:
        images = [image for _, found in results for image in np.atleast_1d(found[names[0]])]
        _write_pictures(images, pixels[net.inputs[0]], options)


def _require_replaceable(target: Path, options: Namespace) -> None:
    inputs = filter(None, [*options.files, options.mean, options.labels])
    require_replaceable(target, PRODUCTS[target.suffix.lower()], inputs)


def _forward(
    net: Net, files: list[str], names: list[str], pixels: dict[str, Pixels], precision: str | None
) -> Iterator[tuple[str, dict[str, Array]]]:
    declared = {name: net.blobs[name].shape for name in net.inputs}
    frozen = None
    for start in range(0, len(files), len(declared)):
        for (name, shape), path in zip(declared.items(), files[start:], strict=False):
            values = pixels[name].read(path, shape)
            net.blobs[name].reshape(values.shape)
            net.blobs[name].data[...] = values
        if precision:
            frozen = frozen or net.freeze(names, precision=precision)
            found = frozen.forward(**{name: net.blobs[name].const_data for name in declared})
        else:
            found = net.forward(names)
        yield files[start], {name: found[name].copy() for name in names}


def _write_pictures(images: list[Array], pixels: Pixels, options: Namespace) -> None:
    """Several get numbered names."""
    target = Path(options.output)
    paths = [target]
    if len(images) != 1:
        paths = [target.with_stem(f"{target.stem}-{number}") for number in range(len(images))]
    for path in paths:
        _require_replaceable(path, options)
    for path, image in zip(paths, images, strict=True):
        pixels.write(path, image)
        print(f"Wrote {path}")


def _write_arrays(results: Results, names: list[str], target: str) -> None:
    """Several inputs' results are joined along the first axis."""
    with replacing(target) as partial, partial.open("wb") as file:
        arrays = {}
        for name in names:
            parts = [found[name] for _, found in results]
            require(
                len({part.shape[1:] for part in parts}) == 1,
                f"{name!r} varies in shape: run each input alone",
            )
            arrays[name] = (
                parts[0] if len(parts) == 1 else np.concatenate([np.atleast_1d(p) for p in parts])
            )
        if target.lower().endswith(".npy"):
            np.save(file, arrays[names[0]])
        else:
            array_files.write_npz(file, arrays)
    print(f"Wrote {target}")


def _write_classes(results: Results, options: Namespace) -> None:
    labels, lines = [], []
    if options.labels:
        with opened(options.labels) as file:
            content = read_whole(file, MAX_LABELS_BYTES, "a file of labels")
        labels = content.decode("utf-8-sig", "replace").rstrip().splitlines()
    for source, found in results:
        ((name, values),) = found.items()
        values = np.atleast_2d(values)
        require(
            values.size == np.prod(values.shape[:2]),
            f"{name!r}, of shape {values.shape}, is not class scores: give -o",
        )
        for scores in values.reshape(values.shape[:2]):
            require(
                len(labels) in (0, len(scores)),
                f"{len(labels)} labels do not name {len(scores)} classes",
            )
            lines.append(source)
            for best in np.argsort(-scores, kind="stable")[: options.top]:
                lines.append(
                    f"{best:6}  {scores[best]:.6f}  {labels[best] if labels else ''}".rstrip()
                )
    if options.output is None:
        print(*(printable(line, keep="\t") for line in lines), sep="\n")
        return
    with replacing(options.output) as partial:
        partial.write_text("\n".join([*lines, ""]), "utf-8", "surrogateescape")
    print(f"Wrote {options.output}")
