"""The forms of arguments that many functions share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypedDict, TypeVar

from ._arrays import borrow
from ._errors import InvalidArgument


class DLPackArray(Protocol):
    def __dlpack_device__(self) -> Any: ...


# Results are of the same kind as the first argument.
Array = TypeVar("Array", bound=DLPackArray)

# A name, or a name with its alpha and beta: "swish", ("relu", 0.1), ("clip", 0, 6).
Activation: TypeAlias = str | tuple[str, float] | tuple[str, float, float]
# Also ("add", array) and the other binary functions, ("prelu", slope), and "sum" or
# ("sum", scale, zero_point), which adds what `out` holds.
PostOp: TypeAlias = Activation | tuple[str, DLPackArray]
# One number for all spatial axes, or one for each.
PerAxis: TypeAlias = int | Sequence[int]
Math: TypeAlias = Literal["strict", "tf32", "f16", "bf16", "any"]


@dataclass(frozen=True, slots=True)
class Quantized(Generic[Array]):
    """An input whose element q stands for scale * (q - zero_point).

    Both are numbers, or arrays that broadcast against `array`.
    """

    array: Array
    scale: DLPackArray | float | None = None
    zero_point: DLPackArray | int | None = None


class Output(TypedDict, total=False):
    """What forward functions take for their result: post_ops(x) / out_scale + out_zero_point."""

    post_ops: Sequence[PostOp]
    dtype: Any
    out: Any
    out_scale: DLPackArray | float | None
    out_zero_point: DLPackArray | int | None


# Alpha and beta where they are left out. Those that are not listed have none, or need both.
_USUAL = {
    "elu": (1.0, 0.0),
    "hardsigmoid": (1 / 6, 0.5),
    "hardswish": (1 / 6, 0.5),
    "soft_relu": (1.0, 0.0),
    "swish": (1.0, 0.0),
    "sum": (1.0, 0),
}
_NEED_BOTH = frozenset({"clip", "clip_v2", "linear", "pow"})
_WITH_OPERAND = frozenset("add sub mul div min max eq ne lt le gt ge prelu".split())


def with_parameters(primitive: str, function: Any) -> tuple[Any, ...]:
    """(name, alpha, beta)"""
    whole = tuple(function) if isinstance(function, tuple | list) else (function,)
    if len(whole) == 3:
        return whole
    if len(whole) not in (1, 2) or not isinstance(whole[0], str) or whole[0] in _NEED_BOTH:
        raise InvalidArgument(
            f"{primitive}: a function is {function!r}; it must be (name, alpha, beta), "
            "less the parameters that have a usual value"
        )
    return whole + _USUAL.get(whole[0], (0.0, 0.0))[len(whole) - 1 :]


def split_post_ops(
    primitive: str, post_ops: Sequence[PostOp], inputs: dict[str, Any]
) -> tuple[tuple[Any, ...], ...]:
    """Moves the operands to `inputs`. A post-op that has one is left as (name,)."""
    steps = []
    operands = 0
    for op in (post_ops,) if isinstance(post_ops, str) else post_ops:
        if isinstance(op, tuple | list) and len(op) == 2 and op[0] in _WITH_OPERAND:
            if op[1] is None:
                raise InvalidArgument(f"{primitive}: the operand of {op[0]} is None")
            inputs[f"post_ops[{operands}]"] = op[1]
            operands += 1
            steps.append((op[0],))
        else:
            steps.append(with_parameters(primitive, op))
    return tuple(steps)


def shape_of(array: Any) -> tuple[int, ...]:
    """Empty for what is no array, which the call then refuses by name."""
    array = array.array if isinstance(array, Quantized) else array
    if hasattr(array, "shape"):
        return tuple(array.shape)
    return tuple(borrow(array, "").shape) if hasattr(array, "__dlpack_device__") else ()


def per_axis(value: PerAxis, image: Any) -> tuple[int, ...]:
    if isinstance(value, tuple | list):
        return tuple(value)
    return (value,) * (len(shape_of(image)) - 2)  # type: ignore[return-value]


def window(
    image: Any, strides: PerAxis, dilations: PerAxis, padding: PerAxis, padding_end: PerAxis | None
) -> dict[str, Any]:
    begin = per_axis(padding, image)
    return {
        "strides": per_axis(strides, image),
        "dilations": per_axis(dilations, image),
        "padding_begin": begin,
        "padding_end": begin if padding_end is None else per_axis(padding_end, image),
    }
