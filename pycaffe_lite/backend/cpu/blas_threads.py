"""Holds BLAS to one thread while our pool calls it, and then gives it back as it was.

The limit is process-wide. So it is shared among threads, taken by the first call that needs it,
and kept until that thread's pass ends.

Nothing here counts: an interrupt can strike between any two lines, and a count would then be wrong
for good. Whatever one leaves behind, the end of the thread's next pass puts right.
"""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable
from typing import Any

from pycaffe_lite import system


@functools.cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_threads(library: Any, count: int) -> None:
    # From 3.8 on, threadpoolctl's public setter obeys only the first thread that called it. A
    # pass may run on any thread, and must not take that place from the user's.
    setter = getattr(library, "_real_set_num_threads", library.set_num_threads)
    setter(count)


class _Limit:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders: set[int] = set()
        self.running: set[int] = set()
        self.originals: list[tuple[Any, int]] = []
        """Each library with the count to give back. Empty when there is nothing to undo."""

    def take(self) -> None:
        with self.lock:
            if not self.originals:
                self.originals = [(each, each.get_num_threads()) for each in _libraries()]
            if not self.holders:
                for library, _ in self.originals:
                    _set_threads(library, 1)
            self.holders.add(threading.get_ident())

    def release(self) -> None:
        with self.lock:
            self.running.discard(threading.get_ident())
            self.holders.discard(threading.get_ident())
            if not self.holders:
                for library, count in self.originals:
                    _set_threads(library, count)
                self.originals = []

    def run(self, call: Callable[..., object], *arguments: object) -> None:
        thread = threading.get_ident()
        if thread not in self.holders:
            self.take()
        try:
            with self.lock:
                self.running.add(thread)
            call(*arguments)
        finally:
            self.running.discard(thread)

    def before_fork(self) -> None:
        """A child that is forked while BLAS holds its own lock would wait on that for ever."""
        self.lock.acquire()
        while self.running - {threading.get_ident()}:
            time.sleep(0.001)

    def in_child(self) -> None:
        self.holders &= {threading.get_ident()}
        self.lock.release()


class _Pass(threading.local):
    """A pass inside another ends both. The outer one's calls then each take the limit anew."""

    is_open = False

    def __enter__(self) -> None:
        self.is_open = True

    def __exit__(self, *exception: object) -> None:
        self.is_open = False
        if _limit.originals:
            _limit.release()


_limit = _Limit()
whole_pass = _Pass()
system.at_fork(
    before=_limit.before_fork, after_in_parent=_limit.lock.release, after_in_child=_limit.in_child
)


def single_threaded(call: Callable[..., object]) -> Callable[..., object]:
    def limited(*arguments: object) -> None:
        if whole_pass.is_open:
            _limit.run(call, *arguments)
        else:
            with whole_pass:
                _limit.run(call, *arguments)

    return limited
