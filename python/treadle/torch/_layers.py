"""How each of PyTorch's layers runs on Treadle's operators.

A rule's `run(layer, src)` returns None for a call that it leaves to the layer's own code.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from . import _activations
from ._convolution import Geometry, convolution, result_shape
from ._elementwise import eltwise, prelu, shuffle
from ._matmul import matmul
from ._norms import batch_norm, batch_norm_training, group_norm, layer_norm, softmax
from ._operators import FLOATS, shortcut
from ._rnn import rnn
from ._windows import lrn, pooling, resampling


class Tail(NamedTuple):
    """What is fused into a layer, in this order."""

    norm: Any = None  # A batch norm with running statistics, after a convolution only.
    residual: Tensor | None = None
    activation: str | None = None
    parameters: tuple[float, ...] | None = None


class Rule(NamedTuple):
    run: Callable[..., Any]
    # Why no call of a layer can be served, or None.
    refusal: Callable[[Any], str | None] = lambda _: None
    takes_tail: bool = False
    takes_norm: bool = False
    takes_state: bool = False


NO_TAIL = Tail()
_convolve = shortcut(convolution)


def serves(src: Any, weight: Any = None) -> bool:
    """Other types, devices and subclasses of tensor, and torch.func's transforms, are PyTorch's."""
    return (
        type(src) is Tensor
        and src.dtype in FLOATS
        and (src.is_cpu or src.is_cuda)
        and src.layout is torch.strided
        and not src.is_nested
        and (weight is None or type(weight) in (nn.Parameter, Tensor) and weight.dtype in FLOATS)
        and not torch._C._are_functorch_transforms_active()
        and torch.autograd.forward_ad._current_level < 0
    )


def _is_autocast(src: Tensor) -> bool:
    return torch.is_autocast_enabled("cuda" if src.is_cuda else "cpu")


def _product_type(src: Tensor) -> torch.dtype:
    return torch.get_autocast_dtype(src.device.type) if _is_autocast(src) else src.dtype


def _fits(residual: Any, shape: Any, dtype: torch.dtype, src: Tensor) -> bool:
    """Otherwise the sum would have another shape or type than the layer's result."""
    return (
        serves(residual)
        and residual.shape == tuple(shape)
        and residual.dtype is dtype
        and residual.device == src.device
    )


def _norm_serves(src: Any, weight: Any, tail: Tail) -> bool:
    if not serves(src, weight):
        return False
    dtype = torch.float32 if src.is_cuda and _is_autocast(src) else src.dtype
    return (
        tail.residual is None or dtype is src.dtype and _fits(tail.residual, src.shape, dtype, src)
    )


def _convolution(layer: Any, src: Tensor, tail: Tail = NO_TAIL) -> Any:
    weight = layer.weight
    if not serves(src, weight) or src.dim() != weight.dim():
        return None
    if layer.transposed:
        begin = layer.padding
        end = [padding - more for padding, more in zip(begin, layer.output_padding, strict=True)]
    elif layer.padding_mode != "zeros":
        src = nn.functional.pad(src, layer._reversed_padding_repeated_twice, layer.padding_mode)
        begin = end = [0] * (src.dim() - 2)
    elif isinstance(layer.padding, str):
        both = layer._reversed_padding_repeated_twice
        begin, end = both[-2::-2], both[::-2]
    else:
        begin = end = layer.padding
    geometry = Geometry(layer.stride, begin, end, layer.dilation, layer.groups)
    norm, residual, *activation = tail
    if residual is not None:
        shape = result_shape(src, weight, geometry, layer.transposed)
        if not _fits(residual, shape, _product_type(src), src):
            return None
    folded: Any = (None, None, None, None, 0.0)
    if norm is not None:
        folded = (norm.running_mean, norm.running_var, norm.weight, norm.bias, norm.eps)
    return _convolve(
        src, weight, layer.bias, *geometry, layer.transposed, *folded, residual, *activation
    )


def _linear(layer: Any, src: Tensor, tail: Tail = NO_TAIL, transposed: bool = True) -> Any:
    weight = layer.weight
    if not serves(src, weight) or src.dim() < 2:
        return None
    weights = weight.T if transposed else weight
    shape = (*src.shape[:-1], weights.shape[1])
    if tail.residual is not None and not _fits(tail.residual, shape, _product_type(src), src):
        return None
    return matmul(src, weights, layer.bias, *tail[1:])


def _batch_norm(layer: Any, src: Tensor, tail: Tail = NO_TAIL) -> Any:
    if not _norm_serves(src, layer.weight, tail):
        return None
    layer._check_input_dim(src)
    mean, variance = layer.running_mean, layer.running_var
    if not layer.training and mean is not None:
        return batch_norm(src, mean, variance, layer.weight, layer.bias, layer.eps, *tail[1:])
    count = src.shape[0] * math.prod(src.shape[2:])
    if count < 2 or tail.residual is not None or tail.activation is not None:
        return None
    dst, new_mean, new_variance = batch_norm_training(src, layer.weight, layer.bias, layer.eps)
    if layer.training and layer.track_running_stats and mean is not None:
        batches = layer.num_batches_tracked.add_(1)
        share = 1 / batches if layer.momentum is None else layer.momentum
        mean.copy_(mean.float().lerp(new_mean, share))
        variance.copy_(variance.float().lerp(new_variance * (count / (count - 1)), share))
    return dst


