"""Deep-learning primitives over NumPy, PyTorch, CuPy and other DLPack arrays.

Each function returns arrays of the kind of its first one, on that device and its current stream.
`treadle.torch` has the same as operators with gradients, and `optimize` for whole models.
"""

from typing import NamedTuple

# First, since it may bring a newer C++ library than the system's, which PyTorch will need too.
import numpy  # noqa: F401

from . import _native
from ._contractions import (
    convolution,
    convolution_backward_data,
    convolution_backward_weights,
    deconvolution,
    deconvolution_backward_data,
    deconvolution_backward_weights,
    inner_product,
    inner_product_backward_data,
    inner_product_backward_weights,
    matmul,
)
from ._elementwise import (
    binary,
    concat,
    convert,
    eltwise,
    eltwise_backward,
    prelu,
    prelu_backward,
    reorder,
    shuffle,
    shuffle_backward,
    sum,
)
from ._errors import (
    DeviceError,
    Error,
    InvalidArgument,
    LimitExceeded,
    OutOfMemory,
    Unavailable,
    Unsupported,
)
from ._norms import (
    batch_norm,
    batch_norm_backward,
    batch_norm_with_statistics,
    group_norm,
    group_norm_backward,
    group_norm_with_statistics,
    layer_norm,
    layer_norm_backward,
    layer_norm_with_statistics,
    reduction,
    rms_norm,
    softmax,
    softmax_backward,
)
from ._options import Quantized
from ._rnn import RnnGradients, RnnResult, rnn, rnn_backward
from ._windows import (
    lrn,
    lrn_backward,
    max_pooling_with_indices,
    pooling,
    pooling_backward,
    resampling,
    resampling_backward,
)

__version__ = _native.version

__all__ = [
    "Device",
    "DeviceError",
    "Error",
    "InvalidArgument",
    "LimitExceeded",
    "OutOfMemory",
    "Quantized",
    "RnnGradients",
    "RnnResult",
    "Unavailable",
    "Unsupported",
    "batch_norm",
    "batch_norm_backward",
    "batch_norm_with_statistics",
    "binary",
    "concat",
    "convert",
    "convolution",
    "convolution_backward_data",
    "convolution_backward_weights",
    "deconvolution",
    "deconvolution_backward_data",
    "deconvolution_backward_weights",
    "devices",
    "eltwise",
    "eltwise_backward",
    "group_norm",
    "group_norm_backward",
    "group_norm_with_statistics",
    "inner_product",
    "inner_product_backward_data",
    "inner_product_backward_weights",
    "layer_norm",
    "layer_norm_backward",
    "layer_norm_with_statistics",
    "lrn",
    "lrn_backward",
    "matmul",
    "max_pooling_with_indices",
    "pooling",
    "pooling_backward",
    "prelu",
    "prelu_backward",
    "reduction",
    "reorder",
    "resampling",
    "resampling_backward",
    "rms_norm",
    "rnn",
    "rnn_backward",
    "shuffle",
    "shuffle_backward",
    "softmax",
    "softmax_backward",
    "sum",
]


class Device(NamedTuple):
    name: str
    available: bool
    description: str  # The hardware, or why the engine did not load.


def devices() -> list[Device]:
    """Every device of every engine, and a row for each engine that has none."""
    return [Device(*row) for row in _native.devices()]
