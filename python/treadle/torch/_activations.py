"""PyTorch's activations as Treadle's functions: (name, parameters), or None where there is none."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

Activation = tuple[str, tuple[float, ...]]


def _gelu(approximate: str = "none") -> Activation:
    return "gelu_tanh" if approximate == "tanh" else "gelu_erf", ()


def _softplus(layer: Any) -> Activation | None:
    # Past the usual threshold the function is the identity within f32's rounding.
    return ("soft_relu", (layer.beta,)) if layer.threshold >= 20 else None


_OF_LAYER: dict[Any, Callable[[Any], Activation | None]] = {
    nn.ELU: lambda layer: ("elu", (layer.alpha,)),
    nn.GELU: lambda layer: _gelu(layer.approximate),
    nn.Hardsigmoid: lambda _: ("hardsigmoid", ()),
    nn.Hardswish: lambda _: ("hardswish", ()),
    nn.Hardtanh: lambda layer: ("clip_v2", (layer.min_val, layer.max_val)),
    nn.LeakyReLU: lambda layer: ("relu", (layer.negative_slope,)),
    nn.Mish: lambda _: ("mish", ()),
    nn.ReLU: lambda _: ("relu", ()),
    nn.ReLU6: lambda layer: ("clip_v2", (layer.min_val, layer.max_val)),
    nn.SiLU: lambda _: ("swish", ()),
    nn.Sigmoid: lambda _: ("logistic", ()),
    nn.Softplus: _softplus,
    nn.Tanh: lambda _: ("tanh", ()),
    # By name, since that package need not be installed.
    "transformers.activations.FastGELUActivation": lambda _: _gelu("tanh"),
    "transformers.activations.GELUActivation": lambda _: _gelu(),
    "transformers.activations.GELUTanh": lambda _: _gelu("tanh"),
    "transformers.activations.NewGELUActivation": lambda _: _gelu("tanh"),
    "transformers.activations.QuickGELUActivation": lambda _: ("swish", (1.702,)),
    "transformers.activations.SiLUActivation": lambda _: ("swish", ()),
}

# Each takes the function's arguments after the first.
_OF_FUNCTION: dict[Any, Callable[..., Activation | None]] = {
    functional.elu: lambda alpha=1.0, inplace=False: ("elu", (alpha,)),
    functional.gelu: _gelu,
    functional.hardsigmoid: lambda inplace=False: ("hardsigmoid", ()),
    functional.hardswish: lambda inplace=False: ("hardswish", ()),
    functional.leaky_relu: lambda negative_slope=0.01, inplace=False: ("relu", (negative_slope,)),
    functional.mish: lambda inplace=False: ("mish", ()),
    functional.relu: lambda inplace=False: ("relu", ()),
    functional.relu6: lambda inplace=False: ("clip_v2", (0.0, 6.0)),
    functional.silu: lambda inplace=False: ("swish", ()),
    torch.relu: lambda: ("relu", ()),
    torch.relu_: lambda: ("relu", ()),
    torch.sigmoid: lambda: ("logistic", ()),
    torch.tanh: lambda: ("tanh", ()),
    # Diffusion models divide each block's output by a number, which is usually 1.
    operator.truediv: lambda divisor: (
        ("linear", (1 / divisor, 0.0)) if abs(math.frexp(divisor)[0]) == 0.5 else None
    ),
}


def by_class(table: dict[Any, Any], stock: type) -> Any:
    """Subclasses are not found, since they may compute something else."""
    return table.get(stock) or table.get(f"{stock.__module__}.{stock.__qualname__}")


def of_class(stock: type) -> Any:
    """What gives the activation of a layer of this class."""
    return by_class(_OF_LAYER, stock)


def of_call(function: Any, args: Any, kwargs: Any) -> Activation | None:
    describe = next((d for known, d in _OF_FUNCTION.items() if known is function), None)
    try:
        return describe(*args, **kwargs) if describe else None
    except TypeError:  # Such as `out=`.
        return None
