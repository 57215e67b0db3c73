"""OpenCV's high-level API: a net together with its preprocessing, and a reading of its output."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite.data.feeding import as_numbers
from pycaffe_lite.dnn.cv2_errors import methods_raise_as_cv2
from pycaffe_lite.dnn.images import blobFromImage, from_mat, is_umat, per_channel
from pycaffe_lite.dnn.net import Arrays, Net
from pycaffe_lite.dnn.reading import Source, readNet
from pycaffe_lite.errors import located, require
from pycaffe_lite.ir.memory import Array

Self = TypeVar("Self", bound="Model")
SCALAR_SIZE = 4  # OpenCV's Scalar
IMAGE_INFO = "im_info"  # Faster R-CNN's second input: height, width and zoom
IMAGE_INFO_ZOOM = 1.6  # OpenCV gives this, whatever the frame


@methods_raise_as_cv2
class Model:
    """Takes what `readNet` takes, or a net. The input's size starts as the prototxt's."""

    def __init__(
        self, model: Source | Net = None, config: Source = None, *, network: Net | None = None
    ) -> None:
        given = model if network is None else network
        self._net = given if isinstance(given, Net) else readNet(given, config)
        self._output_names = self._net.getUnconnectedOutLayersNames()
        self.setInputParams()
        shape = next(iter(self._net._model.inputs.values()), None)
        if shape and len(shape) == 4:
            self.setInputSize(shape[3], shape[2])

    def setInputParams(
        self,
        scale: float = 1.0,
        size: Sequence[int] = (0, 0),
        mean: ArrayLike = 0,
        swapRB: bool = False,
        crop: bool = False,
    ) -> None:
        """The arguments of `blobFromImage`. Those that are left out are reset, the size too."""
        self.setInputScale(scale)
        self.setInputSize(size)
        self.setInputMean(mean)
        self.setInputSwapRB(swapRB)
        self.setInputCrop(crop)

    def setInputSize(
        self: Self, size: Any = None, height: int | None = None, *, width: int | None = None
    ) -> Self:
        """`(width, height)`, as one argument or as two."""
        self._size = size if height is None else (size if width is None else width, height)
        return self

    def setInputMean(self: Self, mean: ArrayLike) -> Self:
        """One value for each channel, in the order that the net sees them."""
        self._mean = per_channel(mean, SCALAR_SIZE)
        return self

    def setInputScale(self: Self, scale: ArrayLike) -> Self:
        """One factor, or one for each channel."""
        self._scale = per_channel(scale, SCALAR_SIZE)
        if not self._scale[1:].any():
            self._scale[1:] = self._scale[0]
        return self

    def setInputCrop(self: Self, crop: bool) -> Self:
        """Whether to keep the frame's proportions, and take its centre."""
        self._crops = bool(crop)
        return self

    def setInputSwapRB(self: Self, swapRB: bool) -> Self:
        """Whether to swap the first channel and the third."""
        self._swaps = bool(swapRB)
        return self

    def setOutputNames(self: Self, outNames: Sequence[str]) -> Self:
        """The layers to read, in place of those that no other reads."""
        self._output_names = tuple(outNames)
        return self

    def setPreferableBackend(self: Self, backendId: int) -> Self:
        """As the net's method."""
        self._net.setPreferableBackend(backendId)
        return self

    def setPreferableTarget(self: Self, targetId: int) -> Self:
        """As the net's method."""
        self._net.setPreferableTarget(targetId)
        return self

    def enableWinograd(self: Self, useWinograd: bool) -> Self:
        """As the net's method."""
        self._net.enableWinograd(useWinograd)
        return self

    def predict(self, frame: ArrayLike, outs: object = None) -> Arrays:
        """The net's outputs for one picture."""
        return tuple(_like(frame, output) for output in self._outputs(frame))

    def _outputs(self, frame: ArrayLike) -> Arrays:
        size = as_numbers("the size", self._size)
        self._require(size.all(), "the input's size is not known: call setInputSize")
        blob = blobFromImage(frame, 1, self._size, self._mean, self._swaps, self._crops)
        blob *= np.resize(self._scale, blob.shape[1])[:, None, None]
        self._net.setInput(blob)
        if self._takes_image_info():
            self._net.setInput([[*blob.shape[2:], IMAGE_INFO_ZOOM]], IMAGE_INFO)
        return self._net.forward(self._output_names)

    def _only_output(self, frame: ArrayLike) -> Array:
        names = list(self._output_names)
        self._require(len(names) <= 1, f"of the outputs {names}, choose one with setOutputNames")
        return self._outputs(frame)[0]

    def _takes_image_info(self) -> bool:
        return self._net.getLayer(0).outputNameToIndex(IMAGE_INFO) >= 0

    def _require(self, condition: object, complaint: str) -> None:
        with located(self._net._model.file):
            require(condition, complaint)


