"""pycaffe's helpers for pictures, preprocessing and messages. Pictures are H x W x C."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike

from pycaffe_lite.data import addresses
from pycaffe_lite.data.images import pictures, resize_skimage
from pycaffe_lite.errors import InvalidInputError, UnknownNameError, located, require, suggestion
from pycaffe_lite.files import FilePath
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.proto import arrays, caffe_pb2

__all__ = [
    "Transformer",
    "array_to_blobproto",
    "array_to_datum",
    "arraylist_to_blobprotovector_str",
    "blobproto_to_array",
    "blobprotovector_str_to_arraylist",
    "caffe_pb2",
    "datum_to_array",
    "load_image",
    "oversample",
    "resize_image",
]

LUMINANCE = 0.2125, 0.7154, 0.0721


def blobproto_to_array(blob: caffe_pb2.BlobProto, return_diff: bool = False) -> Array:
    """A BlobProto's data, or with `return_diff` its diff, as float64."""
    stored = arrays.from_message(blob)
    values = stored.diff if return_diff else stored.data
    return stored.shaped(np.empty(0) if values is None else values).astype(np.float64)


def array_to_blobproto(arr: ArrayLike, diff: ArrayLike | None = None) -> caffe_pb2.BlobProto:
    """A BlobProto that holds the array, and any `diff`, as float32."""
    return arrays.to_message(
        np.asarray(arr, np.float32), None if diff is None else np.asarray(diff, np.float32)
    )


def arraylist_to_blobprotovector_str(arraylist: Iterable[ArrayLike]) -> bytes:
    """The bytes of a BlobProtoVector that holds these arrays."""
    return caffe_pb2.BlobProtoVector(blobs=map(array_to_blobproto, arraylist)).SerializeToString()


def blobprotovector_str_to_arraylist(str: bytes) -> list[Array]:
    """The arrays in the bytes of a BlobProtoVector."""
    try:
        return list(map(blobproto_to_array, caffe_pb2.BlobProtoVector.FromString(str).blobs))
    except DecodeError:
        raise InvalidInputError("these bytes are not a BlobProtoVector") from None


def array_to_datum(arr: ArrayLike, label: int | None = None) -> caffe_pb2.Datum:
    """`arr` is channels x height x width. uint8 is stored as bytes, and all else as float32."""
    array = np.asarray(arr)
    require(array.ndim == 3, f"a Datum has three axes, not the shape {array.shape}")
    datum = caffe_pb2.Datum(label=None if label is None else int(label))
    datum.channels, datum.height, datum.width = array.shape
    if array.dtype == np.uint8:
        datum.data = array.tobytes()
    else:
        datum.float_data.extend(array.astype(float).ravel().tolist())
    return datum


def datum_to_array(datum: caffe_pb2.Datum) -> Array:
    """Channels x height x width, as uint8 or float64. An encoded picture is refused."""
    require(not datum.encoded, "this Datum holds an encoded picture: decode its data with Pillow")
    values = arrays.datum_values(datum)
    return values.copy() if values.dtype == np.uint8 else values.astype(np.float64)


def _picture(source: Any) -> Array:
    if hasattr(source, "read"):
        return pictures.decode(source)
    if not addresses.is_address(source):
        return pictures.read(source)
    with located(source):
        path = addresses.local_path(source)
        return pictures.decode(addresses.download(source)) if path is None else pictures.read(path)


def load_image(filename: FilePath | IO[bytes], color: bool = True) -> Array:
    """float32 from 0 to 1: three channels in RGB order, or without `color` one.

    `filename` may also be a binary file, which is read from its start, or an http, https or file
    address. A download fails after 20 seconds without data, or when it is slower than 8 KiB/s.
    """
    picture = _picture(filename)
    image = picture / (np.iinfo(picture.dtype).max if picture.dtype.kind == "u" else 1)
    if color:
        image = np.broadcast_to(image, (*image.shape[:2], 3))
    elif image.shape[2] == 3:
        image = np.average(image, 2, LUMINANCE)[..., None]
    return np.array(image, np.float32, order="C")


