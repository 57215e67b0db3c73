"""Keeps Python's garbage collector from going over a net again and again while it is built."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

OBJECTS_BETWEEN_COLLECTIONS = 200_003  # odd, so that it is not taken for the user's own setting


@contextmanager
def seldom_collected() -> Iterator[None]:
    """For a block that makes many objects, nearly all of which last.

    The collector stays on, since a user's layer may start a thread or a process in the block.
    """
    usual = gc.get_threshold()[0]
    if not 0 < usual < OBJECTS_BETWEEN_COLLECTIONS:
        yield
        return
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == OBJECTS_BETWEEN_COLLECTIONS:
            gc.set_threshold(usual)


def promote_all() -> None:
    """Move every object to the oldest generation, without the two collections that lead there.

    For the end of an import, which happens once: cycles among these now wait for a full collection.
    """
    if not gc.get_freeze_count():  # what the user has frozen must stay so
        gc.freeze()
        gc.unfreeze()
