"""Models the inner loops of an aarch64 wheel, ours or a peer's: `arm_loops.py FILE.whl [--most N]`.

For each loop of multiply-adds it prints those, all its instructions, those that only move or spill
vectors, and the share of each core's peak that llvm-mca predicts. That is a model with every load
in L1, and not a timing. It needs Debian's llvm-19.
"""

import argparse
import re
import subprocess
import tempfile
import zipfile
from collections.abc import Iterator

# Multiply-adds of vectors in a cycle. The N1 is the A76's twin.
PEAKS = {"cortex-a55": 1, "cortex-a72": 1, "neoverse-n1": 2, "neoverse-v2": 4}
MIN_PRODUCTS = 24
PRODUCT = re.compile(r"fmla\s+v\d+\.4s")
WASTE = re.compile(r"mov\s+v\d+\.16b|(ld|st)u?[rp]\s+q.*\[(sp|x29)")
BRANCH = re.compile(r"(b|b\.\w+|cbn?z|tbn?z|bl|blr|br|ret)\b")


def output_of(*command: str, given: str | None = None) -> str:
    return subprocess.run(command, input=given, capture_output=True, text=True, check=True).stdout


def inner_loops(library: str) -> Iterator[list[str]]:
    """Each run of instructions whose only branch goes back to its own start."""
    text = output_of("llvm-objdump-19", "-d", "--no-show-raw-insn", library)
    run = {}
    for address, instruction in re.findall(r"^ *([0-9a-f]+):\s+(.*)$", text, re.MULTILINE):
        if not BRANCH.match(instruction):
            run[int(address, 16)] = instruction
            continue
        target = re.search(r"0x([0-9a-f]+) <", instruction)
        if target and (start := int(target[1], 16)) in run:
            yield [each for at, each in run.items() if at >= start and not each.startswith("adr")]
        run = {}


def count(pattern: re.Pattern[str], loop: list[str]) -> int:
    return sum(bool(pattern.match(each)) for each in loop)


def share_of_peak(loop: list[str], core: str) -> float:
    """At most 1: the A55's model starts two products by lane in a cycle, and the core cannot."""
    options = "-mtriple=aarch64", f"-mcpu={core}", "-iterations=100"
    report = output_of("llvm-mca-19", *options, given="\n".join(loop))
    (cycles,) = re.findall(r"Total Cycles:\s+(\d+)", report)
    return min(100 * count(PRODUCT, loop) / int(cycles) / PEAKS[core], 1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("wheel")
    parser.add_argument("--most", type=int, default=12)
    options = parser.parse_args()
    with zipfile.ZipFile(options.wheel) as wheel, tempfile.TemporaryDirectory() as folder:
        libraries = [wheel.extract(name, folder) for name in wheel.namelist() if ".so" in name]
        loops = [loop for each in libraries for loop in inner_loops(each)]
    loops = [loop for loop in loops if count(PRODUCT, loop) >= MIN_PRODUCTS]
    loops.sort(key=lambda loop: -count(PRODUCT, loop))
    print("products  instructions  wasted", *(f"{core:>12}" for core in PEAKS))
    for loop in loops[: options.most]:
        shares = (f"{share_of_peak(loop, core):12.0%}" for core in PEAKS)
        print(f"{count(PRODUCT, loop):8} {len(loop):13} {count(WASTE, loop):7}", *shares)
    wasteful = sum(count(WASTE, loop) > count(PRODUCT, loop) / 16 for loop in loops)
    print(f"{wasteful} of {len(loops)} loops move or spill more than one vector for 16 products")


if __name__ == "__main__":
    main()
