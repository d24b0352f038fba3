"""Treadle for PyTorch: `optimize` for whole models, and each primitive as an operator.

The operators have gradients, and work under `torch.compile`, autocast and CUDA graphs.
"""

from ._convolution import convolution
from ._elementwise import binary, concat, eltwise, prelu, reduction, reorder, shuffle, sum
from ._matmul import inner_product, matmul
from ._norms import batch_norm, batch_norm_training, group_norm, layer_norm, softmax
from ._optimize import Report, optimize, report
from ._rnn import rnn
from ._windows import lrn, pooling, resampling

__all__ = [
    "Report",
    "batch_norm",
    "batch_norm_training",
    "binary",
    "concat",
    "convolution",
    "eltwise",
    "group_norm",
    "inner_product",
    "layer_norm",
    "lrn",
    "matmul",
    "optimize",
    "pooling",
    "prelu",
    "reduction",
    "reorder",
    "report",
    "resampling",
    "rnn",
    "shuffle",
    "softmax",
    "sum",
]
