"""Halves a picture, enlarges it again with the net and with bicubic, and compares both."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import pycaffe_lite as caffe

HERE = Path(__file__).parent


def enlarge(picture: Image.Image) -> Image.Image:
    net = caffe.Net(HERE / "upscale.prototxt", caffe.TEST, weights=HERE / "upscale.caffemodel")
    small = np.asarray(picture).transpose(2, 0, 1)[None, ::-1] / 255
    large = net.freeze().forward(small=small)["large"][0, ::-1].transpose(1, 2, 0)
    return Image.fromarray((255 * large).round().clip(0, 255).astype(np.uint8))


def psnr(picture: Image.Image, original: Image.Image) -> float:
    return 10 * np.log10(255**2 / np.mean(np.subtract(picture, original, dtype=float) ** 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default=HERE / "astronaut.png")
    parser.add_argument("-o", "--output", type=Path, default="build/demo.png")
    options = parser.parse_args()
    original = Image.open(options.picture).convert("RGB")
    width, height = original.width // 2, original.height // 2
    original = original.crop((0, 0, 2 * width, 2 * height))
    small = original.resize((width, height), Image.Resampling.BICUBIC)
    results = {
        "bicubic": small.resize(original.size, Image.Resampling.BICUBIC),
        "net": enlarge(small),
    }
    for name, result in results.items():
        print(f"{name:8} PSNR {psnr(result, original):.2f} dB")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.hstack([*results.values(), original])).save(options.output)
    print(f"Bicubic, the net and the original are side by side in {options.output.resolve()}")


if __name__ == "__main__":
    main()
