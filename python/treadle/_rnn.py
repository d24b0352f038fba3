"""Recurrent networks, with the shapes of docs/primitives/rnn.md."""

from typing import Any, Generic, Literal, NamedTuple, TypeAlias

from ._call import NEW, call
from ._options import Array, DLPackArray, Math

Maybe: TypeAlias = DLPackArray | None
Cell: TypeAlias = Literal["vanilla", "lstm", "gru", "lbr_gru"]
Direction: TypeAlias = Literal["left_to_right", "right_to_left", "concat", "sum"]


class RnnResult(NamedTuple, Generic[Array]):
    dst_layer: Array
    dst_iter: Array
    dst_iter_c: Array | None  # For "lstm".
    workspace: Array | None  # With `training`.


class RnnGradients(NamedTuple, Generic[Array]):
    src_layer: Array
    src_iter: Array
    src_iter_c: Array | None  # For "lstm".
    weights_layer: Array
    weights_deeper: Array | None  # If there are such weights.
    weights_iter: Array
    bias: Array


def rnn(
    cell: Cell,
    src_layer: Array,
    weights_layer: DLPackArray,
    weights_iter: DLPackArray,
    bias: Maybe = None,
    *,
    src_iter: Maybe = None,
    src_iter_c: Maybe = None,
    weights_deeper: Maybe = None,
    lengths: Maybe = None,
    direction: Direction = "left_to_right",
    join_each_layer: bool = False,
    activation: Literal["tanh", "relu", "logistic"] = "tanh",
    negative_slope: float = 0,
    math: Math = "strict",
    training: bool = False,
    data_scale: float = 1,
    data_zero_point: float = 0,
    weights_scale: DLPackArray | float | None = None,
) -> RnnResult[Array]:
    """A stack of recurrent layers. The last three arguments are for 8 bits."""
    inputs = {
        "src_layer": src_layer,
        "weights_layer": weights_layer,
        "weights_iter": weights_iter,
        "weights_deeper": weights_deeper,
        "bias": bias,
        "src_iter": src_iter,
        "src_iter_c": src_iter_c,
        "lengths": lengths,
        "weights_quantization.scale": weights_scale,
    }
    outputs = {
        "dst_layer": NEW,
        "dst_iter": NEW,
        "dst_iter_c": NEW if cell == "lstm" else None,
        "workspace": NEW if training else None,
    }
    members = _network(cell, direction, join_each_layer, activation, negative_slope, math, lengths)
    members.update(training=training, data_scale=data_scale, data_zero_point=data_zero_point)
    return RnnResult(*call("rnn", inputs, outputs, members))


def rnn_backward(
    cell: Cell,
    diff_dst_layer: Array,
    workspace: DLPackArray,
    src_layer: DLPackArray,
    weights_layer: DLPackArray,
    weights_iter: DLPackArray,
    *,
    diff_dst_iter: Maybe = None,
    diff_dst_iter_c: Maybe = None,
    src_iter: Maybe = None,
    src_iter_c: Maybe = None,
    weights_deeper: Maybe = None,
    lengths: Maybe = None,
    direction: Direction = "left_to_right",
    join_each_layer: bool = False,
    activation: Literal["tanh", "relu", "logistic"] = "tanh",
    negative_slope: float = 0,
    math: Math = "strict",
) -> RnnGradients[Array]:
    """The gradients of `rnn`, whose arguments of the same names it must repeat."""
    inputs = {
        "diff_dst_layer": diff_dst_layer,
        "diff_dst_iter": diff_dst_iter,
        "diff_dst_iter_c": diff_dst_iter_c,
        "workspace": workspace,
        "src_layer": src_layer,
        "weights_layer": weights_layer,
        "weights_iter": weights_iter,
        "weights_deeper": weights_deeper,
        "src_iter": src_iter,
        "src_iter_c": src_iter_c,
        "lengths": lengths,
    }
    absent = {"src_iter_c": cell != "lstm", "weights_deeper": weights_deeper is None}
    outputs = {f"diff_{name}": None if absent.get(name) else NEW for name in RnnGradients._fields}
    members = _network(cell, direction, join_each_layer, activation, negative_slope, math, lengths)
    return RnnGradients(*call("rnn_backward", inputs, outputs, members))


def _network(
    cell: str,
    direction: str,
    join_each_layer: bool,
    activation: str,
    negative_slope: float,
    math: str,
    lengths: Maybe,
) -> dict[str, Any]:
    return {
        "cell": cell,
        "direction": direction,
        "join_each_layer": join_each_layer,
        "activation": activation,
        "negative_slope": negative_slope,
        "math": math,
        "variable_lengths": lengths is not None,
    }
