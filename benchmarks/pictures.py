"""Times ImageData, io.resize_image and dnn.blobFromImage against their peers.

    python benchmarks/pictures.py [PYTHON_WITH_CAFFE]

Each pair takes turns, and the best round counts. It needs OpenCV 4.
"""

import os
import subprocess
import sys
import tempfile
import time

import cv2
import numpy as np
from PIL import Image

import pycaffe_lite as caffe

BATCH = 16
NET = """layer { name: "feed" type: "ImageData" top: "data" top: "label"
  image_data_param { source: "list.txt" batch_size: %d new_height: 256 new_width: 256 }
  transform_param { crop_size: 227 mirror: true mean_value: [104, 117, 123] } }"""
# The first passes use up what was loaded ahead.
FEED = """
import sys, time
caffe = __import__(sys.argv[1])
net = caffe.Net("net.prototxt", caffe.TRAIN)
for passes in 2, int(sys.argv[2]):
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in range(passes):
        net.forward()
print(time.perf_counter() - wall, time.process_time() - cpu)
"""


def photo(height, width):
    random = np.random.default_rng(0)
    coarse = random.integers(30, 220, (height // 25, width // 25, 3), np.uint8)
    smooth = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    return cv2.add(smooth, random.integers(0, 12, smooth.shape, np.uint8))


def image_data(height, width, passes, pythons):
    cv2.imwrite("photo.jpg", photo(height, width), [cv2.IMWRITE_JPEG_QUALITY, 90])
    rounds = {module: [] for module in pythons}
    for _ in range(2):
        for module, python in pythons.items():
            command = [python, "-c", FEED, module, str(passes)]
            done = subprocess.run(command, capture_output=True, check=True)
            rounds[module].append([float(seconds) for seconds in done.stdout.split()])
    for module, times in rounds.items():
        wall, cpu = np.min(times, axis=0) / (passes * BATCH)
        print(
            f"ImageData, {width} x {height}, {module}: "
            f"{1 / wall:.0f} pictures a second, {cpu * 1e3:.2f} ms of CPU each"
        )


def compare(title, ours, theirs, rounds):
    times = {ours: [], theirs: []}
    for _ in range(rounds):
        for work, spent in times.items():
            start = time.process_time()
            work()
            spent.append(time.process_time() - start)
    print(f"{title}: {min(times[ours]) * 1e3:.2f} against {min(times[theirs]) * 1e3:.2f} ms of CPU")


def blob_from_image(image, size):
    arguments = image, 1 / 255, size, (104, 177, 123), True
    compare(
        f"blobFromImage, {image.dtype} {image.shape} to {size}, against OpenCV",
        lambda: caffe.dnn.blobFromImage(*arguments),
        lambda: cv2.dnn.blobFromImage(*arguments),
        rounds=30,
    )


def main():
    pythons = {"pycaffe_lite": sys.executable}
    if len(sys.argv) > 1:
        pythons["caffe"] = sys.argv[1]
    with open("list.txt", "w") as names, open("net.prototxt", "w") as net:
        names.write("photo.jpg 0\n")
        net.write(NET % BATCH)
    image_data(375, 500, 40, pythons)
    image_data(3000, 4000, 2, pythons)

    def decode():
        return np.asarray(Image.open("photo.jpg")) * np.float32(1 / 255)

    floats = decode()
    title = "resize_image, 4000 x 3000 to 224 x 224, against decoding"
    compare(title, lambda: caffe.io.resize_image(floats, (224, 224)), decode, rounds=3)

    cv2.setNumThreads(1)
    frame = photo(720, 1280)
    for size in (300, 300), (640, 360), (1280, 720):
        blob_from_image(frame, size)
    blob_from_image(frame[:240, :320].copy(), (416, 416))
    blob_from_image(frame.astype(np.float32), (300, 300))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
        os.chdir("..")
