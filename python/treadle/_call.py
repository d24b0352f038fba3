"""What every function does: find the plan for its arrays, allocate its results, and run."""

from collections.abc import Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

import numpy

from ._arrays import Kind, borrow, hand_back, kind_of
from ._errors import InvalidArgument
from ._options import PostOp, Quantized, split_post_ops
from ._planning import New, Request, prepare

# A plan's size grows with its arrays, so these two bound the cache's bytes.
_MOST_CACHED_ARRAYS = 64
_cached = lru_cache(maxsize=1024)(prepare)

NEW = New()


class Recording(NamedTuple):
    """What calls have done, for whoever would do it again."""

    runs: list[tuple[Any, list[int], int]]  # Plans, with their arguments' and scratch's addresses.
    made: list[Any]  # The arrays that they allocated.


recording: ContextVar[Recording | None] = ContextVar("recording", default=None)


def call(
    primitive: str, inputs: dict[str, Any], outputs: dict[str, Any], members: dict[str, Any]
) -> Any:
    """Runs on the device and the stream of the first input. Returns the output, or their tuple.

    Keys are the labels of the library's arguments. An output is an array or a `New`. Inputs and
    outputs that are None are left out.
    """
    arrays: list[Any] = []
    described = []
    for label, array in inputs.items():
        if array is not None:
            if own := kind_of(array.__class__):
                arrays.append(array)
                described.append((label, own, own.traits(array)))
            else:
                _add(primitive, label, array, arrays, described)
    if not arrays:
        raise InvalidArgument(f"{primitive}: no array is given; it must have at least one")
    _, kind, traits = described[0]
    device = kind.device(traits)
    new = []
    for label, array in outputs.items():
        if type(array) is New:
            new.append((label, array))
        elif array is not None:
            _add(primitive, label, array, arrays, described)
            described[-1][1].will_write(arrays[-1], f"{primitive}: {label}")

    engine = kind.engine(device)
    request = Request(primitive, tuple(members.items()), tuple(described), tuple(new), engine)
    prepared = (_cached if len(arrays) <= _MOST_CACHED_ARRAYS else prepare)(request)
    stream = kind.stream(engine, device)

    addresses = [0] * prepared.slot_count
    for slot, array, (_, own, _) in zip(prepared.slots, arrays, described, strict=True):
        addresses[slot] = own.address(array)
    runs = []
    temporaries = []
    for slot, plan, allocate in prepared.copies:
        temporaries.append(allocate())
        src, addresses[slot] = addresses[slot], kind.address(temporaries[-1])
        runs.append((plan, [src, addresses[slot], *_NO_MORE], 0))
    made = []
    for slot, allocate in prepared.new:
        made.append(allocate())
        addresses[slot] = kind.address(made[-1])
    if prepared.scratch:
        temporaries.append(prepared.scratch())
    runs.append(
        (prepared.plan, addresses, kind.address(temporaries[-1]) if prepared.scratch else 0)
    )
    for plan, slots, scratch in runs:
        plan.run(stream, slots, scratch)
    if (record := recording.get()) is not None:
        record.runs.extend(runs)
        record.made.extend((*temporaries, *made))

    first = next(array for array in inputs.values() if array is not None)
    if first is not arrays[0]:
        like = first.array if isinstance(first, Quantized) else first
        made = made if like is arrays[0] else [hand_back(array, like) for array in made]
    results = [made.pop(0) if type(array) is New else array for array in outputs.values()]
    return results[0] if len(results) == 1 else tuple(results)


# A reorder's seed, scales and zero points.
_NO_MORE = (0,) * 5


def _add(
    primitive: str, label: str, value: Any, arrays: list[Any], described: list[tuple[Any, ...]]
) -> None:
    """Adds a value of any form that functions take."""
    if isinstance(value, Quantized):
        name, bracket, index = label.partition("s[")
        prefix = f"{name}_quantizations" if bracket else f"{label}_quantization"
        suffix = f"[{index}" if bracket else ""
        _add(primitive, label, value.array, arrays, described)
        for part, array in (("scale", value.scale), ("zero_point", value.zero_point)):
            if array is not None:
                _add(primitive, f"{prefix}.{part}{suffix}", array, arrays, described)
        return
    if described and isinstance(value, int | float | numpy.generic):
        _, kind, traits = described[0]
        value = kind.upload(_number(value), kind.device(traits))
    own: Kind | None = kind_of(value.__class__)
    if own is None:
        return _add(primitive, label, borrow(value, f"{primitive}: {label}"), arrays, described)
    arrays.append(value)
    described.append((label, own, own.traits(value)))


def _number(value: Any) -> Any:
    if isinstance(value, Bits):
        return numpy.array([value], numpy.uint64).view(numpy.float64)
    whole = isinstance(value, int | numpy.integer) and -(2**31) <= value < 2**31
    return numpy.array([value], numpy.int32 if whole else numpy.float32)


class Bits(int):
    """An input of 64 bits that are no number, such as a seed."""


def forward(
    primitive: str,
    inputs: dict[str, Any],
    members: dict[str, Any],
    more_outputs: dict[str, Any] | None = None,
    new: New = NEW,
    /,
    *,
    post_ops: Sequence[PostOp] = (),
    dtype: Any = None,
    out: Any = None,
    out_scale: Any = None,
    out_zero_point: Any = None,
) -> Any:
    """`call` with the options of `Output`. The first result is dst, which `new` describes."""
    if post_ops:
        members["post_ops"] = split_post_ops(primitive, post_ops, inputs)
        if out is None and any(op[0] == "sum" for op in members["post_ops"]):
            raise InvalidArgument(f"{primitive}: out is None; the post-op sum adds what it holds")
    if out_scale is not None or out_zero_point is not None:
        inputs["dst_quantization.scale"] = out_scale
        inputs["dst_quantization.zero_point"] = out_zero_point
    if out is None:
        out = new if dtype is None else new._replace(dtype=dtype)
    elif dtype is not None:
        raise InvalidArgument(f"{primitive}: both dtype and out are given; give at most one")
    outputs = {"dst": out, **more_outputs} if more_outputs else {"dst": out}
    return call(primitive, inputs, outputs, members)


def out_or(out: Any, new: New = NEW) -> Any:
    return new if out is None else out
