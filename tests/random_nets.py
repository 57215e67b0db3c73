"""Random graphs that take an image of any size."""

from tests.helpers import conv, inputs, layer

ELEMENTWISE = {
    "ReLU": "", "PReLU": "", "TanH": "", "ReLU6": "", "BatchNorm": "", "Dropout": "",
    "Bias": "", "Mish": "",
    "Scale": "scale_param { bias_term: true }", "Power": "power_param { scale: -1.5 shift: 0.5 }",
    "Clip": "clip_param { min: -0.5 max: 1 }", "BN": "bn_param { frozen: true }",
}  # fmt: skip
KEEP_THE_SHAPE = {
    "LRN": "lrn_param { local_size: 3 }", "Softmax": "",
    "Normalize": "norm_param { across_spatial: false eps: 0.1 }",
    "Pooling": "pooling_param { pool: AVE kernel_size: 3 pad: 1 }",
    "Reshape": "reshape_param { shape { dim: [0, 0, 0, -1] } }",
}  # fmt: skip


def random_net(random):
    text, channels = inputs(x=(2, 3, 10, 9)), {"x": 3}
    for step in range(random.integers(6, 18)):
        names, name = list(channels), f"n{step}"
        source = names[-1] if random.random() < 0.7 else random.choice(names)
        width, outputs, choice = (
            channels[source],
            int(random.choice([2, 8, 20, 32])),
            random.integers(10),
        )
        alike = [other for other in names if channels[other] == width]
        if choice < 2:
            kernel = int(random.choice([1, 3, 5]))
            text += conv(name, source, outputs, kernel, f"pad: {kernel // 2}")
        elif choice == 2:
            text, outputs = text + conv(name, source, width, 3, f"pad: 1 group: {width}"), width
        elif choice == 3:
            text += conv(f"{name}s", source, 8, 3, "pad: 1 stride: 2")
            text += conv(f"{name}u", f"{name}s", outputs, 4, "pad: 1 stride: 2", "Deconvolution")
            text += layer("Crop", name, f"{name}u {source}")
        elif choice == 4:
            parts = [source, *random.choice(names, 2)]
            text, outputs = (
                text + layer("Concat", name, " ".join(parts)),
                sum(map(channels.get, parts)),
            )
        elif choice == 5:
            operation = f"eltwise_param {{ operation: {random.choice(['SUM', 'SUM', 'MAX'])} }}"
            text, outputs = (
                text + layer("Eltwise", name, f"{source} {random.choice(alike)}", operation),
                width,
            )
        else:
            kinds = KEEP_THE_SHAPE if choice == 6 else ELEMENTWISE
            kind, in_place = random.choice(list(kinds)), source == names[-1] != "x" and choice > 7
            text, outputs = (
                text + layer(kind, name, source, kinds[kind], source if in_place else name),
                width,
            )
            name = source if in_place else name
        channels[name] = outputs
    return text


def resized(net, x):
    net.blobs["x"].reshape(x.shape)
    net.blobs["x"].data[...] = x
    return net
