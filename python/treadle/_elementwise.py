"""Element-wise primitives, copies and conversions."""

from collections.abc import Sequence
from typing import Any, Literal, Unpack

from ._call import Bits, call, forward, out_or
from ._errors import InvalidArgument
from ._options import Activation, Array, DLPackArray, Output, Quantized, shape_of, with_parameters
from ._planning import New

Rounding = Literal["nearest_even", "toward_zero", "up", "down", "stochastic"]


def eltwise(src: Array, function: Activation, **output: Unpack[Output]) -> Array:
    """function(src), such as "gelu_erf" or ("clip", 0, 6)."""
    members = {"function": with_parameters("eltwise", function)}
    return forward("eltwise", {"src": src}, members, **output)


def eltwise_backward(
    diff_dst: Array,
    function: Activation,
    *,
    src: DLPackArray | None = None,
    dst: DLPackArray | None = None,
    out: Array | None = None,
) -> Array:
    """diff_dst * function'(src), from either `src` or `dst` of the forward pass."""
    inputs = {"diff_dst": diff_dst, "src": src, "dst": dst}
    members = {"function": with_parameters("eltwise_backward", function)}
    return call("eltwise_backward", inputs, {"diff_src": out_or(out)}, members)


def binary(
    alg: str,
    src0: Array | Quantized[Array],
    src1: DLPackArray | Quantized[Any] | float,
    *,
    condition: DLPackArray | None = None,
    **output: Unpack[Output],
) -> Array:
    """add, sub, mul, div, min, max, eq, ne, lt, le, gt, ge, or select with a `condition`."""
    inputs = {"src0": src0, "src1": src1, "condition": condition}
    return forward("binary", inputs, {"alg": alg}, **output)


def _sources(srcs: Sequence[Any]) -> dict[str, Any]:
    return {f"srcs[{i}]": src for i, src in enumerate(srcs)}


def sum(
    srcs: Sequence[Array],
    scales: Sequence[float] = (),
    *,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """scales[0] * srcs[0] + scales[1] * srcs[1] + ..., rounded once."""
    return forward("sum", _sources(srcs), {"scales": tuple(scales)}, dtype=dtype, out=out)


def prelu(src: Array, slope: DLPackArray | float, **output: Unpack[Output]) -> Array:
    """src where it is positive, and else src * slope. The slope broadcasts."""
    return forward("prelu", {"src": src, "slope": slope}, {}, **output)


def prelu_backward(
    diff_dst: Array, src: DLPackArray, slope: DLPackArray, *, out: Array | None = None
) -> tuple[Array, Array]:
    """diff_src and diff_slope."""
    inputs = {"diff_dst": diff_dst, "src": src, "slope": slope}
    diff_slope = New(axes=(len(shape_of(src)) - len(shape_of(slope)), None))
    outputs = {"diff_src": out_or(out), "diff_slope": diff_slope}
    return call("prelu_backward", inputs, outputs, {})


def concat(
    srcs: Sequence[Array | Quantized[Array]], axis: int = 1, **output: Unpack[Output]
) -> Array:
    """The sources one after another. Their types and layouts may differ."""
    return forward("concat", _sources(srcs), {"axis": _from_start(axis, srcs)}, **output)


def shuffle(src: Array, group_size: int, axis: int = 1, **output: Unpack[Output]) -> Array:
    """The first element of every group along the axis, then the second, and so on."""
    members = {"group_size": group_size, "axis": _from_start(axis, [src])}
    return forward("shuffle", {"src": src}, members, **output)


def shuffle_backward(
    diff_dst: Array, group_size: int, axis: int = 1, *, out: Array | None = None
) -> Array:
    """The inverse of `shuffle`."""
    members = {"group_size": group_size, "axis": _from_start(axis, [diff_dst])}
    return call("shuffle_backward", {"diff_dst": diff_dst}, {"diff_src": out_or(out)}, members)


def _from_start(axis: int, arrays: Sequence[Any]) -> int:
    rank = len(shape_of(arrays[0])) if len(arrays) else 0
    return axis + rank if -rank <= axis < 0 else axis


def reorder(
    src: Array | Quantized[Array],
    layout: Literal["row_major", "channels_last"] | None = None,
    *,
    rounding: Rounding = "nearest_even",
    overflow: Literal["standard", "saturate"] = "standard",
    seed: int | None = None,
    **output: Unpack[Output],
) -> Array:
    """A copy in another layout, type or quantization. Stochastic rounding needs a seed."""
    if (seed is None) == (rounding == "stochastic"):
        raise InvalidArgument(
            f"reorder: seed is {seed}; it must be given for stochastic rounding, and only then"
        )
    inputs = {"src": src, "seed": None if seed is None else Bits(seed % 2**64)}
    members = {"rounding": rounding, "overflow": overflow}
    return forward("reorder", inputs, members, None, New(like="src", order=layout), **output)


def convert(
    src: Array,
    dtype: Any,
    rounding: Rounding = "nearest_even",
    overflow: Literal["standard", "saturate"] = "standard",
    *,
    seed: int | None = None,
) -> Array:
    """Each element in another type, rounded once, with the bits that an NVIDIA GPU gives."""
    return reorder(src, rounding=rounding, overflow=overflow, seed=seed, dtype=dtype)
