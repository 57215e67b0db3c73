"""The switch that keeps every convolution to plain sums of products."""

from __future__ import annotations


class _Math:
    is_exact = False


math = _Math()


def set_exact_math(enabled: bool) -> None:
    """With True, no convolution in the process uses Winograd's algorithm, from its next pass on.

    Each result is then a plain sum of products, so that small whole numbers add up without error.
    """
    math.is_exact = bool(enabled)
