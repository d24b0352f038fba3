"""Normalizations and softmax. A norm gives activation(normalized + residual), in one pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import treadle

from ._elementwise import post_ops, unfused
from ._operators import attach, operator, same_image, same_rows, with_gradient


def _with_statistics(dst: Tensor, shape: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    return dst, dst.new_empty(shape, dtype=torch.float32), dst.new_empty(shape, dtype=torch.float32)


def _with_parameters(diff_src: Tensor, scale: Tensor | None, shape: Sequence[int]) -> Any:
    dtype = torch.float32 if scale is None else scale.dtype
    return diff_src, diff_src.new_empty(shape, dtype=dtype), diff_src.new_empty(shape, dtype=dtype)


def _by_channel(diff_dst: Tensor, src: Tensor, scale: Tensor | None, *_: Any) -> Any:
    return _with_parameters(same_image(src), scale, src.shape[1:2])


def _attach_norm(
    dst: Tensor, inputs: Sequence[Any], statistics: Sequence[Any], backward: Any, *options: Any
) -> Tensor:
    """The inputs are src, scale and shift."""
    saved = [*inputs[:2], *statistics]
    return attach(dst, inputs, saved, lambda *tensors: backward(*tensors, *options))


@operator(same_image, widened=True, replays=True)
def group_norm(
    src: Tensor,
    groups: int,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    epsilon: float = 1e-5,
    residual: Tensor | None = None,
    activation: str | None = None,
    parameters: Sequence[float] | None = None,
) -> Tensor:
    """Normalizes each sample's groups of channels."""
    steps = post_ops(residual, activation, parameters)
    return treadle.group_norm(
        src, groups, scale, shift, epsilon=epsilon, post_ops=steps, out=same_image(src)
    )