@methods_raise_as_cv2
class ClassificationModel(Model):
    """For a net that gives a score for each class."""

    _applies_softmax = False

    def setEnableSoftmaxPostProcessing(self, enable: bool) -> ClassificationModel:
        """For a net that does not end in a Softmax."""
        self._applies_softmax = bool(enable)
        return self

    def getEnableSoftmaxPostProcessing(self) -> bool:
        """False at first."""
        return self._applies_softmax

    def classify(self, frame: ArrayLike) -> tuple[int, float]:
        """The best class, and its score."""
        scores = self._only_output(frame).ravel()
        if self._applies_softmax:
            scores = np.exp(scores - scores.max())
            scores /= scores.sum()
        return int(scores.argmax()), float(scores.max())


@methods_raise_as_cv2
class DetectionModel(Model):
    """For a net that ends in DetectionOutput."""

    _suppresses_across_classes = False

    def setNmsAcrossClasses(self, value: bool) -> DetectionModel:
        """Has no effect on a Caffe net, as in OpenCV."""
        self._suppresses_across_classes = bool(value)
        return self

    def getNmsAcrossClasses(self) -> bool:
        """False at first."""
        return self._suppresses_across_classes

    def detect(
        self, frame: ArrayLike, confThreshold: float = 0.5, nmsThreshold: float = 0.0
    ) -> tuple[Array, Array, Array] | tuple[tuple[()], tuple[()], tuple[()]]:
        """The classes, scores and (x, y, width, height) boxes; three empty tuples for none.

        As in OpenCV, `nmsThreshold` has no effect: the prototxt's own is used.
        """
        last = self._net.getLayer(len(self._net.getLayerNames()))
        self._require(
            last.type == "DetectionOutput",
            f"detect needs a net that ends in DetectionOutput, not in {last.type}",
        )
        picture = from_mat("the image", frame)
        outputs = self._outputs(picture)
        self._require(
            all(output.shape[-1] == 7 for output in outputs),
            f"the outputs {list(self._output_names)} are not all rows of detections",
        )
        rows = np.concatenate([output.reshape(-1, 7) for output in outputs])
        rows = rows[rows[:, 2] >= np.float32(confThreshold)]
        if not len(rows):
            return (), (), ()
        size = self._size if self._takes_image_info() else picture.shape[1::-1]
        boxes = _in_pixels(rows[:, 3:], np.array(size, np.int32))
        return rows[:, 1].astype(np.int32), rows[:, 2].copy(), boxes


@methods_raise_as_cv2
class KeypointsModel(Model):
    """For a net that gives a heat map for each point and one for the background, or the points."""

    def estimate(self, frame: ArrayLike, thresh: float = 0.5) -> Array | tuple[()]:
        """Each point's (x, y) in the frame, or (-1, -1) if its heat is not above `thresh`."""
        picture = from_mat("the image", frame)
        output = self._only_output(picture)
        if output.ndim != 4:
            self._require(
                output.ndim == 3 and output.shape[2] >= 2,
                f"an output of {output.shape} is neither heat maps nor (1, points, 2)",
            )
            return output[0, :, :2].copy()
        count, height, width = output.shape[1:]
        heat = output[0, :-1].reshape(count - 1, height * width)
        rows, columns = np.divmod(heat.argmax(axis=1), width)
        points = np.column_stack([columns, rows]).astype(np.float32)
        points[:, 0] *= picture.shape[1] / width
        points[:, 1] *= picture.shape[0] / height
        points[heat.max(axis=1) <= np.float32(thresh)] = -1
        return points if len(points) else ()


@methods_raise_as_cv2
class SegmentationModel(Model):
    """For a net that gives a map of scores for each class."""

    def segment(self, frame: ArrayLike, mask: Array | None = None) -> Array:
        """The best class at each pixel of the first output, as uint8. Fills a `mask` that fits."""
        scores = self._outputs(frame)[0]
        self._require(
            scores.ndim == 4 and scores.shape[1] <= 256,
            f"an output of {scores.shape} is not the maps of up to 256 classes",
        )
        classes = scores[0].argmax(axis=0).astype(np.uint8)
        if isinstance(mask, np.ndarray) and mask.shape == classes.shape and mask.dtype == np.uint8:
            mask[...] = classes
            return mask
        return _like(frame, classes)


def _like(frame: Any, result: Array) -> Array:
    """OpenCV answers a UMat with a UMat."""
    return type(frame)(result) if is_umat(frame) else result


def _in_pixels(corners: Array, frame_size: Array) -> Array:
    """OpenCV takes the corners for fractions of the frame if a side is two pixels or less."""
    whole = corners.astype(np.int32)
    are_fractions = (whole[:, 2:] - whole[:, :2] + 1 <= 2).any(axis=1)
    scaled = corners * np.tile(frame_size, 2).astype(np.float32)
    whole[are_fractions] = scaled[are_fractions]
    starts = whole[:, :2].clip(0, frame_size - 1)
    sides = (whole[:, 2:] - whole[:, :2] + 1).clip(1, frame_size - starts)
    return np.hstack([starts, sides])
