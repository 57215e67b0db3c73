"""Writes pycaffe_io.npz. Run it in this folder, under a real Caffe."""

import os
import tempfile

import caffe
import numpy as np
from PIL import Image

NET = """layer { name: "w" type: "WindowData" top: "data" top: "label"
  transform_param { crop_size: 12 mean_value: [9, 8, 7] }
  window_data_param { source: "windows.txt" batch_size: 2 fg_fraction: 0.5 SETTINGS } }"""
WINDOWS = "# 0\np.png\n3\n17\n23\n2\n4 0.9 1 2 10 15\n3 0.1 14 3 22 9\n"
SETTINGS = "", "context_pad: 2", 'context_pad: 1 crop_mode: "square"'

target, random = os.path.abspath("pycaffe_io.npz"), np.random.RandomState(0)
os.chdir(tempfile.mkdtemp())
found = {
    "pixels": random.randint(0, 256, (17, 23, 3)).astype(np.uint8),
    "net": NET,
    "windows": WINDOWS,
    "settings": SETTINGS,
}
Image.fromarray(found["pixels"]).save("p.png")
image, found["grey"] = caffe.io.load_image("p.png"), caffe.io.load_image("p.png", False)
found["five"] = random.rand(6, 7, 5)
found["five resized"] = caffe.io.resize_image(found["five"], (9, 4))
for size in (30, 31), (8, 9), (20, 11):
    for order in 0, 1, 3:
        found["resized {} {} {}".format(*size, order)] = caffe.io.resize_image(image, size, order)
found["oversampled"] = caffe.io.oversample([image], (8, 10))
transformer = caffe.io.Transformer({"x": (1, 3, 10, 12)})
transformer.set_transpose("x", (2, 0, 1))
transformer.set_channel_swap("x", (2, 1, 0))
transformer.set_raw_scale("x", 255)
transformer.set_mean("x", np.array([100, 110, 120]))
transformer.set_input_scale("x", 0.5)
found["preprocessed"] = transformer.preprocess("x", image)
found["deprocessed"] = transformer.deprocess("x", found["preprocessed"])
for number, settings in enumerate(SETTINGS):
    for name, text in ("windows.txt", WINDOWS), ("n.prototxt", NET.replace("SETTINGS", settings)):
        with open(name, "w") as file:
            file.write(text)
    net = caffe.Net("n.prototxt", caffe.TEST)
    found["windows " + str(number)] = net.forward()["data"].copy()
np.savez_compressed(target, **found)
