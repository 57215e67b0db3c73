"""Races pycaffe_lite against its peers: same nets, weights and inputs, turn by turn.

    race.py infer|train [NET[:BATCH[:SIZE]] ...] [--gpu] [--engines lite,torch] [--json FILE]
    race.py models FOLDER|PROTOTXT[:BATCH[:HEIGHT:WIDTH]] ...

Prints milliseconds a forward pass (infer) or a solver step (train), the best of each engine's
per-round medians, with peak megabytes of host memory in brackets; then our speed over each row's
fastest peer. An engine whose outputs or gradients differ from PyTorch's on the CPU gets no time;
if it is ours, the exit status is 1.

`models` takes deploy files, or every prototxt under a folder. See real_models.py: there the
expected outputs are those of our float64 net, so that the peers check us as we check them.

lenet and alexnet take only their own size, vgg16 multiples of 32, unet of 8 and vnet of 2.
The peers come with the `bench` extra; --gpu needs only PyTorch. CAFFE_PYTHON names the
interpreter of a BVLC Caffe.
"""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import formats
import nets
import numpy as np
import real_models

WORK = {
    "infer": "lenet:1 alexnet:1 vgg16:1 googlenet:1 resnet50:1 squeezenet:1 mobilenet:1 unet:1 "
    "dcgan:16 vnet:1",
    "train": "lenet:64 alexnet:16 resnet50:4 mobilenet:8 unet:2:128 dcgan:16 vnet:1",
}
FIELD = {
    "infer": "lite,lite-frozen,lite-fast,caffe,torch,torch-nhwc,opencv,onnxruntime,openvino,"
    "openvino-auto,ncnn,mnn",
    "models": "lite-frozen,lite-fast,onnxruntime,openvino,openvino-auto,ncnn,mnn",
    "train": "lite,caffe,torch,torch-nhwc",
}
GPU_WORK = {
    "infer": "lenet:1 resnet50:1 mobilenet:1 googlenet:1 unet:1 vnet:1 lenet:64 alexnet:64 "
    "vgg16:64 resnet50:64 mobilenet:64 squeezenet:64 dcgan:64",
    "train": "lenet:1 resnet50:1 lenet:64 alexnet:64 resnet50:64 mobilenet:64 unet:8:128 "
    "dcgan:64 vnet:2",
}
GPU_FIELD = {
    "infer": "lite,lite-graphs,lite-frozen,lite-frozen-graphs,torch,torch-graphs,torch-nhwc-graphs",
    "train": "lite,lite-graphs,torch,torch-graphs,torch-nhwc-graphs",
}
WORKER = Path(__file__).with_name("engines.py")
PYTHON = {"caffe": os.environ.get("CAFFE_PYTHON")}


def prepare(options: argparse.Namespace, work: str, folder: Path) -> None:
    import torch

    mode, dtype = options.mode, options.dtype
    name, *args = work.split(":")
    args = [int(a) for a in args] or [1]
    graph, rng = nets.NETS[name](*args), np.random.default_rng()
    inputs = rng.standard_normal((2, *graph.shape), dtype)
    model = formats.torch_module(graph).to(getattr(torch, dtype)).train(mode == "train")
    outputs = [model(torch.from_numpy(x)) for x in inputs]
    shape = tuple(outputs[0].shape)
    target = rng.standard_normal(shape, dtype)
    if mode == "train":
        ((outputs[0] - torch.from_numpy(target)).square().sum() / (2 * shape[0])).backward()
        expected = {
            key[:-2]: formats.sample(p.grad.numpy())
            for key, p in model.named_parameters()
            if p.dim() > 1
        }
    else:
        expected = {"outputs": torch.stack(outputs).detach().numpy()}
    if mode == "infer" and not options.gpu:
        (folder / "net.onnx").write_bytes(formats.onnx_model(graph, shape).SerializeToString())
    np.save(folder / "inputs", inputs)
    np.save(folder / "target", target)
    np.savez(folder / "expected", **expected)
    np.savez(folder / "weights", **graph.weights)
    (folder / "deploy.prototxt").write_text(formats.prototxt(graph))
    (folder / "train.prototxt").write_text(formats.prototxt(graph, shape))
    job = {
        "mode": mode,
        "net": name,
        "args": args,
        "output": graph.output,
        "axes": len(graph.shape),
        "threads": len(os.sched_getaffinity(0)),
        "gpu": options.gpu,
        "tf32": options.tf32,
    }
    (folder / "job.json").write_text(json.dumps(job))


