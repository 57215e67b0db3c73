"""MemoryData: batches from arrays that Net.set_input_arrays hands over."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from pycaffe_lite.data.feeding import as_numbers, layout_hint
from pycaffe_lite.errors import located, require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.bases.builtin import SourceLayer, exactly
from pycaffe_lite.layer.bases.layer import Blobs
from pycaffe_lite.layer.registry import register_layer


@register_layer("MemoryData")
class MemoryData(SourceLayer):
    """As in pycaffe, the arrays are used as they are: transform_param does not apply."""

    blocks = ("memory_data_param",)
    tops = exactly(2)
    is_fed_by_caller = True

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.memory_data_param
        self.shape = param.batch_size, param.channels, param.height, param.width
        require(all(self.shape), "batch_size, channels, height and width must all be positive")
        self.position = 0
        self.arrays: tuple[Array, ...] = ()
        top[0].reshape(self.shape)
        top[1].reshape(param.batch_size)

    def reset(self, data: ArrayLike, labels: ArrayLike) -> None:
        with located(layer=self.name):
            data, labels = as_numbers("data", data), as_numbers("labels", labels)
            batch, *sample = self.shape
            hint = layout_hint(data.shape, self.shape)
            require(
                list(data.shape[1:]) == sample,
                f"samples of {data.shape[1:]} are not {tuple(sample)}{hint}",
            )
            require(
                len(data) and len(data) % batch == 0,
                f"{len(data)} samples are not whole batches of {batch}",
            )
            one_each = labels.shape[:1] == (labels.size,) == data.shape[:1]
            require(one_each, f"{len(data)} samples cannot have labels of shape {labels.shape}")
        self.arrays, self.position = (data, labels), 0

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        with located(layer=self.name):
            require(self.arrays, "call set_input_arrays first, or give a frozen net its inputs")
        batch = self.shape[0]
        start = self.position * batch % len(self.arrays[0])
        for blob, shape, values in zip(
            top, (self.shape, (batch, 1, 1, 1)), self.arrays, strict=True
        ):
            blob.reshape(shape)
            blob._load(values[start : start + batch])
        self.position += 1

    def save_state(self) -> Any:
        return self.position

    def load_state(self, state: Any) -> None:
        self.position = int(state)
