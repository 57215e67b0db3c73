"""Turns the race's results into the tables and the chart of docs/performance.md.

report.py CHART.svg INFER.json TRAIN.json [MODELS.json]
"""

import json
import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt

Results = dict[str, dict[str, dict]]

TORCH = "torch", "torch-nhwc"
PEERS = "caffe", *TORCH, "opencv", "onnxruntime", "openvino", "ncnn", "mnn"
ROUNDING = "lite-fast", "openvino-auto"
# title: (which race, our engine, the peers whose best it is held against)
CONTESTS = {
    "Frozen, against each net's fastest peer": ("infer", "lite-frozen", PEERS),
    "Net.forward, against PyTorch": ("infer", "lite", TORCH),
    "A solver step, against PyTorch": ("train", "lite", TORCH),
    "Real models, frozen, against each one's fastest peer": ("models", "lite-frozen", PEERS),
    "Frozen, against OpenVINO in float32": ("infer", "lite-frozen", ("openvino",)),
    "Frozen, against OpenVINO's defaults": ("infer", "lite-frozen", ("openvino-auto",)),
    "Fast, against frozen": ("infer", "lite-fast", ("lite-frozen",)),
    "Fast, against OpenVINO's defaults": ("infer", "lite-fast", ("openvino-auto",)),
    "Real models, fast, against frozen": ("models", "lite-fast", ("lite-frozen",)),
    "Real models, fast, against OpenVINO's defaults": ("models", "lite-fast", ("openvino-auto",)),
    "Net.forward, against Caffe": ("infer", "lite", ("caffe",)),
    "A solver step, against Caffe": ("train", "lite", ("caffe",)),
}


def speeds(results: Results, ours: str, peers: tuple[str, ...]) -> dict[str, float]:
    return {
        work: min(times) / row[ours]["ms"]
        for work, row in results.items()
        if (times := [row[peer]["ms"] for peer in peers if "ms" in row.get(peer, ())])
    }


def cell(result: dict, best: float) -> str:
    if "ms" not in result:
        return "-"
    time = f"{result['ms']:.0f}" if result["ms"] >= 100 else f"{result['ms']:#.3g}"
    return (f"**{time}**" if result["ms"] == best else time) + f" ({result['mb']:.0f})"


def print_table(results: Results) -> None:
    """The best time in float32 is bold, and the engines that round come last."""
    engines = sorted(next(iter(results.values())), key=ROUNDING.__contains__)
    print("\n| ms (MB) |", " | ".join(engines), "|\n|", "--- |" + " ---: |" * len(engines))
    for work, row in results.items():
        best = min(row[each]["ms"] for each in row if "ms" in row[each] and each not in ROUNDING)
        print(f"| {work} |", " | ".join(cell(row[engine], best) for engine in engines), "|")


def draw(contests: dict[str, dict[str, float]], path: str) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, panels = plt.subplots(1, len(contests), figsize=(11, 3.2), layout="constrained")
    for panel, (title, ratios) in zip(panels, contests.items(), strict=True):
        panel.bar_label(panel.barh(list(ratios), list(ratios.values())), fmt="%.2f", padding=2)
        panel.axvline(1, color="black", linewidth=1)
        panel.set(title=title, xlabel="times as fast", xmargin=0.15)
        panel.invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main(chart: str, *results: str) -> None:
    races = {
        mode: json.loads(Path(path).read_text())
        for mode, path in zip(("infer", "train", "models"), results, strict=False)
    }
    contests = {
        title: ratios
        for title, (mode, ours, peers) in CONTESTS.items()
        if (ratios := speeds(races.get(mode, {}), ours, peers))
    }
    print("| What | Geometric mean | Worst net |\n| --- | ---: | --- |")
    for title, ratios in contests.items():
        worst, mean = min(ratios, key=ratios.get), statistics.geometric_mean(ratios.values())
        print(f"| {title} | {mean:.2f}x | {ratios[worst]:.2f}x, {worst} |")
    for race in races.values():
        print_table(race)
    draw(dict(list(contests.items())[:3]), chart)


if __name__ == "__main__":
    main(*sys.argv[1:])
