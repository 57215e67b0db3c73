"""One contestant in its own process: `engines.py ENGINE FOLDER [ISA]`.

Prints its error as a share of what is allowed, then times a burst of runs for each line on stdin.
An engine is a function of the input: it returns the output, or takes a step and returns the
gradients. This file and those it imports also run on BVLC Caffe's Python 3.6.
"""

import importlib
import json
import os
import sys
import time
from typing import Any, Callable

import formats
import nets
import numpy as np

LEARNING_RATE = 1e-9  # small enough that thousands of timed steps stay finite
# With random weights, int8 is checked only for being the same net.
ALLOWED_ERRORS = {
    "lite-fast": 2e-2,
    "openvino-auto": 1e-1,
    "onnxruntime-int8": 1,
    "openvino-int8": 1,
}
Engine = Callable[[np.ndarray], Any]
Builder = Callable[[dict, np.ndarray], Engine]


def pycaffe(module: str, frozen: bool = False, graphs: bool = False, **options: str) -> Builder:
    def build(job: dict, target: np.ndarray) -> Engine:
        caffe = importlib.import_module(module)
        if job["gpu"]:
            caffe.set_mode_gpu()
            caffe.set_gpu_math(tf32=job["tf32"], deterministic=False)  # as PyTorch's default
            caffe.set_gpu_graphs(graphs)
        dtype = {} if target.dtype == np.float32 else {"dtype": target.dtype}
        if job["mode"] == "train":
            with open("solver.prototxt", "w") as out:
                out.write(
                    'net: "train.prototxt" base_lr: %g momentum: 0.9 weight_decay: 0.0005 '
                    'lr_policy: "fixed"' % LEARNING_RATE
                )
            solver = caffe.SGDSolver("solver.prototxt", **dtype)
            net = solver.net
            net.blobs["target"].data[...] = target
        else:
            net = caffe.Net("deploy.prototxt", caffe.TEST, **dtype)
        if job["mode"] == "models":
            net.copy_from("net.caffemodel")
        else:
            with np.load("weights.npz") as weights:
                for key in weights.files:
                    name, index = key.split(".")
                    net.params[name][int(index)].data[...] = weights[key]

        def step(data: np.ndarray) -> Any:
            net.blobs["data"].data[...] = data
            solver.step(1)
            net.blobs["loss"].data.item()  # waits for a GPU

            def gradient(name: str) -> np.ndarray:
                """After the first step a diff holds rate * (gradient + decay * weight)."""
                weight = net.params[name][0]
                return weight.diff / LEARNING_RATE - 5e-4 * weight.data

            return gradient

        if job["mode"] == "train":
            return step
        if frozen:
            net = net.freeze(**options)
        return lambda data: net.forward(data=data)[job["output"]]

    return build


def replayed(work: Callable[[Any], Any], first: Any) -> Callable[[Any], Any]:
    """`work` on a device tensor, as one of PyTorch's CUDA graphs."""
    import torch

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            work(first)
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        result = work(first)

    def run(x: Any) -> Any:
        first.copy_(x)
        graph.replay()
        return result

    return run


def pytorch(channels_last: bool, graphs: bool = False) -> Builder:
    def build(job: dict, target: np.ndarray) -> Engine:
        import torch

        model = formats.torch_module(nets.NETS[job["net"]](*job["args"]))
        device = "cuda" if job["gpu"] else "cpu"
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = job["tf32"]
        y, layout = torch.from_numpy(target).to(device), torch.contiguous_format
        if channels_last:
            layout = torch.channels_last if job["axes"] == 4 else torch.channels_last_3d
            model = model.to(memory_format=layout)
        model.to(device, y.dtype).train(job["mode"] == "train")
        sgd = torch.optim.SGD(model.parameters(), LEARNING_RATE, 0.9, weight_decay=5e-4, fused=True)

        def learn(x: Any) -> Any:
            sgd.zero_grad()
            loss = torch.nn.functional.mse_loss(model(x), y, reduction="sum") / (2 * len(y))
            loss.backward()
            sgd.step()
            return loss

        def moved(data: np.ndarray) -> Any:
            return torch.from_numpy(data).to(device).contiguous(memory_format=layout)

        work = learn if job["mode"] == "train" else torch.inference_mode()(model.__call__)
        if graphs:
            work = replayed(work, moved(np.load("inputs.npy")[0]))

        def step(data: np.ndarray) -> Any:
            work(moved(data)).item()
            return lambda name: getattr(model, name + "_0").grad.cpu().numpy()

        return step if job["mode"] == "train" else lambda data: work(moved(data)).cpu().numpy()

    return build


