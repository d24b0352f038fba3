"""Normalizations, softmax and reduction.

`mean` and `variance` are f32. Given to a forward function, they take the place of the computed
ones, and its gradient must then be told `supplied=True`. A gradient returns diff_src, diff_scale
and diff_shift; the last two have the scale's type, or f32 without one.
"""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, Unpack

from ._call import NEW, call, forward, out_or
from ._errors import InvalidArgument
from ._options import Array, DLPackArray, Output, Quantized, shape_of
from ._planning import New

Maybe: TypeAlias = DLPackArray | None
_BY_CHANNEL = New(axes=(1, 2))


def _statistics(supplied: bool) -> str:
    return "supplied" if supplied else "computed"


def _norm(
    primitive: str,
    inputs: dict[str, Any],
    members: dict[str, Any],
    mean: Maybe,
    variance: Maybe,
    output: Output,
    more_outputs: dict[str, Any] | None = None,
) -> Any:
    if mean is not None or variance is not None:
        members["statistics"] = "supplied"
        inputs.update(supplied_mean=mean, supplied_variance=variance)
    return forward(primitive, inputs, members, more_outputs, **output)


def group_norm(
    src: Array | Quantized[Array],
    groups: int,
    scale: Maybe = None,
    shift: Maybe = None,
    *,
    epsilon: float = 1e-5,
    mean: Maybe = None,
    variance: Maybe = None,
    **output: Unpack[Output],
) -> Array:
    """Normalizes each sample's groups of channels. Statistics are batch by groups."""
    inputs = {"src": src, "scale": scale, "shift": shift}
    members = {"groups": groups, "epsilon": epsilon}
    return _norm("group_norm", inputs, members, mean, variance, output)


def group_norm_with_statistics(
    src: Array,
    groups: int,
    scale: Maybe = None,
    shift: Maybe = None,
    *,
    epsilon: float = 1e-5,
    **output: Unpack[Output],
) -> tuple[Array, Array, Array]:
    """dst, mean and variance."""
    inputs = {"src": src, "scale": scale, "shift": shift}
    members = {"groups": groups, "epsilon": epsilon}
    return forward("group_norm", inputs, members, {"mean": NEW, "variance": NEW}, **output)


def group_norm_backward(
    diff_dst: Array,
    src: DLPackArray,
    groups: int,
    mean: DLPackArray,
    variance: DLPackArray,
    scale: Maybe = None,
    *,
    epsilon: float = 1e-5,
    supplied: bool = False,
    out: Array | None = None,
) -> tuple[Array, Array, Array]:
    """diff_src, diff_scale and diff_shift."""
    return call(
        "group_norm_backward",
        {"diff_dst": diff_dst, "src": src, "mean": mean, "variance": variance, "scale": scale},
        {"diff_src": out_or(out), "diff_scale": NEW, "diff_shift": NEW},
        {"groups": groups, "epsilon": epsilon, "statistics": _statistics(supplied)},
    )


def batch_norm(
    src: Array | Quantized[Array],
    scale: Maybe = None,
    shift: Maybe = None,
    *,
    epsilon: float = 1e-5,
    mean: Maybe = None,
    variance: Maybe = None,
    **output: Unpack[Output],
) -> Array:
    """Normalizes each channel over the batch."""
    inputs = {"src": src, "scale": scale, "shift": shift}
    return _norm("batch_norm", inputs, {"epsilon": epsilon}, mean, variance, output)


def batch_norm_with_statistics(
    src: Array,
    scale: Maybe = None,
    shift: Maybe = None,
    *,
    epsilon: float = 1e-5,
    **output: Unpack[Output],
) -> tuple[Array, Array, Array]:
    """dst, mean and the biased variance."""
    inputs = {"src": src, "scale": scale, "shift": shift}
    statistics = {"mean": _BY_CHANNEL, "variance": _BY_CHANNEL}
    return forward("batch_norm", inputs, {"epsilon": epsilon}, statistics, **output)


def batch_norm_backward(
    diff_dst: Array,
    src: DLPackArray,
    mean: DLPackArray,
    variance: DLPackArray,
    scale: Maybe = None,
    *,
    epsilon: float = 1e-5,
    supplied: bool = False,
    dst: Maybe = None,
    out: Array | None = None,
    residual_out: Maybe = None,
) -> tuple[Array, Array, Array]:
    """diff_src, diff_scale and diff_shift.

    Give `dst` if the forward pass ended in a ReLU. `residual_out` receives the gradient of what
    was added before that ReLU.
    """
    inputs = {"diff_dst": diff_dst, "src": src, "mean": mean, "variance": variance}
    outputs = {"diff_src": out_or(out), "diff_scale": _BY_CHANNEL, "diff_shift": _BY_CHANNEL}
    return call(
        "batch_norm_backward",
        {**inputs, "scale": scale, "dst": dst},
        {**outputs, "diff_residual": residual_out},
        {"epsilon": epsilon, "statistics": _statistics(supplied)},
    )[:3]


