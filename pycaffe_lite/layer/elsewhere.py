"""Where the layer types that are not here come from, for the error that lists them."""

from __future__ import annotations

_TYPES = {
    "OpenPose (CMU-Perceptual-Computing-Lab/caffe)": "CPMData ImResize Nms OPData",
    "Ristretto (pmgysel/caffe)": "ConvolutionRistretto FcRistretto LRNRistretto",
    "Xilinx's Vitis AI": "ConvolutionFixed DeconvolutionFixed InnerProductFixed FixedNeuron",
    "Deformable ConvNets (unsky/Deformable-ConvNets-caffe)": "DeformableConvolution",
    "stn-caffe (daerduoCarey/SpatialTransformerLayer)": "SpatialTransformer STLoss LocLoss",
    "DeepLab (xmyqsh/deeplab-v2)": "DenseCRF MatRead MatWrite AdaptiveBiasChannel",
    "DeconvNet (HyeonwooNoh/caffe)": "WindowSegData",
    "FlowNet 2 (lmb-freiburg/flownet2)": """
        CustomData FlowAugmentation GenerateAugmentationParameters L1Loss Correlation1D
        ImgReader FloatReader FloatWriter""",
    "caffe-yolov2 (gklz1982/caffe-yolov2)": "BoxData RegionLoss EvalDetection",
    "MobileNet-YOLO (eric612/MobileNet-YOLO)": "YoloDetectionOutput YoloSeg GaussianYolov3",
    "Cascade R-CNN (zhaoweicai/cascade-rcnn)": """
        DetectionData DetectionGroupLoss DetectionGroupAccuracy ProposalTarget ImageGtData""",
    "NVIDIA's Caffe (NVIDIA/caffe)": "DetectNetTransformation",
}
ORIGINS = {kind: fork for fork, kinds in _TYPES.items() for kind in kinds.split()}
