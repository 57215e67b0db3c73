"""The Caffe half of OpenCV 4's cv2.dnn, which OpenCV 5 dropped. It does not need OpenCV."""

from typing import TYPE_CHECKING

from pycaffe_lite import lazy
from pycaffe_lite.dnn.constants import (
    DNN_BACKEND_CUDA,
    DNN_BACKEND_DEFAULT,
    DNN_BACKEND_HALIDE,
    DNN_BACKEND_INFERENCE_ENGINE,
    DNN_BACKEND_OPENCV,
    DNN_TARGET_CPU,
    DNN_TARGET_CPU_FP16,
    DNN_TARGET_CUDA,
    DNN_TARGET_CUDA_FP16,
    DNN_TARGET_MYRIAD,
    DNN_TARGET_OPENCL,
    DNN_TARGET_OPENCL_FP16,
)

if TYPE_CHECKING:
    from pycaffe_lite.dnn.custom import registerLayer, unregisterLayer
    from pycaffe_lite.dnn.high_level import (
        ClassificationModel,
        DetectionModel,
        KeypointsModel,
        Model,
        SegmentationModel,
    )
    from pycaffe_lite.dnn.images import NMSBoxes, blobFromImage, blobFromImages
    from pycaffe_lite.dnn.in_cv2 import install_in_cv2
    from pycaffe_lite.dnn.net import Net
    from pycaffe_lite.dnn.reading import readNet, readNetFromCaffe
    from pycaffe_lite.dnn.shrinking import shrinkCaffeModel
else:
    __getattr__, __dir__ = lazy.attach(
        __name__,
        {
            "custom": "registerLayer unregisterLayer",
            "high_level": """Model ClassificationModel DetectionModel KeypointsModel
                SegmentationModel""",
            "images": "NMSBoxes blobFromImage blobFromImages",
            "in_cv2": "install_in_cv2",
            "net": "Net",
            "reading": "readNet readNetFromCaffe",
            "shrinking": "shrinkCaffeModel",
        },
    )

__all__ = [
    "DNN_BACKEND_CUDA",
    "DNN_BACKEND_DEFAULT",
    "DNN_BACKEND_HALIDE",
    "DNN_BACKEND_INFERENCE_ENGINE",
    "DNN_BACKEND_OPENCV",
    "DNN_TARGET_CPU",
    "DNN_TARGET_CPU_FP16",
    "DNN_TARGET_CUDA",
    "DNN_TARGET_CUDA_FP16",
    "DNN_TARGET_MYRIAD",
    "DNN_TARGET_OPENCL",
    "DNN_TARGET_OPENCL_FP16",
    "ClassificationModel",
    "DetectionModel",
    "KeypointsModel",
    "Model",
    "NMSBoxes",
    "Net",
    "SegmentationModel",
    "blobFromImage",
    "blobFromImages",
    "install_in_cv2",
    "readNet",
    "readNetFromCaffe",
    "registerLayer",
    "shrinkCaffeModel",
    "unregisterLayer",
]
