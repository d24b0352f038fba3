"""Convolution and its transpose, with PyTorch's weights.

It gives activation(batch_norm(product + bias) + residual), in one pass.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import treadle

from .._errors import InvalidArgument
from ._elementwise import post_ops, reduction, unfused
from ._norms import batch_norm
from ._operators import attach, is_channels_last, math_of, new_image, operator, with_gradient
from ._windows import Axes, per_axis


class Geometry(NamedTuple):
    strides: list[int]
    padding: list[int]
    padding_end: list[int]
    dilations: list[int]
    groups: int

    @staticmethod
    def of(src: Tensor, weights: Tensor, *options: Any) -> "Geometry":
        strides, padding, padding_end, dilations, groups = options
        if src.dim() != weights.dim() or src.dim() < 3:
            raise InvalidArgument(
                f"convolution: src and weights have {src.dim()} and {weights.dim()} axes; "
                "they must have as many, from 3 to 5"
            )
        if groups < 1 or weights.shape[0] % groups:
            raise InvalidArgument(
                f"convolution: groups is {groups}; it must divide the weights' {weights.shape[0]}"
            )
        begin = per_axis(src, "convolution: padding", padding, 0, None)
        if padding_end is not None:
            padding_end = per_axis(src, "convolution: padding_end", padding_end, 0, None)
        return Geometry(
            per_axis(src, "convolution: strides", strides, 1),
            begin,
            begin if padding_end is None else padding_end,
            per_axis(src, "convolution: dilations", dilations, 1),
            groups,
        )


def result_shape(src: Tensor, weights: Tensor, geometry: Geometry, transposed: bool) -> list[int]:
    shape = [src.shape[0], weights.shape[1] * geometry.groups if transposed else weights.shape[0]]
    for size, kernel, stride, begin, end, dilation in zip(
        src.shape[2:], weights.shape[2:], *geometry[:4], strict=True
    ):
        extra = (kernel - 1) * dilation + 1 - begin - end
        count = (size - 1) * stride + extra if transposed else (size - extra) // stride + 1
        shape.append(max(count, 0))
    return shape


def _result(src: Tensor, weights: Tensor, geometry: Geometry, transposed: bool) -> Tensor:
    shape = result_shape(src, weights, geometry, transposed)
    return new_image(src, shape, is_channels_last(weights))


def _folded(
    bias: Tensor | None, mean: Tensor, variance: Tensor, scale: Any, shift: Any, epsilon: float
) -> tuple[Tensor, Tensor]:
    """A batch norm as a factor and a bias. Nothing is kept, so any update of them is seen."""
    steps: list[Any] = [("pow", 1, -0.5), ("mul", scale)][: 1 if scale is None else 2]
    factor = treadle.eltwise(variance, ("linear", 1, epsilon), post_ops=steps, dtype="f32")
    steps = [op for op in (("add", bias), ("mul", factor), ("add", shift)) if op[1] is not None]
    return factor, treadle.eltwise(mean, ("linear", -1, 0), post_ops=steps, dtype="f32")


@operator(
    lambda src, weights, _, *rest: _result(
        src, weights, Geometry.of(src, weights, *rest[:5]), rest[5]
    ),
    narrowed=("src", "weights"),
    replays=True,
)
def convolution(
    src: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    strides: Axes = None,
    padding: Axes = None,
    padding_end: Axes = None,
    dilations: Axes = None,
    groups: int = 1,
    transposed: bool = False,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    epsilon: float = 1e-5,
    residual: Tensor | None = None,
    activation: str | None = None,
    parameters: Sequence[float] | None = None,
) -> Tensor:
    """With `transposed`, a deconvolution. With a mean and a variance, a batch norm follows."""
    geometry = Geometry.of(src, weights, strides, padding, padding_end, dilations, groups)
    dst = _result(src, weights, geometry, transposed)
    channels = 1  # The axes of the weights that make up the result's channels.
    if transposed and groups == 1:
        weights = weights.transpose(0, 1)
    elif transposed:
        weights, channels = weights.unflatten(0, (groups, -1)).transpose(1, 2), 2
    factors: Any = weights
    if _has_norm(mean, variance, scale, shift):
        factor, bias = _folded(bias, mean, variance, scale, shift, epsilon)
        shape = (*weights.shape[:channels], *[1] * (weights.dim() - channels))
        factors = treadle.Quantized(weights, factor.view(shape))
    return (treadle.deconvolution if transposed else treadle.convolution)(
        src,
        factors,
        bias,
        **geometry._asdict(),
        math=math_of(src, torch.backends.cudnn.conv),
        post_ops=post_ops(residual, activation, parameters),
        out=dst,
    )


def _has_norm(mean: Any, variance: Any, scale: Any, shift: Any) -> bool:
    if mean is not None and variance is not None:
        return True
    if mean is None and variance is None and scale is None and shift is None:
        return False
    raise InvalidArgument("convolution: a batch norm must have both its mean and its variance")


@operator(lambda weights, *_: torch.empty_like(weights))
def convolution_backward_weights(
    weights: Tensor,
    src: Tensor,
    diff_dst: Tensor,
    strides: Sequence[int],
    padding: Sequence[int],
    padding_end: Sequence[int],
    dilations: Sequence[int],
    groups: int,
) -> Tensor:
    """`weights` gives only the shape, the type and the layout."""
    return treadle.convolution_backward_weights(
        diff_dst,
        src,
        weights.shape,
        **Geometry.of(src, weights, strides, padding, padding_end, dilations, groups)._asdict(),
        math=math_of(src, torch.backends.cudnn.conv),
        out=torch.empty_like(weights),
    )[0]


@with_gradient(convolution)
def _convolution(src: Tensor, weights: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    geometry, transposed = Geometry.of(src, weights, *rest[:5]), rest[5]
    norm, steps = rest[6:11], rest[11:]
    for_src, for_weights = src.requires_grad, weights.requires_grad
    for_bias = bias is not None and bias.requires_grad

    # Each of the two is the gradient of the other, with the same weights.
    def gradients(diff: Tensor, src: Tensor, weights: Tensor) -> list[Tensor | None]:
        # The fast kernels want one layout, and a gradient may come broadcast or transposed.
        if is_channels_last(diff) != last or 0 in diff.stride():
            diff = new_image(src, diff.shape, last).copy_(diff)
        diff_src = diff_weights = diff_bias = None
        if for_src:
            # A stride may have left the last positions of the source unread.
            reached = result_shape(diff, weights, geometry, not transposed)[2:]
            sizes = zip(geometry.padding_end, reached, src.shape[2:], strict=True)
            back = geometry._replace(padding_end=[end + got - size for end, got, size in sizes])
            diff_src = convolution(diff, weights, None, *back, not transposed)
        if for_weights:
            images = (diff, src) if transposed else (src, diff)
            diff_weights = convolution_backward_weights(weights, *images, *geometry)
        if for_bias:
            diff_bias = reduction(diff, "sum", [0, *range(2, diff.dim())]).view(-1)
        return [diff_src, diff_weights, diff_bias]

    with torch.no_grad():
        dst = convolution(src, weights, bias, *geometry, transposed)
    last = is_channels_last(src) or is_channels_last(weights)
    dst = attach(dst, [src, weights, bias], [src, weights], gradients)
    return unfused(batch_norm(dst, *norm) if _has_norm(*norm[:4]) else dst, *steps)