def race(engines: list[str], folder: Path, rounds: int, isa: str | None) -> dict[str, dict]:
    """Each engine's {ms, mb}, or {fault}. Waiting ones are stopped, so that none can spin."""
    results, workers = {}, {}
    try:
        for engine in engines:
            python, log = PYTHON.get(engine.split("-")[0], sys.executable), folder / f"{engine}.log"
            if not python:
                results[engine] = {"fault": "CAFFE_PYTHON is not set"}
                continue
            with log.open("w") as errors:
                worker = subprocess.Popen(
                    [python, "-B", WORKER, engine, folder, isa or ""],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    text=True,
                )
            error = worker.stdout.readline()
            if error and float(error) <= 1:
                workers[engine], results[engine] = worker, {"ms": float("inf")}
                worker.send_signal(signal.SIGSTOP)
            else:
                worker.kill()
                last = (log.read_text().strip().splitlines() or ["no output"])[-1]
                results[engine] = {
                    "fault": f"wrong: {float(error):.2g} times the tolerance" if error else last
                }
        for _ in range(rounds):
            for engine, worker in list(workers.items()):
                worker.send_signal(signal.SIGCONT)
                with contextlib.suppress(BrokenPipeError):  # it then gives no reply either
                    print(file=worker.stdin, flush=True)
                if not (reply := worker.stdout.readline()):
                    results[engine] = {"fault": f"died with status {workers.pop(engine).wait()}"}
                    continue
                ms, mb = map(float, reply.split())
                worker.send_signal(signal.SIGSTOP)
                results[engine] = {"ms": min(ms, results[engine]["ms"]), "mb": mb}
    finally:
        for worker in workers.values():
            worker.kill()
            worker.wait()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("mode", choices=FIELD)
    parser.add_argument("work", nargs="*")
    parser.add_argument("--engines")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--gpu", action="store_true", help="on the GPU, against PyTorch with cuDNN")
    parser.add_argument("--tf32", action="store_true", help="allow TF32 on both sides")
    parser.add_argument("--isa", help="hold our engines, and no others, to an instruction set")
    parser.add_argument("--json", type=Path)
    options = parser.parse_intermixed_args()
    all_work, field = (GPU_WORK, GPU_FIELD) if options.gpu else (WORK, FIELD)
    engines, table = (options.engines or field[options.mode]).split(","), {}
    print(f"{'ms (MB)':24}" + "".join(f"{e:>19}" for e in engines))
    is_real = options.mode == "models"
    rows = real_models.listed(options.work) if is_real else options.work
    for work in rows or all_work.get(options.mode, "").split():
        with tempfile.TemporaryDirectory() as folder:
            if is_real:
                real_models.prepare(work, Path(folder))
                work = real_models.title(work)
            else:
                prepare(options, work, Path(folder))
            row = table[work] = race(engines, Path(folder), options.rounds, options.isa)
        cells = ("{ms:.4g} ({mb:.0f})".format(**row[e]) if "ms" in row[e] else "-" for e in engines)
        print(f"{work:24}" + "".join(f"{cell:>19}" for cell in cells), flush=True)
        for engine, result in row.items():
            if "fault" in result:
                print(f"  {engine}: {result['fault'][:150]}", file=sys.stderr)
    if options.json:
        options.json.write_text(json.dumps(table, indent=1))
    ours = [e for e in engines if e.startswith("lite")]
    if any("fault" in row[e] for row in table.values() for e in ours):
        sys.exit("pycaffe_lite failed")
    if ours == engines:  # the last of our own is the peer
        ours = ours[:-1]
    if "openvino" in engines:  # the defaults are then only shown, since they may round
        table = {work: row | {"openvino-auto": {}} for work, row in table.items()}
    best = {
        work: min(times)
        for work, row in table.items()
        if (times := [r["ms"] for e, r in row.items() if e not in ours and "ms" in r])
    }
    for engine in ours if best else ():
        ratios = {work: ms / table[work][engine]["ms"] for work, ms in best.items()}
        print(
            f"{engine}: {statistics.geometric_mean(ratios.values()):.2f}x;",
            ", ".join(f"{work} {ratio:.2f}" for work, ratio in ratios.items()),
        )


if __name__ == "__main__":
    main()
