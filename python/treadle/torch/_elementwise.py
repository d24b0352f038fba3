"""Element-wise operators, copies and reduction, and the steps that other operators fuse."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import treadle

from ._operators import attach, new_image, operator, same_image, same_layout, with_gradient


def _function(name: str, parameters: Sequence[float] | None) -> Any:
    return (name, *(parameters or ()))


def post_ops(
    residual: Tensor | None, activation: str | None, parameters: Sequence[float] | None
) -> list[Any]:
    steps: list[Any] = [] if residual is None else [("add", residual)]
    return steps if activation is None else [*steps, _function(activation, parameters)]


def unfused(
    dst: Tensor, residual: Tensor | None, activation: str | None, parameters: Sequence[float] | None
) -> Tensor:
    """The same steps as `post_ops`, one by one, since their gradients need what lies between."""
    if residual is not None:
        dst = (dst + residual).to(dst.dtype)
    return dst if activation is None else eltwise(dst, activation, parameters)


@operator(same_layout, replays=True)
def eltwise(src: Tensor, function: str, parameters: Sequence[float] | None = None) -> Tensor:
    """function(src). The parameters are its alpha and beta."""
    return treadle.eltwise(src, _function(function, parameters), out=same_layout(src))


@operator(same_layout, replays=True)
def eltwise_backward(
    src: Tensor, diff_dst: Tensor, function: str, parameters: Sequence[float] | None
) -> Tensor:
    activation = _function(function, parameters)
    return treadle.eltwise_backward(diff_dst, activation, src=src, out=same_layout(src))


@with_gradient(eltwise)
def _eltwise(src: Tensor, *function: Any) -> Tensor:
    with torch.no_grad():
        dst = eltwise(src, *function)
    return attach(dst, [src], [src], lambda diff, src: [eltwise_backward(src, diff, *function)])


def _binary_result(alg: str, src0: Tensor, src1: Tensor, condition: Tensor | None) -> Tensor:
    shapes = [tensor.shape for tensor in (src0, src1, condition) if tensor is not None]
    return new_image(src0, torch.broadcast_shapes(*shapes), dtype=torch.result_type(src0, src1))


@operator(_binary_result)
def binary(alg: str, src0: Tensor, src1: Tensor, condition: Tensor | None = None) -> Tensor:
    """add, sub, mul, div, min, max, a comparison that gives 1 or 0, or select."""
    dst = _binary_result(alg, src0, src1, condition)
    return treadle.binary(alg, src0, src1, condition=condition, out=dst)


@with_gradient(binary)
def _binary(alg: str, src0: Tensor, src1: Tensor, condition: Tensor | None) -> Tensor:
    # Autograd sums each gradient over the axes along which its input was broadcast.
    def gradients(diff: Tensor, *saved: Tensor) -> list[Tensor]:
        if alg in ("add", "sub"):
            return [diff, diff if alg == "add" else -diff]
        a, b, condition = saved
        if alg == "mul":
            return [diff * b, diff * a]
        if alg == "div":
            return [diff / b, -diff * (a / b / b)]
        if alg == "select":
            first = torch.where(condition != 0, diff, 0)
            return [first, torch.where(condition != 0, 0, diff)]
        shared = torch.where(a == b, diff / 2, diff)
        less, more = shared.masked_fill(a > b, 0), shared.masked_fill(a < b, 0)
        return [less, more] if alg == "min" else [more, less]

    with torch.no_grad():
        dst = binary(alg, src0, src1, condition)
    if alg in ("eq", "ne", "lt", "le", "gt", "ge"):
        return dst
    saved = [] if alg in ("add", "sub") else [src0, src1, condition]
    return attach(dst, [src0, src1], saved, gradients)


@operator(lambda srcs, _: same_layout(srcs[0]))
def sum(srcs: Sequence[Tensor], scales: Sequence[float] | None = None) -> Tensor:
    """scales[0] * srcs[0] + scales[1] * srcs[1] + ..., rounded once."""
    return treadle.sum(srcs, scales or (), out=same_layout(srcs[0]))


@with_gradient(sum)
def _sum(srcs: Sequence[Tensor], scales: Sequence[float] | None) -> Tensor:
    with torch.no_grad():
        dst = sum(srcs, scales)
    factors = scales or [1] * len(srcs)
    return attach(dst, srcs, [], lambda diff: [diff if f == 1 else diff * f for f in factors])


@operator(same_layout, narrowed=("src", "slope"), replays=True)
def prelu(src: Tensor, slope: Tensor) -> Tensor:
    """src where it is positive, and else src * slope. The slope broadcasts."""
    return treadle.prelu(src, slope, out=same_layout(src))


@operator(lambda src, slope, _: (same_layout(src), slope.new_empty(slope.shape)))
def prelu_backward(src: Tensor, slope: Tensor, diff_dst: Tensor) -> tuple[Tensor, Tensor]:
    diff_src, diff_slope = treadle.prelu_backward(diff_dst, src, slope, out=same_layout(src))
    return diff_src, diff_slope.contiguous()


@with_gradient(prelu)
def _prelu(src: Tensor, slope: Tensor) -> Tensor:
    with torch.no_grad():
        dst = prelu(src, slope)
    return attach(
        dst, [src, slope], [src, slope], lambda diff, *saved: prelu_backward(*saved, diff)
    )


def _joined(srcs: Sequence[Tensor], axis: int) -> Tensor:
    shape = list(srcs[0].shape)
    for src in srcs[1:]:
        shape[axis] += src.shape[axis]
    return new_image(srcs[0], shape)


@operator(_joined)
def concat(srcs: Sequence[Tensor], axis: int = 1) -> Tensor:
    """The sources one after another, in the first one's type."""
    return treadle.concat(srcs, axis, out=_joined(srcs, axis))


