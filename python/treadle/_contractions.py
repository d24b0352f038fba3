"""Matmul, inner product, convolution and deconvolution.

A gradient of weights returns diff_weights and diff_bias, which is None unless `bias` is set.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypedDict, Unpack

from ._call import call, forward, out_or
from ._options import Array, DLPackArray, Math, Output, PerAxis, Quantized, shape_of, window
from ._planning import New

Weights: TypeAlias = DLPackArray | Quantized[Any]


class Geometry(TypedDict, total=False):
    """A convolution's options. `padding` is at both ends, unless `padding_end` is given."""

    strides: PerAxis
    dilations: PerAxis
    padding: PerAxis
    padding_end: PerAxis | None
    groups: int
    math: Math


class GeometryAndOutput(Geometry, Output, total=False):
    pass


def _geometry(image: Any, options: Any) -> dict[str, Any]:
    """Takes `Geometry`'s keys out of the options."""
    take = options.pop
    members = window(
        image,
        take("strides", 1),
        take("dilations", 1),
        take("padding", 0),
        take("padding_end", None),
    )
    members["groups"] = take("groups", 1)
    members["math"] = take("math", "strict")
    return members


def _only_geometry(image: Any, options: Any) -> dict[str, Any]:
    members = _geometry(image, options)
    if options:
        raise TypeError(f"unexpected keyword argument {next(iter(options))!r}")
    return members


def _backward_data(
    primitive: str, diff_dst: Any, weights: Any, new: Any, members: dict[str, Any]
) -> Any:
    return call(primitive, {"diff_dst": diff_dst, "weights": weights}, {"diff_src": new}, members)


def _backward_weights(
    primitive: str, diff_dst: Any, src: Any, new: Any, bias: bool, members: dict[str, Any]
) -> Any:
    diff_bias = New(shape=shape_of(diff_dst)[1:2], like="diff_dst") if bias else None
    outputs = {"diff_weights": new, "diff_bias": diff_bias}
    return call(primitive, {"diff_dst": diff_dst, "src": src}, outputs, members)


def matmul(
    src: Array | Quantized[Array],
    weights: Weights,
    bias: DLPackArray | None = None,
    *,
    math: Math = "strict",
    **output: Unpack[Output],
) -> Array:
    """src @ weights + bias, for at least two axes each. Batch axes and the bias broadcast."""
    inputs = {"src": src, "weights": weights, "bias": bias}
    return forward("matmul", inputs, {"math": math}, **output)


def inner_product(
    src: Array | Quantized[Array],
    weights: Weights,
    bias: DLPackArray | None = None,
    *,
    math: Math = "strict",
    **output: Unpack[Output],
) -> Array:
    """src is (batch, inputs, space...), and the weights are (outputs, inputs, space...)."""
    inputs = {"src": src, "weights": weights, "bias": bias}
    return forward("inner_product", inputs, {"math": math}, **output)


def inner_product_backward_data(
    diff_dst: Array, weights: DLPackArray, *, math: Math = "strict", out: Array | None = None
) -> Array:
    """The gradient of `inner_product`'s source."""
    name = "inner_product_backward_data"
    return _backward_data(name, diff_dst, weights, out_or(out), {"math": math})


def inner_product_backward_weights(
    diff_dst: Array,
    src: DLPackArray,
    *,
    bias: bool = False,
    math: Math = "strict",
    out: Array | None = None,
) -> tuple[Array, Array | None]:
    """The gradients of `inner_product`'s weights and bias."""
    name = "inner_product_backward_weights"
    return _backward_weights(name, diff_dst, src, out_or(out), bias, {"math": math})


def convolution(
    src: Array | Quantized[Array],
    weights: Weights,
    bias: DLPackArray | None = None,
    **options: Unpack[GeometryAndOutput],
) -> Array:
    """src is (batch, channels, space...), and the weights are (out, in / groups, kernel...)."""
    members = _geometry(src, options)
    inputs = {"src": src, "weights": weights, "bias": bias}
    return forward("convolution", inputs, members, **options)  # type: ignore[misc]


def convolution_backward_data(
    diff_dst: Array,
    weights: DLPackArray,
    src_shape: Sequence[int],
    *,
    out: Array | None = None,
    **geometry: Unpack[Geometry],
) -> Array:
    """The gradient of `convolution`'s source."""
    new = out_or(out, New(shape=tuple(src_shape), like="diff_dst"))
    members = _only_geometry(diff_dst, geometry)
    return _backward_data("convolution_backward_data", diff_dst, weights, new, members)


def convolution_backward_weights(
    diff_dst: Array,
    src: DLPackArray,
    weights_shape: Sequence[int],
    *,
    bias: bool = False,
    out: Array | None = None,
    **geometry: Unpack[Geometry],
) -> tuple[Array, Array | None]:
    """The gradients of `convolution`'s weights and bias."""
    new = out_or(out, New(shape=tuple(weights_shape), like="src"))
    members = _only_geometry(src, geometry)
    return _backward_weights("convolution_backward_weights", diff_dst, src, new, bias, members)


def deconvolution(
    src: Array | Quantized[Array],
    weights: Weights,
    bias: DLPackArray | None = None,
    **options: Unpack[GeometryAndOutput],
) -> Array:
    """The transpose of `convolution`. The weights are (out, in / groups, kernel...) here too."""
    members = _geometry(src, options)
    inputs = {"src": src, "weights": weights, "bias": bias}
    return forward("deconvolution", inputs, members, **options)  # type: ignore[misc]


def deconvolution_backward_data(
    diff_dst: Array, weights: DLPackArray, *, out: Array | None = None, **geometry: Unpack[Geometry]
) -> Array:
    """The gradient of `deconvolution`'s source."""
    members = _only_geometry(diff_dst, geometry)
    return _backward_data("deconvolution_backward_data", diff_dst, weights, out_or(out), members)


def deconvolution_backward_weights(
    diff_dst: Array,
    src: DLPackArray,
    weights_shape: Sequence[int],
    *,
    bias: bool = False,
    out: Array | None = None,
    **geometry: Unpack[Geometry],
) -> tuple[Array, Array | None]:
    """The gradients of `deconvolution`'s weights and bias."""
    new = out_or(out, New(shape=tuple(weights_shape), like="src"))
    members = _only_geometry(src, geometry)
    return _backward_weights("deconvolution_backward_weights", diff_dst, src, new, bias, members)