def in_int8() -> str:
    """Has ONNX Runtime calibrate and quantise the net, and returns the name of that file."""
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        left = iter([{"data": x} for x in np.load("inputs.npy")])

        def get_next(self) -> Any:
            return next(self.left, None)

    if not os.path.exists("int8.onnx"):
        quantization.quant_pre_process("net.onnx", "folded.onnx", skip_symbolic_shape=True)
        quantization.quantize_static(
            "folded.onnx",
            "int8.onnx",
            Samples(),
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    return "int8.onnx"


def onnxruntime(job: dict, target: np.ndarray, model: str = "net.onnx") -> Engine:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = job["threads"]
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda data: session.run(None, {"data": data})[0]


def openvino(
    job: dict, target: np.ndarray, in_float32: bool = True, model: str = "net.onnx"
) -> Engine:
    sys.modules["openvino_telemetry"] = None  # the package would otherwise report usage
    import openvino as ov

    config = {"INFERENCE_NUM_THREADS": job["threads"]}
    if in_float32:
        config["INFERENCE_PRECISION_HINT"] = "f32"
    request = ov.Core().compile_model(model, "CPU", config).create_infer_request()
    return lambda data: request.infer([data])[0]


def opencv(job: dict, target: np.ndarray) -> Engine:
    import cv2

    net = cv2.dnn.readNetFromONNX("net.onnx")

    def run(data: np.ndarray) -> Any:
        net.setInput(data)
        return net.forward()

    return run


def convert_for_ncnn(folder: str) -> None:
    import subprocess

    converter = os.path.join(os.path.dirname(sys.executable), "pnnx")
    subprocess.run(
        [converter, "net.onnx", "fp16=0"],
        cwd=folder,
        check=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def ncnn(job: dict, target: np.ndarray) -> Engine:
    import ncnn

    if not os.path.exists("net.ncnn.param"):
        convert_for_ncnn(".")
    net = ncnn.Net()
    net.opt.num_threads = job["threads"]
    for half in "fp16_storage", "fp16_packed", "fp16_arithmetic", "bf16_storage":
        setattr(net.opt, "use_" + half, False)
    if net.load_param("net.ncnn.param") or net.load_model("net.ncnn.bin"):
        raise RuntimeError("ncnn cannot load this net")

    def one(image: np.ndarray) -> np.ndarray:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(image).clone())
            return np.array(extractor.extract("out0")[1])

    return lambda data: np.stack([one(image) for image in data])


def mnn(job: dict, target: np.ndarray) -> Engine:
    import subprocess

    import MNN

    # The `mnnconvert` command would report usage, and the function behind it does not.
    arguments = ["mnnconvert", "-f", "ONNX", "--modelFile", "net.onnx", "--MNNModel", "net.mnn"]
    converter = [sys.executable, "-c", "import _tools; _tools.mnnconvert(%r)" % arguments]
    subprocess.run(converter, check=True, stdout=subprocess.DEVNULL)
    interpreter = MNN.Interpreter("net.mnn")
    session = interpreter.createSession({"numThread": job["threads"], "precision": "high"})
    own_input = interpreter.getSessionInput(session)
    own_output = interpreter.getSessionOutput(session)

    def planar(values: np.ndarray) -> Any:
        return MNN.Tensor(
            values.shape, MNN.Halide_Type_Float, values, MNN.Tensor_DimensionType_Caffe
        )

    received = planar(np.zeros(own_output.getShape(), np.float32))

    def run(data: np.ndarray) -> Any:
        own_input.copyFrom(planar(data))
        interpreter.runSession(session)
        own_output.copyToHostTensor(received)
        return received.getNumpyData()

    return run


ENGINES = {
    "lite": pycaffe("pycaffe_lite"),
    "lite-frozen": pycaffe("pycaffe_lite", frozen=True),
    "lite-fast": pycaffe("pycaffe_lite", frozen=True, precision="fast"),
    "lite-graphs": pycaffe("pycaffe_lite", graphs=True),
    "lite-frozen-graphs": pycaffe("pycaffe_lite", frozen=True, graphs=True),
    "caffe": pycaffe("caffe"),
    "torch": pytorch(False),
    "torch-nhwc": pytorch(True),
    "torch-graphs": pytorch(False, graphs=True),
    "torch-nhwc-graphs": pytorch(True, graphs=True),
    "opencv": opencv,
    "onnxruntime": onnxruntime,
    "openvino": openvino,
    "openvino-auto": lambda job, target: openvino(job, target, in_float32=False),
    "onnxruntime-int8": lambda job, target: onnxruntime(job, target, in_int8()),
    "openvino-int8": lambda job, target: openvino(job, target, in_float32=False, model=in_int8()),
    "ncnn": ncnn,
    "mnn": mnn,
}


def peak_megabytes() -> float:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def hold_to(isa_name: str) -> None:
    from pycaffe_lite.backend import mode
    from pycaffe_lite.backend.cpu._kernels import supported_isas
    from pycaffe_lite.backend.cpu.backend import CpuBackend

    isas = {isa.name: isa for isa in supported_isas()}
    mode.active.backend = CpuBackend(isas[isa_name])


def main(engine: str, folder: str, isa: str = "") -> None:
    if isa and engine.startswith("lite"):
        hold_to(isa)
    reply = os.fdopen(os.dup(1), "w", 1)
    os.dup2(2, 1)
    os.chdir(folder)
    with open("job.json") as source:
        job = json.load(source)
    inputs, expected = np.load("inputs.npy"), np.load("expected.npz")
    allowed = ALLOWED_ERRORS.get(engine, 2e-2 if job["tf32"] else 1e-3)
    run = ENGINES[engine](job, np.load("target.npy"))
    if job["mode"] == "train":  # loose: rounding flips ReLUs and pooling winners in deep nets
        gradient = run(inputs[0])
        errors = [
            np.linalg.norm(formats.sample(gradient(name)) - want) / np.linalg.norm(want) / 0.1
            for name, want in expected.items()
        ]
    else:
        errors = [
            np.abs(np.reshape(run(x), want.shape) - want).max() / np.abs(want).max() / allowed
            for x, want in zip(inputs, expected["outputs"])
        ]
    print(np.max(errors), file=reply)
    for _ in sys.stdin:
        times, start = [], time.perf_counter()
        while not times or time.perf_counter() - start < 0.25:
            before = time.perf_counter()
            run(inputs[len(times) % 2])
            times.append(time.perf_counter() - before)
        print(1000 * np.median(times), peak_megabytes(), file=reply)


if __name__ == "__main__":
    main(*sys.argv[1:])
