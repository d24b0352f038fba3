"""Pooling, resampling and local response normalization. Axes are batch, channels and space."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, Unpack

from ._call import NEW, call, forward, out_or
from ._options import Array, DLPackArray, Output, PerAxis, per_axis, shape_of, window
from ._planning import New

PoolingAlg: TypeAlias = Literal["max", "average", "average_with_padding"]
ResamplingAlg: TypeAlias = Literal["nearest", "linear"]
Coordinates: TypeAlias = Literal["half_pixel", "align_corners", "asymmetric"]
LrnAlg: TypeAlias = Literal["across_channels", "within_channel"]


def _pooling_window(
    image: Any,
    kernel: PerAxis | None,
    strides: PerAxis,
    dilations: PerAxis,
    padding: PerAxis,
    padding_end: PerAxis | None,
    ceil_mode: bool,
) -> dict[str, Any]:
    members = {"ceil_mode": ceil_mode}
    # The library refuses these beside adaptive windows, so they are passed on only if they are set.
    if kernel is None and (strides, dilations, padding, padding_end) == (1, 1, 0, None):
        return members
    return {
        **members,
        **window(image, strides, dilations, padding, padding_end),
        "kernel": () if kernel is None else per_axis(kernel, image),
    }


def _resized(src: Any, size: PerAxis | None) -> New:
    return NEW if size is None else New(shape=shape_of(src)[:2] + per_axis(size, src), like="src")


def pooling(
    src: Array,
    alg: PoolingAlg = "max",
    kernel: PerAxis | None = None,
    *,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    padding: PerAxis = 0,
    padding_end: PerAxis | None = None,
    ceil_mode: bool = False,
    size: PerAxis | None = None,
    **output: Unpack[Output],
) -> Array:
    """Without a kernel, windows are adaptive: as many as `size` says, or else one."""
    members = _pooling_window(src, kernel, strides, dilations, padding, padding_end, ceil_mode)
    members["alg"] = alg
    return forward("pooling", {"src": src}, members, None, _resized(src, size), **output)


def max_pooling_with_indices(
    src: Array,
    kernel: PerAxis | None = None,
    *,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    padding: PerAxis = 0,
    padding_end: PerAxis | None = None,
    ceil_mode: bool = False,
    size: PerAxis | None = None,
    indices_out: Array | None = None,
    **output: Unpack[Output],
) -> tuple[Array, Array]:
    """dst, and where in its window each result was, which `pooling_backward` needs."""
    members = _pooling_window(src, kernel, strides, dilations, padding, padding_end, ceil_mode)
    members["save_indices"] = True
    indices = {"indices": out_or(indices_out)}
    return forward("pooling", {"src": src}, members, indices, _resized(src, size), **output)


def pooling_backward(
    diff_dst: Array,
    src_shape: Sequence[int],
    alg: PoolingAlg = "max",
    kernel: PerAxis | None = None,
    *,
    indices: DLPackArray | None = None,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    padding: PerAxis = 0,
    padding_end: PerAxis | None = None,
    ceil_mode: bool = False,
    out: Array | None = None,
) -> Array:
    """The gradient of `pooling`. For max it needs the indices."""
    members = _pooling_window(diff_dst, kernel, strides, dilations, padding, padding_end, ceil_mode)
    return call(
        "pooling_backward",
        {"diff_dst": diff_dst, "indices": indices},
        {"diff_src": out_or(out, New(shape=tuple(src_shape), like="diff_dst"))},
        {"alg": alg, **members},
    )


def resampling(
    src: Array,
    size: PerAxis,
    alg: ResamplingAlg = "nearest",
    *,
    coordinates: Coordinates = "half_pixel",
    **output: Unpack[Output],
) -> Array:
    """Resizes the spatial axes. PyTorch's "nearest" has the coordinates "asymmetric"."""
    members = {"size": per_axis(size, src), "alg": alg, "coordinates": coordinates}
    return forward("resampling", {"src": src}, members, **output)


def resampling_backward(
    diff_dst: Array,
    src_shape: Sequence[int],
    alg: ResamplingAlg = "nearest",
    *,
    coordinates: Coordinates = "half_pixel",
    out: Array | None = None,
) -> Array:
    """The gradient of `resampling`."""
    return call(
        "resampling_backward",
        {"diff_dst": diff_dst},
        {"diff_src": out_or(out, New(shape=tuple(src_shape), like="diff_dst"))},
        {"alg": alg, "coordinates": coordinates},
    )


def _lrn_members(
    size: int, alg: LrnAlg, alpha: float, beta: float, k: float, full_window: bool
) -> dict[str, Any]:
    return {
        "size": size,
        "alg": alg,
        "alpha": alpha,
        "beta": beta,
        "k": k,
        "full_window": full_window,
    }


def lrn(
    src: Array,
    size: int = 5,
    alg: LrnAlg = "across_channels",
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1,
    full_window: bool = False,
    **output: Unpack[Output],
) -> Array:
    """src * (k + alpha / n * the sum of src^2 over a window of n)^-beta"""
    members = _lrn_members(size, alg, alpha, beta, k, full_window)
    return forward("lrn", {"src": src}, members, **output)


def lrn_backward(
    diff_dst: Array,
    src: DLPackArray,
    size: int = 5,
    alg: LrnAlg = "across_channels",
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1,
    full_window: bool = False,
    out: Array | None = None,
) -> Array:
    """The gradient of `lrn`."""
    members = _lrn_members(size, alg, alpha, beta, k, full_window)
    inputs = {"diff_dst": diff_dst, "src": src}
    return call("lrn_backward", inputs, {"diff_src": out_or(out)}, members)
