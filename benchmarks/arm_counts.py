"""Counts the instructions of a forward pass on one ARM core, under qemu, for us and for our peers.

    arm_counts.py PYTHON PROTOTXT... [--engines lite-frozen,onnxruntime,ncnn] [--cpu cortex-a72]

PYTHON is the emulated interpreter that .ci/test-arm leaves in build/arm/python/bin/emulated, with
the peers' aarch64 wheels beside ours. The nets are prepared as for `race.py models`. The first pass
is checked against float64, and the second is counted. A count is not a time: it knows nothing of
caches, nor of what a core does at once.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import engines
import numpy as np


def count_here(engine: str) -> None:
    """Under the emulator, in a net's folder. There the clock counts instructions."""
    run = engines.ENGINES[engine](json.loads(Path("job.json").read_text()), np.load("target.npy"))
    x, expected = np.load("inputs.npy")[0], np.load("expected.npz")["outputs"][0]
    error = np.abs(np.reshape(run(x), expected.shape) - expected).max() / np.abs(expected).max()
    if not error <= engines.ALLOWED_ERRORS.get(engine, 1e-3):
        sys.exit(f"{engine} is wrong by {error:.2g} of the largest output")
    start = time.monotonic_ns()
    run(x)
    print(time.monotonic_ns() - start)


def count(python: Path, engine: str, folder: Path, variables: dict[str, str]) -> int:
    program = f"import arm_counts; arm_counts.count_here({engine!r})"
    done = subprocess.run(
        [python, "-c", program], cwd=folder, env=variables, stdout=subprocess.PIPE, check=True
    )
    return int(done.stdout.split()[-1])


def main() -> None:
    import real_models

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("python", type=Path)
    parser.add_argument("work", nargs="+")
    parser.add_argument("--engines", default="lite-frozen,onnxruntime,ncnn")
    parser.add_argument("--cpu", default="cortex-a72", help="see qemu-aarch64 -cpu help")
    options = parser.parse_args()
    names = options.engines.split(",")
    here = Path(__file__).resolve().parent
    print("| Millions of instructions |", " | ".join(names), "|")
    print("| --- |" + " ---: |" * len(names))
    with tempfile.TemporaryDirectory() as scratch:
        clock = Path(scratch, "clock.so")
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", here / "arm_clock.c", "-o", clock], check=True
        )
        variables = os.environ | {
            "QEMU_PLUGIN": str(clock),
            "QEMU_CPU": options.cpu,
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": str(here),
        }
        for work in options.work:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            real_models.prepare(work, folder)
            job = folder / "job.json"
            job.write_text(json.dumps(json.loads(job.read_text()) | {"threads": 1}))
            if "ncnn" in names:
                engines.convert_for_ncnn(str(folder))
            counts = [count(options.python.absolute(), name, folder, variables) for name in names]
            cells = " | ".join(f"{each / 1e6:.0f}" for each in counts)
            print(f"| {real_models.title(work)} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
