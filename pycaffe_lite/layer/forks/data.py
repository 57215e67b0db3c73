"""The forks' data layers."""

from __future__ import annotations

from pycaffe_lite.data.sources.annotated import AnnotatedSource
from pycaffe_lite.data.sources.base import Source
from pycaffe_lite.data.sources.segmentation import DenseImageSource, EdgeSource, SegmentationSource
from pycaffe_lite.data.sources.video import ClipSource, SegmentSource
from pycaffe_lite.errors import require
from pycaffe_lite.layer.bases.builtin import between, exactly
from pycaffe_lite.layer.feeds.files import Data, FileFeed
from pycaffe_lite.layer.forks.signs import C3D_FIELDS, TSN_FIELDS
from pycaffe_lite.layer.registry import register_layer


@register_layer("AnnotatedData")
class AnnotatedData(Data):
    """SSD's pictures, and for each box (image, class, instance, x1, y1, x2, y2, difficult)."""

    blocks = ("data_param", "annotated_data_param")

    def open_source(self) -> Source:
        param = self.layer_param
        self._database = AnnotatedSource(
            param.data_param, param.annotated_data_param, self.transform()
        )
        return self._database


@register_layer("DenseImageData")
class DenseImageData(FileFeed):
    """SegNet's pictures and label pictures."""

    blocks = ("dense_image_data_param",)
    tops = exactly(2)

    def open_source(self) -> Source:
        return DenseImageSource(self.layer_param.dense_image_data_param, self.transform())


@register_layer("ImageSegData")
class ImageSegData(FileFeed):
    """DeepLab's pictures, label pictures, and the sizes before padding."""

    blocks = ("image_data_param",)
    tops = between(1, 3)

    def open_source(self) -> Source:
        return SegmentationSource(self.layer_param.image_data_param, self.transform())


@register_layer("ImageLabelmapData")
class ImageLabelmapData(FileFeed):
    """HED's and RCF's pictures, and maps of their edges."""

    blocks = ("image_data_param",)
    tops = exactly(2)

    def open_source(self) -> Source:
        message = self.layer_param
        return EdgeSource(message.image_data_param, self.transform(), message.fork == "rcf")


@register_layer("VideoData")
class VideoData(FileFeed):
    """TSN's segments, (N, channels, H, W), or C3D's clips, (N, 3, frames, H, W)."""

    blocks = ("video_data_param",)
    tops = between(1, 2)

    def open_source(self) -> Source:
        message = self.layer_param
        param = message.video_data_param
        given = {field.name for field, _ in param.ListFields()}
        is_tsn = message.fork == "tsn" or not given.isdisjoint(TSN_FIELDS)
        is_c3d = message.fork == "c3d" or not given.isdisjoint(C3D_FIELDS)
        require(is_tsn != is_c3d, 'several forks have this type: say fork: "tsn" or fork: "c3d"')
        return (SegmentSource if is_tsn else ClipSource)(param, self.transform())
