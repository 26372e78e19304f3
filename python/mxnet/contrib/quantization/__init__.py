"""Turns a trained network into one whose convolutions and fully connected layers run on eight-bit integers."""

from ._blocks import quantize_net, quantize_net_v2
from ._calibration import combine_histogram
from ._graphs import calib_graph, quantize_graph, quantize_model, quantize_model_mkldnn

__all__ = [
    "calib_graph",
    "combine_histogram",
    "quantize_graph",
    "quantize_model",
    "quantize_model_mkldnn",
    "quantize_net",
    "quantize_net_v2",
]
