"""The switch that keeps every convolution to plain sums of products."""

from __future__ import annotations


class _Math:
    is_exact = False


math = _Math()


def set_exact_math(enabled: bool) -> None:
    """With True, no convolution in the process uses Winograd's algorithm, from its next pass on.

    Zeros then stay exact, and a NaN or a huge value reaches only the results that see it.
    """
    math.is_exact = bool(enabled)
