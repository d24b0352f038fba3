"""Registers a function as an operator `torch.ops.treadle.NAME`, and what operators share."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import Unsupported
from ._replay import replayed

Function = Callable[..., Any]

_LIBRARY = torch.library.Library("treadle", "DEF")
_with_gradient: dict[str, Function] = {}
_kernels: dict[Any, Function] = {}
_DEVICES = (torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA)


def operator(
    fake: Function, *, narrowed: Sequence[str] = (), widened: bool = False, replays: bool = False
) -> Callable[[Function], Function]:
    """`fake` takes the same arguments and allocates the same results, for any symbolic shape.

    Autocast casts the `narrowed` arguments to its type, and on a GPU a `widened` first one to f32.
    A kernel that `replays` meets the conditions of `replayed`.
    """

    def register(kernel: Function) -> Function:
        name = kernel.__name__
        parameters = inspect.signature(kernel).parameters
        # The dispatcher drops the last arguments where they have their defaults.
        defaults = tuple(parameter.default for parameter in parameters.values())
        schema = torch.library.infer_schema(kernel, mutates_args=())
        _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
        op = getattr(torch.ops.treadle, name).default
        op.__doc__ = kernel.__doc__
        if replays:
            kernel = replayed(kernel, _settings)
        _kernels[op] = kernel

        def on_autograd(keys: Any, *args: Any) -> Any:
            if torch.is_grad_enabled() and torch._C._any_requires_grad(*args):
                if name not in _with_gradient:
                    raise Unsupported(f"{name} has no gradient: there are no second derivatives")
                return _with_gradient[name](*args, *defaults[len(args) :])
            keys &= torch._C._after_autograd_keyset
            if keys.highestPriorityTypeId() in _DEVICES:  # The dispatcher has nothing to add.
                return kernel(*args)
            with torch._C._AutoDispatchBelowAutograd():
                return op.redispatch(keys, *args)

        _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
        _LIBRARY.impl(name, on_autograd, "Autograd", with_keyset=True)
        torch.library.register_fake(op, lambda *args: fake(*args, *defaults[len(args) :]))
        if narrowed:
            places = [list(parameters).index(argument) for argument in narrowed]
            _autocast(op, "cpu", places, None)
            _autocast(op, "cuda", places, None)
        elif widened:
            _autocast(op, "cuda", [0], torch.float32)
        return op

    return register


def shortcut(op: Any) -> Function:
    """Calls the operator past the dispatcher, which is slow, unless that has something to add."""
    kernel = _kernels[op]

    def call(*args: Any) -> Any:
        if (
            torch.compiler.is_compiling()
            or torch.is_grad_enabled()
            or torch._C._is_any_autocast_enabled()
            or torch._C._len_torch_dispatch_stack()
            or torch._C._is_tracing()
            or torch.autograd._profiler_enabled()
            or torch.overrides.has_torch_function(args)
            or True in [value.is_neg() for value in args if type(value) is Tensor]
        ):
            return op(*args)
        return kernel(*args)

    return call


def _autocast(op: Any, device: str, places: list[int], dtype: torch.dtype | None) -> None:
    def cast(*args: Any) -> Any:
        wanted = dtype or torch.get_autocast_dtype(device)
        given = [
            value.to(wanted)
            if place in places and value is not None and value.dtype in FLOATS
            else value
            for place, value in enumerate(args)
        ]
        with torch.autocast(device, enabled=False):
            return op(*given)

    _LIBRARY.impl(op, cast, f"Autocast{device.upper()}")


def with_gradient(op: Any) -> Callable[[Function], Function]:
    """Registers what runs in place of the operator when an argument requires a gradient."""

    def register(function: Function) -> Function:
        _with_gradient[op.name().removeprefix("treadle::")] = function
        return function

    return register


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, parts: tuple[Any, ...], *_: Any) -> Any:
        results, saved, ctx.gradients = parts
        ctx.save_for_backward(*saved)
        ctx.given = [tensor is not None for tensor in _]
        return results

    @staticmethod
    def backward(ctx: Any, *diffs: Tensor) -> Any:
        gradients = ctx.gradients(*diffs, *ctx.saved_tensors)
        return None, *(g if given else None for g, given in zip(gradients, ctx.given, strict=True))


def attach(results: Any, inputs: Sequence[Any], saved: Sequence[Any], gradients: Function) -> Any:
    """Joins results that were computed under `no_grad` to their inputs.

    `gradients(*those of the results, *saved)` gives one for each input.
    """
    return _Attach.apply((results, saved, gradients), *inputs)


FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def is_channels_last(tensor: Tensor) -> bool:
    return bool(tensor.dim() in _CHANNELS_LAST and tensor.stride(1) == 1 and tensor.stride(2) > 1)


def new_image(
    src: Tensor, shape: Sequence[int], last: bool = False, dtype: torch.dtype | None = None
) -> Tensor:
    """A result in the layout that PyTorch's own layers give, which callers may rely on."""
    last = (last or is_channels_last(src)) and len(shape) in _CHANNELS_LAST
    order = _CHANNELS_LAST[len(shape)] if last else torch.contiguous_format
    return torch.empty(shape, dtype=dtype or src.dtype, device=src.device, memory_format=order)


def same_image(src: Tensor, *_: Any) -> Tensor:
    return new_image(src, src.shape)


def same_rows(src: Tensor, *_: Any) -> Tensor:
    return src.new_empty(src.shape)


def same_layout(src: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(src)


def math_of(src: Tensor, backend: Any) -> Any:
    """f32 means f32 unless PyTorch's setting for this kind of layer allows tf32."""
    allowed = src.dtype is torch.float32 and src.is_cuda and backend.fp32_precision == "tf32"
    return "tf32" if allowed else "strict"


def _settings(src: Tensor) -> Any:
    """Those of PyTorch that change a kernel's plans."""
    if src.is_cpu:
        return torch.get_num_threads()
    if src.dtype is torch.float32:
        return math_of(src, torch.backends.cudnn.conv), math_of(src, torch.backends.cuda.matmul)
    return None
