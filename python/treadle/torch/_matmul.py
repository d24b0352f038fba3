"""Matmul and inner product. They give activation(product + bias + residual), in one pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import treadle

from .._errors import InvalidArgument
from ._elementwise import post_ops, reduction, unfused
from ._operators import attach, math_of, operator, with_gradient


def _product(src: Tensor, weights: Tensor, *_: Any) -> Tensor:
    if min(src.dim(), weights.dim()) < 2:
        raise InvalidArgument(
            f"matmul: src and weights have {src.dim()} and {weights.dim()} axes; "
            "they must have at least 2"
        )
    batch = src.shape[:-2]
    if weights.dim() > 2:
        batch = torch.broadcast_shapes(batch, weights.shape[:-2])
    return src.new_empty((*batch, src.shape[-2], weights.shape[-1]))


@operator(_product, narrowed=("src", "weights"), replays=True)
def matmul(
    src: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    activation: str | None = None,
    parameters: Sequence[float] | None = None,
) -> Tensor:
    """src @ weights. Batch axes, the bias and the residual broadcast."""
    dst = _product(src, weights)
    steps = post_ops(residual, activation, parameters)
    math = math_of(src, torch.backends.cuda.matmul)
    return treadle.matmul(src, weights, bias, math=math, post_ops=steps, out=dst)


@with_gradient(matmul)
def _matmul(src: Tensor, weights: Tensor, bias: Tensor | None, *steps: Any) -> Tensor:
    for_src, for_weights = src.requires_grad, weights.requires_grad
    bias_shape = bias.shape if bias is not None and bias.requires_grad else None

    def gradients(diff: Tensor, src: Tensor, weights: Tensor) -> list[Tensor | None]:
        diff_src = matmul(diff, weights.mT) if for_src else None
        diff_bias = None if bias_shape is None else _sum_to(diff, bias_shape)
        if not for_weights:
            return [diff_src, None, diff_bias]
        if weights.dim() == 2:
            src, diff = src.flatten(0, -2), diff.flatten(0, -2)
        # In the weights' own layout, which autograd would otherwise copy it to.
        transposed = weights.stride(-2) == 1
        return [
            diff_src,
            matmul(diff.mT, src).mT if transposed else matmul(src.mT, diff),
            diff_bias,
        ]

    with torch.no_grad():
        dst = matmul(src, weights, bias)
    return unfused(attach(dst, [src, weights, bias], [src, weights], gradients), *steps)


def _sum_to(diff: Tensor, shape: Sequence[int]) -> Tensor:
    sizes = [1] * (diff.dim() - len(shape)) + list(shape)
    axes = [axis for axis, size in enumerate(sizes) if size == 1]
    return reduction(diff, "sum", axes).view(shape) if axes else diff


def _inner_product(src: Tensor, weights: Tensor, *rest: Any) -> Tensor:
    return matmul(src.flatten(1), weights.flatten(1).T, *rest)


@operator(
    lambda src, weights, *_: src.new_empty((src.shape[0], weights.shape[0])),
    narrowed=("src", "weights"),
    replays=True,
)
def inner_product(
    src: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    activation: str | None = None,
    parameters: Sequence[float] | None = None,
) -> Tensor:
    """src is (batch, inputs, space...), and the weights are (outputs, inputs, space...)."""
    dst = src.new_empty((src.shape[0], weights.shape[0]))
    steps = post_ops(residual, activation, parameters)
    math = math_of(src, torch.backends.cuda.matmul)
    return treadle.inner_product(src, weights, bias, math=math, post_ops=steps, out=dst)


with_gradient(inner_product)(_inner_product)
