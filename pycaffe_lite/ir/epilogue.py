"""What happens to the sums of a convolution or a matrix product on their way to memory."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from pycaffe_lite.ir.tensor import Tensor


class Epilogue(NamedTuple):
    """clamp(leaky(sums * scale + bias + residual, slopes), low, high)

    The residual has the result's shape. The other tensors have a value for each filter.
    """

    scale: Tensor | None = None
    bias: Tensor | None = None
    residual: Tensor | None = None
    slopes: Tensor | float | None = None
    low: float = -inf
    high: float = inf

    @property
    def has_activation(self) -> bool:
        return self.slopes is not None or self.low > -inf or self.high < inf

    @property
    def is_only_bias(self) -> bool:
        """Or nothing at all."""
        return self.scale is None and self.residual is None and not self.has_activation

    def split(self, clamps_low: bool = False) -> tuple[Epilogue, Epilogue]:
        """The part for a kernel that can only add a bias, and perhaps clamp; and the rest."""
        if self.scale is not None:
            return NO_EPILOGUE, self
        if clamps_low and self == Epilogue(bias=self.bias, low=self.low):
            return self, NO_EPILOGUE
        return Epilogue(bias=self.bias), self._replace(bias=None)


NO_EPILOGUE = Epilogue()
