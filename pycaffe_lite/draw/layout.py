"""Places boxes in ranks by their longest path, each as near as it can be to its inputs."""

from __future__ import annotations

import itertools
from statistics import fmean
from typing import NamedTuple

from pycaffe_lite.draw.diagram import Box, Diagram

FONT_SIZE, CHARACTER_WIDTH, LINE_HEIGHT = 12, 7.5, 15
PADDING, GAP, RANK_GAP = 7, 14, 34

Point = tuple[float, float]


class Placed(NamedTuple):
    size: Point
    boxes: list[tuple[Box, Point, Point]]  # with its top left and bottom right corners
    paths: list[list[Point]]


class _Item:
    """A box, or the place where an arrow crosses a rank. `along` is the direction of flow."""

    def __init__(self, rank: int, along: float = 0, across: float = 0) -> None:
        self.rank, self.along, self.across = rank, along, across
        self.inputs: list[_Item] = []
        self.centre = 0.0


def _spread(rank: list[_Item]) -> None:
    wishes = {item: fmean(i.centre for i in item.inputs) if item.inputs else 0 for item in rank}
    edge = -float("inf")
    for item in sorted(rank, key=wishes.__getitem__):
        item.centre = max(wishes[item], edge + item.across / 2)
        edge = item.centre + item.across / 2 + GAP
    drift = fmean(item.centre - wishes[item] for item in rank)
    for item in rank:
        item.centre -= drift


def place(diagram: Diagram, rankdir: str) -> Placed:
    turn = 1 if rankdir in ("LR", "RL") else -1
    items = []
    for box in diagram.boxes:
        size = max(map(len, box.lines)) * CHARACTER_WIDTH, len(box.lines) * LINE_HEIGHT
        items.append(_Item(0, *(side + 2 * PADDING for side in size[::turn])))
    for source, target, _ in diagram.arrows:
        items[target].rank = max(items[target].rank, items[source].rank + 1)

    crossings: dict[tuple[int, int], _Item] = {}  # arrows from one box share their way
    chains = []
    for source, target, _ in diagram.arrows:
        between = range(items[source].rank + 1, items[target].rank)
        way = [crossings.setdefault((source, rank), _Item(rank)) for rank in between]
        chains.append([items[source], *way, items[target]])
        for earlier, later in itertools.pairwise(chains[-1]):
            later.inputs.append(earlier)
    everything = sorted([*items, *crossings.values()], key=lambda item: item.rank)
    ranks = [list(rank) for _, rank in itertools.groupby(everything, lambda item: item.rank)]
    for rank in ranks:
        _spread(rank)

    depths = [max(item.along for item in rank) for rank in ranks]
    starts = list(itertools.accumulate((depth + RANK_GAP for depth in depths), initial=RANK_GAP))
    low = min((item.centre - item.across / 2 for item in everything), default=0) - GAP
    high = max((item.centre + item.across / 2 for item in everything), default=0) + GAP

    def point(item: _Item, along: float, across: float = 0) -> Point:
        along += starts[item.rank] + depths[item.rank] / 2
        along, across = (
            starts[-1] - along if rankdir in ("RL", "BT") else along,
            item.centre + across - low,
        )
        return (along, across) if turn == 1 else (across, along)

    boxes = []
    for box, item in zip(diagram.boxes, items, strict=True):
        xs, ys = zip(
            *(point(item, s * item.along / 2, s * item.across / 2) for s in (-1, 1)), strict=True
        )
        boxes.append((box, (min(xs), min(ys)), (max(xs), max(ys))))
    paths = []
    for chain in chains:
        through = [point(item, side * depths[item.rank] / 2) for item in chain for side in (-1, 1)]
        ends = point(chain[0], chain[0].along / 2), point(chain[-1], -chain[-1].along / 2)
        paths.append([p for p, _ in itertools.groupby([ends[0], *through[1:-1], ends[1]])])
    return Placed((starts[-1], high - low) if turn == 1 else (high - low, starts[-1]), boxes, paths)
