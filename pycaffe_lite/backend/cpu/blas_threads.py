"""Holds BLAS to one thread while our pool calls it, and then gives it back as it was.

The limit is process-wide and slow to set. So it is counted across threads, taken by the first call
that needs it, and kept until that thread's pass ends.
"""

from __future__ import annotations

import functools
import os
import threading
import time
from typing import Any

from pycaffe_lite.backend.base import Call


@functools.cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _Limit:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders: set[int] = set()
        self.running: set[int] = set()
        self.limiter: Any = None

    def take(self) -> None:
        with self.lock:
            if self.limiter is None:
                self.limiter = _libraries().limit(limits=1)
            self.holders.add(threading.get_ident())

    def release(self) -> None:
        with self.lock:
            self.holders.discard(threading.get_ident())
            if not self.holders and self.limiter is not None:
                self.limiter.restore_original_limits()
                self.limiter = None

    def run(self, call: Call) -> None:
        with self.lock:
            self.running.add(threading.get_ident())
        try:
            call()
        finally:
            self.running.discard(threading.get_ident())

    def before_fork(self) -> None:
        """A child that is forked while BLAS holds its own lock would wait on that for ever."""
        self.lock.acquire()
        while self.running - {threading.get_ident()}:
            time.sleep(0.001)

    def in_child(self) -> None:
        self.holders &= {threading.get_ident()}
        self.lock.release()


class _Pass(threading.local):
    depth = 0
    holding = False

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *exception: object) -> None:
        self.depth -= 1
        if self.holding and not self.depth:
            self.holding = False
            _limit.release()


_limit = _Limit()
whole_pass = _Pass()
os.register_at_fork(
    before=_limit.before_fork, after_in_parent=_limit.lock.release, after_in_child=_limit.in_child
)


def single_threaded(call: Call) -> Call:
    def limited() -> None:
        with whole_pass:
            if not whole_pass.holding:
                _limit.take()
                whole_pass.holding = True
            _limit.run(call)

    return limited