def resize_image(im: ArrayLike, new_dims: Iterable[float], interp_order: int = 1) -> Array:
    """Resize to (height, width), giving float32. The order is 0 (nearest) to 5; 1 is bilinear."""
    image = np.asarray(im)
    size = tuple(map(int, new_dims))
    require(
        image.ndim == 3 and image.size, f"a picture is height x width x channels, not {image.shape}"
    )
    size = size[:2] if size[2:] == image.shape[2:] else size  # another picture's whole shape
    require(len(size) == 2 and min(size) > 0, f"the new size must be (height, width), not {size}")
    require(0 <= interp_order <= 5, f"interp_order must be from 0 to 5, not {interp_order}")
    if image.shape[2] in (1, 3):
        return resize_skimage.resize(image, (size[0], size[1]), interp_order).astype(
            np.float32, order="C"
        )
    from scipy import ndimage  # pycaffe aligns the corners for other numbers of channels

    factors = *np.divide(size, image.shape[:2]), 1
    zoomed = ndimage.zoom(image.astype(np.float64), factors, order=interp_order, mode="mirror")
    return np.asarray(zoomed, np.float32)


def oversample(images: Iterable[ArrayLike], crop_dims: Iterable[int]) -> Array:
    """Ten crops of each picture: the four corners and the centre, and then their mirror images."""
    height, width = map(int, crop_dims)
    crops: list[Array] = []
    for image in map(np.asarray, images):
        down, right = image.shape[0] - height, image.shape[1] - width
        require(min(down, right) >= 0, f"a crop of {(height, width)} does not fit in {image.shape}")
        corners = (0, 0), (0, right), (down, 0), (down, right), (down // 2, right // 2)
        five = [image[y : y + height, x : x + width] for y, x in corners]
        crops += five + [crop[:, ::-1] for crop in five]
    return np.array(crops, np.float32)


class Transformer:
    """Turns pictures into a net's inputs, and back. `inputs` maps blob names to their shapes.

    The order is: resize, transpose, swap channels, raw scale, subtract the mean, input scale.
    """

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, Array] = {}
        self.input_scale: dict[str, float] = {}

    def _shape(self, name: str) -> tuple[int, ...]:
        if name not in self.inputs:
            raise UnknownNameError(f"{name!r} is not an input{suggestion(name, self.inputs)}")
        return tuple(self.inputs[name])

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        """(2, 0, 1) puts a picture's channels first."""
        axes = len(self._shape(in_)) - 1
        require(len(order) == axes, f"the order {order} needs one entry for each of {axes} axes")
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        """(2, 1, 0) turns RGB into BGR."""
        channels = self._shape(in_)[1]
        require(
            len(order) == channels, f"the order {order} needs {channels} entries, one a channel"
        )
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        """A factor that applies before the mean: 255 suits pictures from `load_image`."""
        self._shape(in_)
        self.raw_scale[in_] = scale

    def set_input_scale(self, in_: str, scale: float) -> None:
        """A factor that applies after the mean is subtracted."""
        self._shape(in_)
        self.input_scale[in_] = scale

    def set_mean(self, in_: str, mean: ArrayLike) -> None:
        """One value for each channel, or a whole image; one of another size is resized."""
        shape, values = self._shape(in_)[1:], np.asarray(mean)
        values = (
            values[:, None, None]
            if values.ndim == 1
            else values[None]
            if values.ndim == 2
            else values
        )
        require(
            values.ndim == 3 and values.shape[:1] == shape[:1],
            f"a mean of shape {np.shape(mean)} does not suit an input of {shape}",
        )
        if np.ndim(mean) > 1 and values.shape != shape:
            values = resize_image(values.transpose(1, 2, 0), shape[1:]).transpose(2, 0, 1)
        self.mean[in_] = values

    def preprocess(self, in_: str, data: ArrayLike) -> Array:
        """One picture as a float32 sample for the input `in_`."""
        size, image = self._shape(in_)[2:], np.array(data, np.float32)
        if image.shape[:2] != size:
            image = resize_image(image, size)
        if in_ in self.transpose:
            image = image.transpose(self.transpose[in_])
        if in_ in self.channel_swap:
            image = image[list(self.channel_swap[in_])]
        image *= self.raw_scale.get(in_, 1)
        image -= self.mean.get(in_, 0)
        image *= self.input_scale.get(in_, 1)
        return image

    def deprocess(self, in_: str, data: ArrayLike) -> Array:
        """Undoes `preprocess`, but for the resizing."""
        axes, image = len(self._shape(in_)) - 1, np.asarray(data)
        image = image.reshape(image.shape[-axes:]).astype(np.result_type(image, np.float32))
        image /= self.input_scale.get(in_, 1)
        image += self.mean.get(in_, 0)
        image /= self.raw_scale.get(in_, 1)
        if in_ in self.channel_swap:
            image = image[np.argsort(self.channel_swap[in_])]
        if in_ not in self.transpose:
            return image.squeeze()
        return image.transpose(np.argsort(self.transpose[in_]))
