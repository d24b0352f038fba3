"""Recurrent networks, with the shapes of docs/primitives/rnn.md."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import treadle

from .. import _native
from ._operators import attach, math_of, operator, with_gradient

_INPUTS = "src_layer weights_layer weights_iter weights_deeper bias src_iter src_iter_c".split()


def _network(cell: str, activation: str, src_layer: Tensor, weights_iter: Tensor) -> dict[str, Any]:
    return {
        "cell": cell,
        "activation": activation,
        "direction": "concat" if weights_iter.shape[1] == 2 else "left_to_right",
        "join_each_layer": True,
        "math": math_of(src_layer, torch.backends.cudnn.rnn),
    }


def _results(cell: str, src_layer: Tensor, _: Tensor, weights_iter: Tensor, *__: Any) -> Any:
    layers, directions, _, _, hidden = weights_iter.shape
    steps, batch, _ = src_layer.shape
    states = (layers, directions, batch, hidden)
    return (
        src_layer.new_empty((steps, batch, directions * hidden)),
        src_layer.new_empty(states),
        src_layer.new_empty(states if cell == "lstm" else 0),
    )


def _run(cell: str, inputs: Sequence[Any], activation: str, training: bool) -> Any:
    src_layer, _, weights_iter, *_ = inputs
    network = _network(cell, activation, src_layer, weights_iter)
    *results, workspace = treadle.rnn(
        **dict(zip(_INPUTS, inputs, strict=True)), **network, training=training
    )
    results = [src_layer.new_empty(0) if r is None else _row_major(r, src_layer) for r in results]
    return (*results, workspace) if training else tuple(results)


def _row_major(result: Tensor, like: Tensor) -> Tensor:
    return result.to(like.dtype).contiguous()


@operator(_results, narrowed=_INPUTS[:4])
def rnn(
    cell: str,
    src_layer: Tensor,
    weights_layer: Tensor,
    weights_iter: Tensor,
    weights_deeper: Tensor | None = None,
    bias: Tensor | None = None,
    src_iter: Tensor | None = None,
    src_iter_c: Tensor | None = None,
    activation: str = "tanh",
) -> tuple[Tensor, Tensor, Tensor]:
    """dst_layer, dst_iter, and dst_iter_c, which is empty but for "lstm".

    Two directions are joined after each layer, as in PyTorch.
    """
    inputs = [src_layer, weights_layer, weights_iter, weights_deeper, bias, src_iter, src_iter_c]
    return _run(cell, inputs, activation, False)


def _with_workspace(cell: str, activation: str, inputs: Sequence[Any]) -> Any:
    src_layer, _, weights_iter, *_ = inputs
    members = _network(cell, activation, src_layer, weights_iter) | {"training": True}
    # Only the library knows the workspace's shape, so the sizes can't stay symbolic.
    for name, tensor in zip(_INPUTS, inputs, strict=True):
        if tensor is not None:
            members[name] = ([*map(int, tensor.shape)], [*map(int, tensor.stride())], "f32")
    workspace: Any = dict(_native.arguments("rnn", members))["workspace"]
    return *_results(cell, *inputs), src_layer.new_empty(workspace[0], dtype=torch.float32)


@operator(_with_workspace)
def rnn_forward(
    cell: str, activation: str, inputs: Sequence[Tensor | None]
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return _run(cell, inputs, activation, True)


@operator(lambda _, __, inputs, *___: [x.new_empty(x.shape) for x in inputs if x is not None])
def rnn_backward(
    cell: str,
    activation: str,
    inputs: Sequence[Tensor | None],
    workspace: Tensor,
    diffs: Sequence[Tensor],
) -> list[Tensor]:
    """A gradient for each input that is not None."""
    given: dict[str, Any] = dict(zip(_INPUTS, inputs, strict=True))
    gradients = treadle.rnn_backward(
        diff_dst_layer=diffs[0],
        diff_dst_iter=diffs[1],
        diff_dst_iter_c=diffs[2] if cell == "lstm" else None,
        workspace=workspace,
        **{name: tensor for name, tensor in given.items() if name != "bias"},
        **_network(cell, activation, given["src_layer"], given["weights_iter"]),
    )
    return [_row_major(getattr(gradients, name), x) for name, x in given.items() if x is not None]


@with_gradient(rnn)
def _rnn(cell: str, *arguments: Any) -> Any:
    *inputs, activation = arguments

    def gradients(*tensors: Any) -> list[Tensor | None]:
        diffs, workspace, inputs = tensors[:3], tensors[3], tensors[4:]
        found = iter(rnn_backward(cell, activation, inputs, workspace, diffs))
        return [None if tensor is None else next(found) for tensor in inputs]

    with torch.no_grad():
        *results, workspace = rnn_forward(cell, activation, inputs)
    return attach(tuple(results), inputs, [workspace, *inputs], gradients)