@with_gradient(concat)
def _concat(srcs: Sequence[Tensor], axis: int) -> Tensor:
    with torch.no_grad():
        dst = concat(srcs, axis)
    sizes = [src.shape[axis] for src in srcs]
    return attach(dst, srcs, [], lambda diff: diff.split(sizes, axis))


@operator(same_image)
def shuffle(src: Tensor, group_size: int, axis: int = 1) -> Tensor:
    """The first element of every group along the axis, then the second, and so on."""
    return treadle.shuffle(src, group_size, axis, out=same_image(src))


@with_gradient(shuffle)
def _shuffle(src: Tensor, group_size: int, axis: int) -> Tensor:
    with torch.no_grad():
        dst = shuffle(src, group_size, axis)
    groups = src.shape[axis] // group_size
    return attach(dst, [src], [], lambda diff: [shuffle(diff, groups, axis)])


def _reordered(src: Tensor, dtype: torch.dtype | None, channels_last: bool) -> Tensor:
    if not channels_last or src.dim() < 3:
        return src.new_empty(src.shape, dtype=dtype)
    order = [0, *range(2, src.dim()), 1]
    return torch.empty_permuted(src.shape, order, dtype=dtype or src.dtype, device=src.device)


@operator(_reordered)
def reorder(src: Tensor, dtype: torch.dtype | None = None, channels_last: bool = False) -> Tensor:
    """A copy in another type, row-major or with channels last."""
    return treadle.reorder(src, out=_reordered(src, dtype, channels_last))


@with_gradient(reorder)
def _reorder(src: Tensor, *options: Any) -> Tensor:
    with torch.no_grad():
        dst = reorder(src, *options)
    return attach(dst, [src], [], lambda diff: [diff])


def _reduced(src: Tensor, _: str, axes: Sequence[int] | None, *__: Any) -> Tensor:
    shape = list(src.shape)
    for axis in range(src.dim()) if axes is None else axes:
        shape[axis] = 1
    return src.new_empty(shape)


@operator(_reduced)
def reduction(
    src: Tensor,
    alg: str = "sum",
    axes: Sequence[int] | None = None,
    p: float = 2.0,
    epsilon: float = 0.0,
) -> Tensor:
    """Reduces the axes, or all, to the size 1 by sum, mean, min, max, mul or an Lp norm."""
    return treadle.reduction(src, alg, axes, p=p, epsilon=epsilon, out=_reduced(src, alg, axes))


@with_gradient(reduction)
def _reduction(src: Tensor, alg: str, axes: Any, p: float, epsilon: float) -> Tensor:
    def slopes(src: Tensor, dst: Tensor) -> Tensor:
        if alg in ("min", "max"):
            chosen = (src == dst).float()
            return chosen / reduction(chosen, "sum", axes)
        if alg == "mul":
            zero = src == 0
            rest = src.masked_fill(zero, 1)
            other_zeros = reduction(zero.float(), "sum", axes) - zero.float()
            return (reduction(rest, "mul", axes) / rest).masked_fill(other_zeros > 0, 0)
        powered = "power_p" in alg
        ratio = src.abs() if powered else (src.abs() / dst).masked_fill(dst == 0, 0)
        slope = src.sign() * ratio ** (p - 1) * (p if powered else 1)
        if alg.endswith("_max"):
            return slope * (reduction(src.float(), "norm_lp_power_p_sum", axes, p) >= epsilon)
        return slope

    with torch.no_grad():
        dst = reduction(src, alg, axes, p, epsilon)
    if alg in ("sum", "mean"):
        shape = src.shape
        count = src.numel() // max(dst.numel(), 1) if alg == "mean" else 1
        return attach(dst, [src], [], lambda diff: [(diff / count).expand(shape)])
    return attach(dst, [src], [src, dst], lambda diff, *saved: [diff * slopes(*saved)])