@operator(lambda src, groups, *_: _with_statistics(same_image(src), (src.shape[0], groups)))
def group_norm_forward(
    src: Tensor, groups: int, scale: Tensor | None, shift: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    return treadle.group_norm_with_statistics(
        src, groups, scale, shift, epsilon=epsilon, out=same_image(src)
    )


@operator(_by_channel)
def group_norm_backward(
    diff_dst: Tensor,
    src: Tensor,
    scale: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    groups: int,
    epsilon: float,
) -> tuple[Tensor, Tensor, Tensor]:
    return treadle.group_norm_backward(
        diff_dst, src, groups, mean, variance, scale, epsilon=epsilon, out=same_image(src)
    )


@with_gradient(group_norm)
def _group_norm(
    src: Tensor, groups: int, scale: Any, shift: Any, epsilon: float, *steps: Any
) -> Tensor:
    with torch.no_grad():
        dst, *statistics = group_norm_forward(src, groups, scale, shift, epsilon)
    dst = _attach_norm(dst, [src, scale, shift], statistics, group_norm_backward, groups, epsilon)
    return unfused(dst, *steps)


@operator(same_image, replays=True)
def batch_norm(
    src: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    epsilon: float = 1e-5,
    residual: Tensor | None = None,
    activation: str | None = None,
    parameters: Sequence[float] | None = None,
) -> Tensor:
    """Normalizes each channel by the given statistics, which get no gradient."""
    steps = post_ops(residual, activation, parameters)
    dst = same_image(src)
    return treadle.batch_norm(
        src, scale, shift, epsilon=epsilon, mean=mean, variance=variance, post_ops=steps, out=dst
    )


@operator(lambda src, *_: _with_statistics(same_image(src), src.shape[1:2]))
def batch_norm_training(
    src: Tensor, scale: Tensor | None = None, shift: Tensor | None = None, epsilon: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    """dst, and the batch's mean and biased variance, which have no gradient."""
    return treadle.batch_norm_with_statistics(
        src, scale, shift, epsilon=epsilon, out=same_image(src)
    )


@operator(_by_channel)
def batch_norm_backward(
    diff_dst: Tensor,
    src: Tensor,
    scale: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
    supplied: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    diff_src = same_image(src)
    return treadle.batch_norm_backward(
        diff_dst, src, mean, variance, scale, epsilon=epsilon, supplied=supplied, out=diff_src
    )


@with_gradient(batch_norm)
def _batch_norm(
    src: Tensor, mean: Tensor, variance: Tensor, scale: Any, shift: Any, epsilon: float, *steps: Any
) -> Tensor:
    with torch.no_grad():
        dst = batch_norm(src, mean, variance, scale, shift, epsilon)
        # A later pass in training mode may update running statistics before this one's gradient.
        statistics = [tensor.to(torch.float32, copy=True) for tensor in (mean, variance)]
    dst = _attach_norm(dst, [src, scale, shift], statistics, batch_norm_backward, epsilon, True)
    return unfused(dst, *steps)


@with_gradient(batch_norm_training)
def _batch_norm_training(src: Tensor, scale: Any, shift: Any, epsilon: float) -> Any:
    with torch.no_grad():
        dst, *statistics = batch_norm_training(src, scale, shift, epsilon)
    dst = _attach_norm(dst, [src, scale, shift], statistics, batch_norm_backward, epsilon, False)
    return dst, *statistics


@operator(same_rows, widened=True, replays=True)
def layer_norm(
    src: Tensor,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    epsilon: float = 1e-5,
    axes: int = 1,
    rms: bool = False,
    residual: Tensor | None = None,
    activation: str | None = None,
    parameters: Sequence[float] | None = None,
) -> Tensor:
    """Normalizes over the last `axes` axes. With `rms` there is no mean."""
    steps = post_ops(residual, activation, parameters)
    return treadle.layer_norm(
        src, scale, shift, epsilon=epsilon, axes=axes, rms=rms, post_ops=steps, out=same_rows(src)
    )


@operator(lambda src, axes, *_: _with_statistics(same_rows(src), src.shape[:-axes]))
def layer_norm_forward(
    src: Tensor, axes: int, scale: Tensor | None, shift: Tensor | None, epsilon: float, rms: bool
) -> tuple[Tensor, Tensor, Tensor]:
    dst, mean, variance = treadle.layer_norm_with_statistics(
        src, scale, shift, epsilon=epsilon, axes=axes, rms=rms, out=same_rows(src)
    )
    return dst, torch.zeros_like(variance) if mean is None else mean, variance


@operator(
    lambda _, src, scale, mean, *__: _with_parameters(
        same_rows(src), scale, src.shape[mean.dim() :]
    )
)
def layer_norm_backward(
    diff_dst: Tensor,
    src: Tensor,
    scale: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
    rms: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    axes, diff_src = src.dim() - mean.dim(), same_rows(src)
    center = None if rms else mean
    return treadle.layer_norm_backward(
        diff_dst, src, center, variance, scale, epsilon=epsilon, axes=axes, rms=rms, out=diff_src
    )


@with_gradient(layer_norm)
def _layer_norm(
    src: Tensor, scale: Any, shift: Any, epsilon: float, axes: int, rms: bool, *steps: Any
) -> Tensor:
    with torch.no_grad():
        dst, *statistics = layer_norm_forward(src, axes, scale, shift, epsilon, rms)
    dst = _attach_norm(dst, [src, scale, shift], statistics, layer_norm_backward, epsilon, rms)
    return unfused(dst, *steps)


@operator(same_rows, widened=True, replays=True)
def softmax(src: Tensor, axis: int = -1, log: bool = False) -> Tensor:
    """Or its logarithm."""
    return treadle.softmax(src, axis, log=log, out=same_rows(src))


@operator(same_rows, replays=True)
def softmax_backward(diff_dst: Tensor, dst: Tensor, axis: int, log: bool) -> Tensor:
    return treadle.softmax_backward(diff_dst, dst, axis, log=log, out=same_rows(diff_dst))


@with_gradient(softmax)
def _softmax(src: Tensor, *options: Any) -> Tensor:
    with torch.no_grad():
        dst = softmax(src, *options)
    return attach(dst, [src], [dst], lambda *tensors: [softmax_backward(*tensors, *options)])
