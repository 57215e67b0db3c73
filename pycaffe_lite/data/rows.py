"""Fills the rows of a batch, on several threads when samples are slow to decode."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from pycaffe_lite.backend.cpu.machine import get_num_threads
from pycaffe_lite.errors import located, require
from pycaffe_lite.ir.memory import Array

MAX_THREADS = 8  # each holds a whole decoded picture
SECONDS_WORTH_THREADS = 4e-4  # for one sample; a quicker one is mostly Python, under the GIL
Sample = TypeVar("Sample")
Made = TypeVar("Made")


def fill(samples: Iterable[Sample], count: int, fill_row: Callable[[int, Sample], None]) -> None:
    """The first row is filled before the others. Of several errors, the earliest row's wins."""
    numbered = enumerate(samples)
    first = next(numbered)
    start = time.thread_time()
    fill_row(*first)
    is_slow = time.thread_time() - start > SECONDS_WORTH_THREADS
    threads = min(get_num_threads(), MAX_THREADS, count - 1) if is_slow else 1
    if threads <= 1:
        for row, sample in numbered:
            fill_row(row, sample)
        return

    taking = threading.Lock()
    errors: dict[float, BaseException] = {}

    def work() -> None:
        while not errors:
            place = float("inf")  # if `samples` itself fails, it is after every row that it gave
            try:
                with taking:
                    taken = next(numbered, None)
                if taken is None:
                    return
                place = taken[0]
                fill_row(*taken)
            except BaseException as error:
                errors[place] = error

    helpers = [
        threading.Thread(target=work, name="pycaffe_lite decode", daemon=True)
        for _ in range(threads - 1)
    ]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    try:
        if errors:
            raise errors[min(errors)]
    finally:
        errors.clear()  # else an error would hold itself, through its frames


def made_of(samples: Iterable[Sample], count: int, make: Callable[[Sample], Made]) -> list[Made]:
    """As `fill`, for results of any kind."""
    made: dict[int, Made] = {}

    def fill_row(row: int, sample: Sample) -> None:
        made[row] = make(sample)

    fill(samples, count, fill_row)
    return [made[row] for row in range(count)]


def stacked(arrays: Sequence[Array], origins: Sequence[str]) -> Array:
    for array, origin in zip(arrays, origins, strict=True):
        with located(origin):
            complaint = f"it is {array.shape}, and its batch has {arrays[0].shape}"
            require(array.shape == arrays[0].shape, f"{complaint}: resize or crop them")
    return np.stack(arrays)