def layer_norm(
    src: Array | Quantized[Array],
    scale: Maybe = None,
    shift: Maybe = None,
    *,
    epsilon: float = 1e-5,
    axes: int = 1,
    rms: bool = False,
    mean: Maybe = None,
    variance: Maybe = None,
    residual: Maybe = None,
    sum_out: Maybe = None,
    **output: Unpack[Output],
) -> Array:
    """Normalizes src, or src + residual, over its last `axes` axes.

    `sum_out` receives src + residual, and may be either of them.
    """
    inputs = {"src": src, "scale": scale, "shift": shift, "residual": residual}
    members = {"epsilon": epsilon, "normalized_axes": axes, "rms": rms}
    return _norm("layer_norm", inputs, members, mean, variance, output, {"sum": sum_out})[0]


def rms_norm(
    src: Array | Quantized[Array],
    scale: Maybe = None,
    *,
    epsilon: float = 1e-5,
    axes: int = 1,
    **output: Unpack[Output],
) -> Array:
    """`layer_norm` with `rms`: there is no mean, and the variance is the mean of the squares."""
    return layer_norm(src, scale, epsilon=epsilon, axes=axes, rms=True, **output)


def layer_norm_with_statistics(
    src: Array,
    scale: Maybe = None,
    shift: Maybe = None,
    *,
    epsilon: float = 1e-5,
    axes: int = 1,
    rms: bool = False,
    **output: Unpack[Output],
) -> tuple[Array, Array | None, Array]:
    """dst, mean and variance. With `rms` the mean is None."""
    inputs = {"src": src, "scale": scale, "shift": shift}
    members = {"epsilon": epsilon, "normalized_axes": axes, "rms": rms}
    by_row = New(axes=(0, -axes))
    statistics = {"mean": None if rms else by_row, "variance": by_row}
    return forward("layer_norm", inputs, members, statistics, **output)


def layer_norm_backward(
    diff_dst: Array,
    src: DLPackArray,
    mean: Maybe,
    variance: DLPackArray,
    scale: Maybe = None,
    *,
    epsilon: float = 1e-5,
    axes: int = 1,
    rms: bool = False,
    supplied: bool = False,
    out: Array | None = None,
) -> tuple[Array, Array, Array]:
    """diff_src, diff_scale and diff_shift. After a residual, `src` is the sum."""
    by_column = New(axes=(-axes, None))
    return call(
        "layer_norm_backward",
        {"diff_dst": diff_dst, "src": src, "mean": mean, "variance": variance, "scale": scale},
        {"diff_src": out_or(out), "diff_scale": by_column, "diff_shift": by_column},
        {
            "epsilon": epsilon,
            "normalized_axes": axes,
            "rms": rms,
            "statistics": _statistics(supplied),
        },
    )


def softmax(
    src: Array | Quantized[Array],
    axis: int = -1,
    *,
    log: bool = False,
    masked_rows: Literal["nan", "zero"] = "nan",
    **output: Unpack[Output],
) -> Array:
    """Or its logarithm. `masked_rows` is the result for a row that is all minus infinity."""
    members = {"axis": axis, "log": log, "masked_rows": masked_rows}
    return forward("softmax", {"src": src}, members, **output)


def softmax_backward(
    diff_dst: Array,
    dst: DLPackArray,
    axis: int = -1,
    *,
    log: bool = False,
    out: Array | None = None,
) -> Array:
    """The gradient, from the forward pass's result."""
    inputs = {"diff_dst": diff_dst, "dst": dst}
    return call("softmax_backward", inputs, {"diff_src": out_or(out)}, {"axis": axis, "log": log})


def reduction(
    src: Array,
    alg: str = "sum",
    axes: int | Sequence[int] | None = None,
    *,
    p: float = 2,
    epsilon: float = 0,
    **output: Unpack[Output],
) -> Array:
    """Reduces the axes, or all, to the size 1 by sum, mean, min, max, mul or an Lp norm."""
    rank = len(shape_of(src))
    chosen = range(rank) if axes is None else [axes] if isinstance(axes, int) else axes
    if not all(-rank <= axis < rank for axis in chosen):
        raise InvalidArgument(f"reduction: axes is {axes}; src has {rank} axes")
    mask = sum({1 << axis % rank for axis in chosen})
    members = {"alg": alg, "axes": mask, "p": p, "epsilon": epsilon}
    return forward("reduction", {"src": src}, members, **output)
