"""Launches a kernel that folds many terms into each result: see cuda_src/teams.cuh."""

from __future__ import annotations

from collections.abc import Sequence

from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.backend.cuda.kernels import (
    INT_BYTES,
    MAX_THREADS,
    WARP,
    Argument,
    Kernel,
    Launch,
    power_of_two_above,
    threads_for,
)

THREADS_PER_MULTIPROCESSOR = 2048  # that it can hold at once
MIN_TERMS = 8  # for a thread, to pay for the fold across its team
MAX_PARTS_PER_LANE = 16
POOLED_BYTES = 16  # of Pooled in teams.cuh, at most


def launch(
    gpu: Gpu,
    kernel: Kernel,
    arguments: Sequence[Argument],
    *,
    results: int,
    terms: int,
    value_bytes: int,
    terms_are_adjacent: bool = True,
    min_terms: int = MIN_TERMS,
    holding: object = None,
) -> Launch:
    """Neighbouring threads take neighbouring terms if those are adjacent in memory, and else
    neighbouring results. Beyond that, a team is only as large as it takes to fill the card."""
    to_fill = -(-THREADS_PER_MULTIPROCESSOR * gpu.multiprocessors // results)
    if terms_are_adjacent:
        wanted = max(to_fill, WARP)
        max_lanes = MAX_THREADS
    else:
        wanted = to_fill
        max_lanes = MAX_THREADS // min(power_of_two_above(results), WARP)
    wanted = min(wanted, terms // min_terms)
    lanes = min(power_of_two_above(wanted), max_lanes)
    parts = min(wanted // lanes, MAX_PARTS_PER_LANE * lanes)
    scratch = None
    if parts > 1:
        scratch = gpu.allocate(results * (INT_BYTES + parts * value_bytes))
        scratch.clear()
    threads = threads_for(lanes * power_of_two_above(results))
    step = 1 if terms_are_adjacent else threads // lanes
    teams = results, terms, lanes.bit_length() - 1, step.bit_length() - 1
    return Launch(
        gpu,
        kernel,
        [teams, scratch.address if scratch else 0, *arguments],
        blocks=-(-results * lanes // threads),
        threads=threads,
        rows=parts if scratch else 1,
        holding=(scratch, holding),
    )
