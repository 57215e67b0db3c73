"""Where a MobileNet-SSD training step's time goes: the loss, and the augmentation.

    python benchmarks/ssd_step.py [BATCH]

The pictures are JPEGs of Pascal VOC's usual size, and the augmentation is SSD's own recipe.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import lmdb
import numpy as np
from pictures import photo

import pycaffe_lite as caffe
from pycaffe_lite import layers as L
from pycaffe_lite.data.images.pictures import encode
from pycaffe_lite.model_libs import ConvBNLayer, CreateAnnotatedDataLayer, CreateMultiBoxHead
from pycaffe_lite.proto import caffe_pb2

CLASSES = 21
SEPARABLE = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5]
SEPARABLE += [(1024, 2), (1024, 1)]
EXTRA_WIDTHS = 512, 256, 256, 128
CROP = {"min_scale": 0.3, "min_aspect_ratio": 0.5, "max_aspect_ratio": 2}
CONSTRAINTS = [{"min_jaccard_overlap": least} for least in (0.1, 0.3, 0.5, 0.7, 0.9)]
SAMPLERS = [{"max_sample": 1, "max_trials": 1}] + [
    {"max_sample": 1, "max_trials": 50, "sampler": CROP, "sample_constraint": constraint}
    for constraint in [*CONSTRAINTS, {"max_jaccard_overlap": 1}]
]
TRANSFORM = {
    "mirror": True,
    "scale": 1 / 127.5,
    "mean_value": [127.5] * 3,
    "resize_param": {"height": 300, "width": 300, "interp_mode": [1, 2, 3, 4, 5]},
    "emit_constraint": {"emit_type": "CENTER"},
    "expand_param": {"prob": 0.5, "max_expand_ratio": 4},
    "distort_param": {"brightness_delta": 32, "hue_delta": 18}
    | {f"{name}_prob": 0.5 for name in ("brightness", "contrast", "hue", "saturation")}
    | {"contrast_lower": 0.5, "contrast_upper": 1.5}
    | {"saturation_lower": 0.5, "saturation_upper": 1.5},
}


def write_database():
    random = np.random.default_rng(0)
    datum = caffe_pb2.Datum(data=encode(photo(375, 500), "JPEG"), encoded=True)
    with lmdb.open("db", map_size=2**28) as env, env.begin(write=True) as transaction:
        for number in range(100):
            record = caffe_pb2.AnnotatedDatum(datum=datum, type="BBOX")
            for label in random.integers(1, CLASSES, 3):
                box = record.annotation_group.add(group_label=label).annotation.add().bbox
                box.xmin, box.ymin = random.uniform(0, 0.4, 2)
                box.xmax, box.ymax = random.uniform(0.5, 1, 2)
            transaction.put(b"%04d" % number, record.SerializeToString())


def training_net(batch):
    net = caffe.NetSpec()
    net.data, net.label = CreateAnnotatedDataLayer(
        "db", batch, transform_param=TRANSFORM, batch_sampler=SAMPLERS
    )
    names = ["data"]

    def add(name, width, kernel, stride, groups=1):
        ConvBNLayer(net, names[-1], name, True, True, width, kernel, kernel // 2, stride)
        net[name].fn.params["group"] = groups
        names.append(name)

    add("conv0", channels := 32, 3, 2)
    for number, (width, stride) in enumerate(SEPARABLE, 1):
        add(f"conv{number}/dw", channels, 3, stride, channels)
        add(f"conv{number}", channels := width, 1, 1)
    for number, width in enumerate(EXTRA_WIDTHS, 14):
        add(f"conv{number}_1", width // 2, 1, 1)
        add(f"conv{number}", width, 3, 2)
    heads = CreateMultiBoxHead(
        net,
        num_classes=CLASSES,
        from_layers=[f"conv{number}" for number in (11, 13, 14, 15, 16, 17)],
        min_sizes=[60, 105, 150, 195, 240, 285],
        max_sizes=[[], 150, 195, 240, 285, 300],
        aspect_ratios=[[2], *[[2, 3]] * 5],
        prior_variance=[0.1, 0.1, 0.2, 0.2],
        use_batchnorm=False,
    )
    net.loss = L.MultiBoxLoss(*heads, net.label, num_classes=CLASSES, code_type="CENTER_SIZE")
    return net.to_proto()


def timed(work, rounds):
    """The mean seconds on the clock, and of all threads' CPU. The first calls use up what was
    loaded ahead."""
    for count in 4, rounds:
        wall, cpu = time.perf_counter(), time.process_time()
        for _ in range(count):
            work()
    return (time.perf_counter() - wall) / rounds, (time.process_time() - cpu) / rounds


def main(batch=24):
    write_database()
    message = training_net(int(batch))
    Path("net.prototxt").write_text(str(message))
    Path("solver.prototxt").write_text(
        'net: "net.prototxt" type: "RMSProp" base_lr: 0.0005 lr_policy: "fixed"'
    )
    solver = caffe.get_solver("solver.prototxt")
    step, _ = timed(lambda: solver.step(1), 8)
    net = solver.net
    ends = {"start": "loss", "end": "loss"}
    loss, _ = timed(lambda: (net.forward(**ends), net.backward(**ends)), 20)
    del message.layer[1:]
    data, data_cpu = timed(caffe.Net(message, caffe.TRAIN).forward, 20)
    print(f"A step of {batch} pictures: {step * 1e3:.0f} ms")
    print(f"MultiBoxLoss, both ways: {loss * 1e3:.1f} ms, {loss / step:.1%}")
    print(f"Decoding and augmentation alone: {data * 1e3:.0f} ms, {data / step:.1%}", end="; ")
    print(f"{data_cpu * 1e3:.0f} ms of CPU")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(*sys.argv[1:])
