"""Packs the weights of nets that have not run yet, just before the process forks.

A server loads its model and then forks its workers. They share what was packed before, and would
each keep their own copy of what they packed themselves.
"""

from __future__ import annotations

import weakref
from contextlib import suppress
from typing import Protocol

from pycaffe_lite import system
from pycaffe_lite.backend import rng


class Packing(Protocol):
    def _pack_weights(self) -> None:
        """For the inputs that it expects, unless it has run. It waits for no other thread."""


_waiting: weakref.WeakSet[Packing] = weakref.WeakSet()


def pack_before_fork(net: Packing) -> None:
    _waiting.add(net)


def _pack() -> None:
    while _waiting:
        # Whatever is wrong with a net, its first pass will say.
        with suppress(Exception), rng.aside(0):
            _waiting.pop()._pack_weights()


system.at_fork(before=_pack)
