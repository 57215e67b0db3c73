"""Loads batches ahead, on one background thread.

A KeyboardInterrupt may strike the caller between any two instructions. So the threads share only
a SimpleQueue and bare locks, whose methods are atomic; a Condition or a Future could be left held.
"""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue
from typing import Protocol

from pycaffe_lite.ir.memory import Array

MAX_PREFETCHED = 64
SECONDS_TO_STOP = 2  # the thread may need a lock that its stopper holds
SECONDS_TO_STOP_AT_EXIT = 30
Request = tuple[int, range]  # the random key, and the numbers of the samples


class Numbers(Protocol):
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[int]: ...


Load = Callable[[int, Numbers], list[Array]]


class _Abandoned(Exception):
    """Nobody waits for this batch any more."""


class _Job:
    """Only the Prefetcher holds it, so to drop a job is to cancel it."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.outcome: list[Array] | BaseException | None = None
        self.unfinished = threading.Lock()
        self.unfinished.acquire()


class _WhileWanted:
    """A job's sample numbers, which break off when the job is cancelled or the worker stopped."""

    def __init__(self, numbers: range, job: weakref.ref[_Job], worker: _Worker) -> None:
        self._numbers, self._job, self._worker = numbers, job, worker

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[int]:
        for number in self._numbers:
            if self._worker.is_stopped or self._job() is None:
                raise _Abandoned
            yield number


class _Worker:
    def __init__(self, load: Load) -> None:
        self.process, self.is_stopped = os.getpid(), False
        self.jobs: SimpleQueue[weakref.ref[_Job] | None] = SimpleQueue()
        self.thread = threading.Thread(
            target=self._serve, args=[load], name="pycaffe_lite prefetch", daemon=True
        )

    def _serve(self, load: Load) -> None:
        while reference := self.jobs.get():
            if job := reference():
                key, numbers = job.request
                del job
                outcome = self._attempt(load, key, _WhileWanted(numbers, reference, self))
                if job := reference():
                    job.outcome = outcome
                    job.unfinished.release()
                del job, outcome
        del load  # an error's traceback may keep this frame

    @staticmethod
    def _attempt(load: Load, key: int, numbers: Numbers) -> list[Array] | BaseException:
        try:
            return load(key, numbers)
        except BaseException as error:
            return error

    def stop(self, seconds: float) -> None:
        self.is_stopped = True
        self.jobs.put(None)
        is_another_thread = self.thread is not threading.current_thread()
        if self.process == os.getpid() and self.thread.is_alive() and is_another_thread:
            self.thread.join(seconds)


_workers: weakref.WeakSet[_Worker] = weakref.WeakSet()


def _stop_all() -> None:
    for worker in list(_workers):
        worker.stop(SECONDS_TO_STOP_AT_EXIT)


class Prefetcher:
    """`load` runs on one thread at a time, so it needs no locks. It must not hold this object."""

    def __init__(self, load: Load) -> None:
        self._load = load
        self._worker: _Worker | None = None
        self._pending: dict[Request, _Job] = {}

    def _running_worker(self) -> _Worker:
        worker = self._worker
        if worker is None or worker.process != os.getpid() or worker.is_stopped:
            self._pending = {}
            worker = _Worker(self._load)
            _workers.add(worker)
            weakref.finalize(self, worker.stop, SECONDS_TO_STOP)
            # Registered last, it runs before the libraries that the threads use shut down.
            atexit.unregister(_stop_all)
            atexit.register(_stop_all)
            worker.thread.start()
            self._worker = worker
        return worker

    def get(self, request: Request, upcoming: Iterable[Request]) -> list[Array]:
        """The batch, or the error that loading it met. Only `upcoming` ones stay in memory."""
        worker = self._running_worker()
        wanted = [request, *upcoming]
        self._pending = {each: self._pending[each] for each in wanted if each in self._pending}
        for each in wanted:
            if each not in self._pending:
                self._submit(each, worker)
        job = self._pending[request]
        while job.outcome is None:
            job.unfinished.acquire()
        del self._pending[request]
        if not isinstance(job.outcome, BaseException):
            return job.outcome
        try:
            raise job.outcome
        finally:
            job.outcome = None  # else the error would hold itself, through this frame

    def _submit(self, request: Request, worker: _Worker) -> None:
        job = _Job(request)
        worker.jobs.put(weakref.ref(job))
        self._pending[request] = job
