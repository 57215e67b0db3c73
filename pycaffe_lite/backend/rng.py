"""The seedable source of all our randomness. Each thread has its own, as in Caffe."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pycaffe_lite import system

_MASK = 2**64 - 1


def _fresh_seed() -> int:
    return int.from_bytes(os.urandom(8), "little")


class _State(threading.local):
    def __init__(self) -> None:
        self.seed, self.drawn, self.chosen = _fresh_seed(), 0, False


_state = _State()


def set_random_seed(seed: int) -> None:
    """Make this thread's fillers, dropout masks and shuffles repeatable."""
    _state.seed, _state.drawn, _state.chosen = int(seed) & _MASK, 0, True


def next_key() -> int:
    """64 fresh bits, to seed one fill or one mask."""
    _state.drawn += 1
    return bits_at(_state.seed, _state.drawn)


def bits_at(key: int, position: int) -> int:
    """SplitMix64, which can jump to any place in its sequence."""
    z = (key + position * 0x9E3779B97F4A7C15) & _MASK
    z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & _MASK
    return z ^ (z >> 31)


def snapshot() -> tuple[int, int]:
    return _state.seed, _state.drawn


def restore(state: tuple[int, int]) -> None:
    _state.seed, _state.drawn = state


@contextmanager
def aside(number: int) -> Iterator[None]:
    """The block draws from the numbered side sequence, and leaves the main one where it was."""
    before = snapshot()
    restore((bits_at(_state.seed, -1 - number), 0))
    try:
        yield
    finally:
        restore(before)


def _diverge_from_parent() -> None:
    if not _state.chosen:
        _state.seed = _fresh_seed()


system.at_fork(after_in_child=_diverge_from_parent)
