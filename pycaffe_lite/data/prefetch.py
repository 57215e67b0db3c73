"""Loads batches ahead, on one background thread."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

Request = TypeVar("Request", bound=Hashable)
Batch = TypeVar("Batch")


class Prefetcher(Generic[Request, Batch]):
    """`load` always runs on the one thread, so it needs no locks. It must not hold this object."""

    def __init__(self, load: Callable[[Request], Batch]) -> None:
        self._load, self._process = load, 0
        self._pending: dict[Request, Future[Batch]] = {}

    def get(self, request: Request, upcoming: Iterable[Request]) -> Batch:
        """The batch, or the error that loading it met. Only `upcoming` ones stay in memory."""
        if self._process != os.getpid():  # the first call, or the first after a fork
            self._process, self._pending = os.getpid(), {}
            self._worker = ThreadPoolExecutor(1, "pycaffe_lite prefetch")
            weakref.finalize(self, self._worker.shutdown, wait=False, cancel_futures=True)
        earlier, self._pending = self._pending, {}
        for each in request, *upcoming:
            started = earlier.pop(each, None)
            self._pending[each] = started or self._worker.submit(self._load, each)
        for unwanted in earlier.values():
            unwanted.cancel()
        return self._pending.pop(request).result()
