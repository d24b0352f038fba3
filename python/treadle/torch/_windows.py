"""Pooling, resampling and local response normalization. Lists have a value for each spatial axis."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import treadle

from .._errors import InvalidArgument
from ._operators import attach, new_image, operator, same_image, with_gradient

Axes = Sequence[int] | None


def per_axis(src: Tensor, what: str, values: Axes, usual: int, least: int | None = 1) -> list[int]:
    """Checked here, since a result's shape is worked out before the library sees the call."""
    count = src.dim() - 2
    if values is None:
        return [usual] * count
    if len(values) != count or (least is not None and count and min(values) < least):
        bound = "" if least is None else f" of at least {least}"
        raise InvalidArgument(f"{what} is {list(values)}; it must have {count} values{bound}")
    return list(values)


def _window(
    src: Tensor, kernel: Axes, strides: Axes, padding: Axes, dilations: Axes, ceil_mode: bool
) -> dict[str, Any]:
    if kernel is None:
        return {}
    return {
        "kernel": per_axis(src, "pooling: kernel", kernel, 1),
        "strides": per_axis(src, "pooling: strides", strides, 1),
        "padding": per_axis(src, "pooling: padding", padding, 0, None),
        "dilations": per_axis(src, "pooling: dilations", dilations, 1),
        "ceil_mode": ceil_mode,
    }


def _positions(axis: tuple[int, ...], ceil: bool) -> int:
    size, kernel, stride, padding, dilation = axis
    room = size + 2 * padding - (kernel - 1) * dilation - 1
    count = (room + (stride - 1 if ceil else 0)) // stride + 1
    return count - 1 if ceil and (count - 1) * stride >= size + padding else count


def _pooled(src: Tensor, _: str, *options: Any) -> Tensor:
    *window, size = options
    if members := _window(src, *window):
        *lists, ceil = members.values()
        sizes = [max(_positions(axis, ceil), 0) for axis in zip(src.shape[2:], *lists, strict=True)]
    else:
        sizes = per_axis(src, "pooling: size", size, 1, 0)
    return new_image(src, [*src.shape[:2], *sizes])


def _pooled_with_indices(src: Tensor, kernel: Axes, *options: Any) -> tuple[Tensor, Tensor]:
    dst = _pooled(src, "max", kernel, *options)
    small = kernel is not None and math.prod(kernel) <= 256
    return dst, torch.empty_like(dst, dtype=torch.uint8 if small else torch.int32)


@operator(_pooled, replays=True)
def pooling(
    src: Tensor,
    alg: str = "max",
    kernel: Axes = None,
    strides: Axes = None,
    padding: Axes = None,
    dilations: Axes = None,
    ceil_mode: bool = False,
    size: Axes = None,
) -> Tensor:
    """max, average or average_with_padding. Without a kernel there are `size` adaptive windows."""
    window = kernel, strides, padding, dilations, ceil_mode
    dst = _pooled(src, alg, *window, size)
    return treadle.pooling(src, alg, **_window(src, *window), out=dst)  # type: ignore[arg-type]


@operator(_pooled_with_indices)
def max_pooling_forward(
    src: Tensor,
    kernel: Axes,
    strides: Axes,
    padding: Axes,
    dilations: Axes,
    ceil_mode: bool,
    size: Axes,
) -> tuple[Tensor, Tensor]:
    window = kernel, strides, padding, dilations, ceil_mode
    dst, indices = _pooled_with_indices(src, *window, size)
    return treadle.max_pooling_with_indices(
        src, **_window(src, *window), out=dst, indices_out=indices
    )


def _resized(src: Tensor, size: Sequence[int], *_: Any) -> Tensor:
    return new_image(src, [*src.shape[:2], *size])


@operator(_resized, replays=True)
def pooling_backward(
    diff_dst: Tensor,
    src_size: Sequence[int],
    indices: Tensor | None,
    alg: str,
    kernel: Axes,
    strides: Axes,
    padding: Axes,
    dilations: Axes,
    ceil_mode: bool,
) -> Tensor:
    window = _window(diff_dst, kernel, strides, padding, dilations, ceil_mode)
    diff_src = _resized(diff_dst, src_size)
    return treadle.pooling_backward(
        diff_dst,
        diff_src.shape,
        alg,  # type: ignore[arg-type]
        **window,
        indices=indices,
        out=diff_src,
    )


@with_gradient(pooling)
def _pooling(src: Tensor, alg: str, *options: Any) -> Tensor:
    def gradients(diff: Tensor, indices: Tensor | None) -> list[Tensor]:
        return [pooling_backward(diff, size, indices, alg, *options[:-1])]

    size = src.shape[2:]
    with torch.no_grad():
        if alg == "max":
            dst, indices = max_pooling_forward(src, *options)
        else:
            dst, indices = pooling(src, alg, *options), None
    return attach(dst, [src], [indices], gradients)


@operator(_resized, replays=True)
def resampling(
    src: Tensor, size: Sequence[int], alg: str = "nearest", coordinates: str = "half_pixel"
) -> Tensor:
    """Resizes the spatial axes. PyTorch's "nearest" has the coordinates "asymmetric"."""
    options: Any = {"alg": alg, "coordinates": coordinates}
    dst = _resized(src, per_axis(src, "resampling: size", size, 1, 0))
    return treadle.resampling(src, size, **options, out=dst)


@operator(_resized, replays=True)
def resampling_backward(
    diff_dst: Tensor, src_size: Sequence[int], alg: str, coordinates: str
) -> Tensor:
    options: Any = {"alg": alg, "coordinates": coordinates}
    diff_src = _resized(diff_dst, src_size)
    return treadle.resampling_backward(diff_dst, diff_src.shape, **options, out=diff_src)


@with_gradient(resampling)
def _resampling(src: Tensor, size: Sequence[int], *options: Any) -> Tensor:
    with torch.no_grad():
        dst = resampling(src, size, *options)
    src_size = src.shape[2:]
    return attach(dst, [src], [], lambda diff: [resampling_backward(diff, src_size, *options)])


@operator(same_image, replays=True)
def lrn(src: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Across channels, with PyTorch's windows."""
    dst = same_image(src)
    return treadle.lrn(src, size, alpha=alpha, beta=beta, k=k, full_window=True, out=dst)


@operator(same_image, replays=True)
def lrn_backward(
    src: Tensor, diff_dst: Tensor, size: int, alpha: float, beta: float, k: float
) -> Tensor:
    return treadle.lrn_backward(
        diff_dst, src, size, alpha=alpha, beta=beta, k=k, full_window=True, out=same_image(src)
    )


@with_gradient(lrn)
def _lrn(src: Tensor, *options: Any) -> Tensor:
    with torch.no_grad():
        dst = lrn(src, *options)
    return attach(dst, [src], [src], lambda diff, src: [lrn_backward(src, diff, *options)])
