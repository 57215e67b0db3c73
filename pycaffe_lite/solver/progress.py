"""The progress bar of `train`, and of `solve()` in a notebook."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_is_shown = False


def show() -> None:
    global _is_shown
    _is_shown = True


@contextmanager
def bar(done: int, total: int) -> Iterator[Callable[[float, float], None]]:
    """Yields what to call after each iteration, with its loss and its learning rate."""
    if not _is_shown:
        yield lambda loss, rate: None
        return
    from tqdm import tqdm

    with tqdm(total=total, initial=done, dynamic_ncols=True) as shown:

        def advance(loss: float, rate: float) -> None:
            shown.set_postfix_str(f"loss {loss:.4g}, lr {rate:.3g}", refresh=False)
            shown.update()

        yield advance
