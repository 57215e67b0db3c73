"""Vendors' fields that choose a precision, a kernel or a use of memory. They are passed over."""

from __future__ import annotations

from pycaffe_lite.logs import logger

TYPES = "forward_type backward_type forward_math backward_math"
NVIDIA_LAYER_FIELDS = [*TYPES.split(), "cudnn_math_override"]
NEUTRAL = {
    "NetParameter": f"""
        {" ".join(f"default_{name}" for name in TYPES.split())} global_grad_scale
        global_grad_scale_adaptive default_conv_algos_override default_cudnn_math_override
        reduce_buckets mem_param""".split(),
    "LayerParameter": [*NVIDIA_LAYER_FIELDS, "debug", "split_param", "reshape_every_iter"],
    "ConvolutionParameter": ["cudnn_convolution_algo_seeker", "conv_algos_override"],
    "DataParameter": ["threads", "parser_threads", "cache"],
    "VideoDataParameter": ["show_data"],
    "SolverParameter": ["richness", "store_blobs_in_old_format", "solver_data_type"],
}
ENGINES = "MKL2017", "MKLDNN"
UNQUANTISED = "the net computes in floating point, so its results differ from the quantised ones"
ALTERING = {
    ("NetParameter", "quantize"): UNQUANTISED,
    ("NetParameter", "net_quantization_param"): UNQUANTISED,
    ("LayerParameter", "quantization_param"): UNQUANTISED,
    ("NetParameter", "bn_stats_batch_size"): "training takes statistics over the whole batch",
}


def is_hint(message: str, field: str) -> bool:
    return field == "engine" or field in NEUTRAL.get(message, ()) or (message, field) in ALTERING


def warn_if_altering(message: str, field: str) -> None:
    if effect := ALTERING.get((message, field)):
        logger.warning("%s is ignored: %s", field, effect)