def _group_norm(layer: Any, src: Tensor, tail: Tail = NO_TAIL) -> Any:
    if not _norm_serves(src, layer.weight, tail) or not 2 <= src.dim() <= 5:
        return None
    return group_norm(src, layer.num_groups, layer.weight, layer.bias, layer.eps, *tail[1:])


def _instance_norm(layer: Any, src: Tensor, tail: Tail = NO_TAIL) -> Any:
    if not _norm_serves(src, layer.weight, tail) or src.dim() != layer._get_no_batch_dim() + 1:
        return None
    if math.prod(src.shape[2:]) < 2 or src.is_cuda and _is_autocast(src):
        return None  # PyTorch refuses the first, and in the second keeps the type.
    return group_norm(src, src.shape[1], layer.weight, layer.bias, layer.eps, *tail[1:])


def _layer_norm(layer: Any, src: Tensor, tail: Tail = NO_TAIL, rms: bool = False) -> Any:
    axes = len(layer.normalized_shape)
    if not _norm_serves(src, layer.weight, tail) or src.shape[-axes:] != layer.normalized_shape:
        return None
    epsilon = torch.finfo(torch.float32).eps if layer.eps is None else layer.eps
    return layer_norm(src, layer.weight, None if rms else layer.bias, epsilon, axes, rms, *tail[1:])


def _spread(value: Any, count: int) -> list[Any]:
    values = list(value) if isinstance(value, (tuple, list)) else [value]
    return values * count if len(values) == 1 else values


def _pooling(axes: int, alg: str) -> Rule:
    def run(layer: Any, src: Tensor) -> Any:
        if not serves(src) or src.dim() != axes + 2:
            return None
        if hasattr(layer, "output_size"):
            sizes = zip(_spread(layer.output_size, axes), src.shape[2:], strict=True)
            return pooling(src, alg, size=[old if new is None else new for new, old in sizes])
        window = (layer.kernel_size, layer.stride, layer.padding, getattr(layer, "dilation", 1))
        own = "average_with_padding" if getattr(layer, "count_include_pad", False) else alg
        return pooling(src, own, *[_spread(value, axes) for value in window], layer.ceil_mode)

    def refusal(layer: Any) -> str | None:
        if getattr(layer, "return_indices", False):
            return "it returns indices, which Treadle counts in another way"
        return "it has a divisor_override" if getattr(layer, "divisor_override", None) else None

    return Rule(run, refusal)


_SAMPLING = {
    "nearest": ("nearest", "asymmetric", (3, 4, 5)),
    "nearest-exact": ("nearest", "half_pixel", (3, 4, 5)),
    "linear": ("linear", "half_pixel", (3,)),
    "bilinear": ("linear", "half_pixel", (4,)),
    "trilinear": ("linear", "half_pixel", (5,)),
}


def _upsample(layer: Any, src: Tensor) -> Any:
    alg, coordinates, ranks = _SAMPLING[layer.mode]
    if not serves(src) or src.dim() not in ranks:
        return None
    if layer.size is not None:
        size = _spread(layer.size, src.dim() - 2)
    else:
        factors = _spread(layer.scale_factor, src.dim() - 2)
        size = [old * int(factor) for old, factor in zip(src.shape[2:], factors, strict=True)]
    return resampling(src, size, alg, "align_corners" if layer.align_corners else coordinates)


def _upsample_refusal(layer: Any) -> str | None:
    if layer.mode not in _SAMPLING:
        return f"Treadle has no {layer.mode} resampling"
    whole = layer.size is not None or all(f == int(f) for f in _spread(layer.scale_factor, 1))
    return None if whole else "its scale_factor is not whole, so it is not the ratio of the sizes"


def _prelu(layer: Any, src: Tensor) -> Any:
    if not serves(src, layer.weight) or src.dim() < 2:
        return None
    return prelu(src, layer.weight.view(-1, *[1] * (src.dim() - 2)))


def _softmax(log: bool) -> Rule:
    return Rule(
        lambda layer, src: softmax(src, layer.dim, log) if serves(src) and src.dim() else None,
        lambda layer: "it names no dim" if layer.dim is None else None,
    )


def _lrn(layer: Any, src: Tensor) -> Any:
    fits = serves(src) and 3 <= src.dim() <= 5
    return lrn(src, layer.size, layer.alpha, layer.beta, layer.k) if fits else None


