"""From a folder of pictures and Pascal VOC files to a detector, and its boxes on a picture."""

import argparse
import math
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import detector
import numpy as np
from lxml import etree
from PIL import Image, ImageDraw

from pycaffe_lite import dnn

SOLVER = """train_net: "train.prototxt" test_net: "test.prototxt" solver_mode: CPU
type: "Adam" base_lr: 0.002 momentum: 0.9 lr_policy: "poly" power: 0.5 max_iter: {steps}
display: 100 average_loss: 50 snapshot_prefix: "ssd" random_seed: 1
test_iter: {batches} test_interval: {steps} test_initialization: false
eval_type: "detection" ap_version: "MaxIntegral" show_per_class_result: true
"""
LEAST_SCORE = 0.4


def run(*arguments: str) -> None:
    if subprocess.call([sys.executable, "-m", "pycaffe_lite", *arguments]):
        sys.exit(1)


def pairs_in(folder: Path) -> list[tuple[Path, Path]]:
    """Each picture, and the annotation that has its name, in this folder or under it."""
    files = sorted(folder.resolve().rglob("*"))
    annotations = {path.stem: path for path in files if path.suffix == ".xml"}
    pictures = [path for path in files if path.suffix.lower() in (".jpg", ".jpeg", ".png")]
    return [(path, annotations[path.stem]) for path in pictures if path.stem in annotations]


def write_labels(annotations: list[Path]) -> list[str]:
    parser = etree.XMLParser(recover=True, resolve_entities=False)
    roots = (etree.fromstring(path.read_bytes(), parser) for path in annotations)
    found = (tag for root in roots for tag in root.findall("object/name"))
    names = ["background", *sorted({tag.text.strip() for tag in found})]
    items = (f'item {{ name: "{name}" label: {label} }}\n' for label, name in enumerate(names))
    Path("labels.prototxt").write_text("".join(items), "utf-8")
    return names


def convert(part: str, folder: Path, pairs: list[tuple[Path, Path]]) -> None:
    lines = (" ".join(str(path.relative_to(folder)) for path in pair) + "\n" for pair in pairs)
    Path(f"{part}.txt").write_text("".join(lines), "utf-8")
    shutil.rmtree(f"{part}_lmdb", ignore_errors=True)
    flags = "--anno_type=detection", "--label_map_file=labels.prototxt", "--encoded"
    run("convert_annoset", *flags, f"{folder}/", f"{part}.txt", f"{part}_lmdb")


def draw(path: Path, weights: str, names: list[str], side: int) -> None:
    picture = Image.open(path).convert("RGB")
    net = dnn.readNetFromCaffe("deploy.prototxt", weights)
    mean = [detector.MEAN] * 3
    net.setInput(dnn.blobFromImage(np.array(picture), 1 / mean[0], (side, side), mean, swapRB=True))
    pen = ImageDraw.Draw(picture)
    for _, label, score, *corners in net.forward()[0, 0]:
        if score > LEAST_SCORE:
            box = np.multiply(corners, picture.size * 2).round().tolist()
            pen.rectangle(box, outline="yellow")
            pen.text(box[:2], names[int(label)], "yellow")
            print(f"{path.name}: {names[int(label)]} {score:.2f} at {box}")
    picture.save("boxes.png")
    print("See", Path("boxes.png").resolve())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME.jpg and NAME.xml, at any depth")
    parser.add_argument("--work", type=Path, default="build/ssd", help="for all that is written")
    parser.add_argument("--side", type=int, default=128, help="of the net's input")
    parser.add_argument("--steps", type=int, default=2000)
    options = parser.parse_args()
    folder, pairs = options.folder.resolve(), pairs_in(options.folder)
    if len(pairs) < 2:
        sys.exit(f"{folder} needs at least two pictures with annotations")
    options.work.mkdir(parents=True, exist_ok=True)
    os.chdir(options.work)

    names = write_labels([annotation for _, annotation in pairs])
    random.Random(0).shuffle(pairs)
    held_out = pairs[: math.ceil(len(pairs) / 10)]
    convert("train", folder, pairs[len(held_out) :])
    convert("test", folder, held_out)
    for part, net in detector.nets(len(names), options.side).items():
        Path(f"{part}.prototxt").write_text(str(net.to_proto()))
    batches = math.ceil(len(held_out) / detector.BATCH)
    Path("solver.prototxt").write_text(SOLVER.format(steps=options.steps, batches=batches))
    run("train", "-solver", "solver.prototxt")
    draw(held_out[0][0], f"ssd_iter_{options.steps}.caffemodel", names, options.side)


if __name__ == "__main__":
    main()