def _shuffle(layer: Any, src: Tensor) -> Any:
    fits = serves(src) and src.dim() > 2 and src.shape[1] > 0 and src.shape[1] % layer.groups == 0
    return shuffle(src, src.shape[1] // layer.groups) if fits else None


def _recurrent(layer: Any, src: Tensor, hx: Any = None) -> Any:
    if not serves(src, layer.weight_ih_l0) or src.dim() != 3:
        return None
    if layer.training and layer.dropout and layer.num_layers > 1:
        return None
    cell = {"LSTM": "lstm", "GRU": "lbr_gru"}.get(layer.mode, "vanilla")
    layers, hidden = layer.num_layers, layer.hidden_size
    directions = ("", "_reverse") if layer.bidirectional else ("",)

    def stacked(name: str, first: int, end: int) -> Tensor:
        """Layers, directions, gates, hidden, and for weights their inputs."""
        parts = [getattr(layer, f"{name}_l{i}{d}") for i in range(first, end) for d in directions]
        if cell == "lbr_gru":  # PyTorch's first two gates are in the other order.
            parts = [part.chunk(3)[gate] for part in parts for gate in (1, 0, 2)]
        joined = torch.cat(parts) if len(parts) > 1 else parts[0]
        return joined.unflatten(0, (end - first, len(directions), -1, hidden))

    def weights(name: str, first: int, end: int) -> Any:
        return stacked(name, first, end).permute(0, 1, 4, 2, 3) if end > first else None

    bias = None
    if layer.bias:
        bias, inner = stacked("bias_ih", 0, layers), stacked("bias_hh", 0, layers)
        if cell == "lbr_gru":
            bias = torch.cat([bias[:, :, :2] + inner[:, :, :2], bias[:, :, 2:], inner[:, :, 2:]], 2)
        else:
            bias = bias + inner
    states = [] if hx is None else hx if cell == "lstm" else [hx]
    states = [state.unflatten(0, (layers, len(directions))) for state in states]
    dst, h, c = rnn(
        cell,
        src.transpose(0, 1) if layer.batch_first else src,
        weights("weight_ih", 0, 1),
        weights("weight_hh", 0, layers),
        weights("weight_ih", 1, layers),
        bias,
        *states,
        activation="relu" if layer.mode == "RNN_RELU" else "tanh",
    )
    final = (h.flatten(0, 1), c.flatten(0, 1)) if cell == "lstm" else h.flatten(0, 1)
    return dst.transpose(0, 1) if layer.batch_first else dst, final


def _activation(describe: Any) -> Rule:
    def refusal(layer: Any) -> str | None:
        if describe(layer) is None:
            return "Treadle's function has no threshold"
        return "it works in place" if getattr(layer, "inplace", False) else None

    return Rule(lambda layer, src: eltwise(src, *describe(layer)) if serves(src) else None, refusal)


_RULES: dict[Any, Rule] = {
    nn.Linear: Rule(_linear, takes_tail=True),
    "transformers.pytorch_utils.Conv1D": Rule(
        lambda layer, src, tail=NO_TAIL: _linear(layer, src, tail, False), takes_tail=True
    ),
    nn.GroupNorm: Rule(_group_norm, takes_tail=True),
    nn.LayerNorm: Rule(_layer_norm, takes_tail=True),
    nn.RMSNorm: Rule(
        lambda layer, src, tail=NO_TAIL: _layer_norm(layer, src, tail, True), takes_tail=True
    ),
    nn.LocalResponseNorm: Rule(_lrn),
    nn.Softmax: _softmax(False),
    nn.LogSoftmax: _softmax(True),
    nn.PReLU: Rule(_prelu),
    nn.ChannelShuffle: Rule(_shuffle),
}
for _stock in (nn.Upsample, nn.UpsamplingNearest2d, nn.UpsamplingBilinear2d):
    _RULES[_stock] = Rule(_upsample, _upsample_refusal)
for _stock in (nn.RNN, nn.LSTM, nn.GRU):
    _RULES[_stock] = Rule(
        _recurrent,
        lambda layer: "it has a projection" if layer.proj_size else None,
        takes_state=True,
    )
for _axes in (1, 2, 3):
    for _name, _rule in {
        "Conv": Rule(_convolution, takes_tail=True, takes_norm=True),
        "ConvTranspose": Rule(_convolution, takes_tail=True, takes_norm=True),
        "BatchNorm": Rule(_batch_norm, takes_tail=True),
        "InstanceNorm": Rule(
            _instance_norm,
            lambda layer: "it tracks running statistics" if layer.track_running_stats else None,
            takes_tail=True,
        ),
        "MaxPool": _pooling(_axes, "max"),
        "AvgPool": _pooling(_axes, "average"),
        "AdaptiveMaxPool": _pooling(_axes, "max"),
        "AdaptiveAvgPool": _pooling(_axes, "average"),
    }.items():
        _RULES[getattr(nn, f"{_name}{_axes}d")] = _rule


def rule_of(stock: type) -> Rule | None:
    if describe := _activations.of_class(stock):
        return _activation(describe)
    return _activations.by_class(_RULES, stock)
