"""From the layouts of a call's arrays to a plan. Nothing here runs again for the same call."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from . import _native
from ._arrays import CPU, Kind, Layout, Traits, device_name, type_name
from ._errors import InvalidArgument

_FLOATS = ("f32", "bf16", "f16")
# Their inputs broadcast against each other, as in NumPy.
_BROADCASTING = {
    "binary": ("src0", "src1", "condition"),
    "matmul": ("src", "weights", "bias"),
    "prelu": ("src", "slope"),
    "prelu_backward": ("src", "slope"),
}


class New(NamedTuple):
    """An output to allocate. What is None is inferred."""

    dtype: Any = None
    shape: tuple[int, ...] | None = None
    # The input whose type and order of axes it takes, where the library infers none.
    like: str | None = None
    order: str | None = None
    # The range of the library's axes that the array has. The others have the size 1.
    axes: tuple[int, int | None] = (0, None)


class Request(NamedTuple):
    primitive: str
    members: tuple[tuple[str, Any], ...]
    # Each array by the label of its argument, such as "src" or "post_ops[0]".
    arrays: tuple[tuple[str, Kind, Traits], ...]
    new: tuple[tuple[str, New], ...]
    engine: _native.Engine


class Copy(NamedTuple):
    """Brings a parameter, such as a norm's scale, into the one layout and type that plans take."""

    slot: int
    plan: _native.Plan
    allocate: Callable[[], Any]


class Prepared(NamedTuple):
    plan: _native.Plan
    slot_count: int
    slots: tuple[int, ...]  # One for each of the request's arrays.
    copies: tuple[Copy, ...]
    new: tuple[tuple[int, Callable[[], Any]], ...]
    scratch: Callable[[], Any] | None


def prepare(request: Request) -> Prepared:
    primitive = request.primitive
    _, kind, traits = request.arrays[0]
    device = kind.device(traits)
    given = _layouts(request, device)
    members = _members(request, given)
    plan = _native.Plan(primitive, request.engine, members)
    arguments = plan.arguments
    slots = {label: slot for slot, (label, _) in enumerate(arguments)}
    wanted = {label: Layout(*tensor) for label, tensor in arguments if tensor}
    for label in [*given, *dict(request.new)]:
        if label not in wanted:
            raise InvalidArgument(f"{primitive}: {label} is given; this operation has none")

    copies = []
    for label, layout in given.items():
        if reorder := _reorder(f"{primitive}: {label}", layout, wanted[label]):
            allocate = kind.allocator(reorder["dst"], device)
            copies.append(
                Copy(slots[label], _native.Plan("reorder", request.engine, reorder), allocate)
            )
    new = []
    for label, output in request.new:
        (shape, strides, dtype), axes = wanted[label], slice(*output.axes)
        new.append(
            (slots[label], kind.allocator(Layout(shape[axes], strides[axes], dtype), device))
        )
    # A GPU's scratch comes from the arrays' allocator, which knows of streams and captured graphs.
    scratch = None
    if device != CPU and plan.scratch_bytes:
        scratch = kind.allocator(Layout((plan.scratch_bytes,), (1,), "u8"), device)
    return Prepared(
        plan,
        len(arguments),
        tuple(slots[label] for label in given),
        tuple(copies),
        tuple(new),
        scratch,
    )


def _layouts(request: Request, device: int) -> dict[str, Layout]:
    layouts = {}
    for label, kind, traits in request.arrays:
        what = f"{request.primitive}: {label}"
        if kind.device(traits) != device:
            raise InvalidArgument(
                f"{what} is on {device_name(kind.device(traits))}; "
                f"it must be on {device_name(device)}, like {request.arrays[0][0]}"
            )
        layouts[label] = kind.layout(traits, what)
    labels = [label for label in _BROADCASTING.get(request.primitive, ()) if label in layouts]
    ranks = [len(layouts[label].shape) for label in labels]
    # A matmul's factor of one axis is left for the library to refuse.
    if labels and (request.primitive != "matmul" or min(ranks[:2]) >= 2):
        layouts.update((label, _with_rank(layouts[label], max(ranks))) for label in labels)
    return layouts


def _members(request: Request, given: dict[str, Layout]) -> dict[str, Any]:
    """The members of the operation's struct."""
    primitive = request.primitive
    names = _native.members(primitive)
    members = dict(request.members)
    post_ops = members.pop("post_ops", ())
    members.update((label, layout) for label, layout in given.items() if label in names)
    if "srcs" in names:
        members["srcs"] = _items(given, "srcs")
    if "parameter_type" in names:
        types = {given[label].dtype for label in ("scale", "shift") if label in given}
        members["parameter_type"] = types.pop() if len(types) == 1 else "f32"

    for label, new in request.new:
        if new.like:
            members[label] = _dense(primitive, given[new.like], new)
    inferred = dict(_native.arguments(primitive, members))
    for label, new in request.new:
        if new.dtype is not None and not new.like and (tensor := inferred[label]):
            members[label] = _dense(primitive, Layout(*tensor), new)

    tensors = {label: Layout(*tensor) for label, tensor in inferred.items() if tensor}
    if post_ops:
        if "post_ops" not in names:
            raise InvalidArgument(f"{primitive}: post_ops is given; this operation has none")
        rank = len(tensors["dst"].shape)
        operands = (_with_rank(layout, rank) for layout in _items(given, "post_ops"))
        members["post_ops"] = [op if len(op) > 1 else (*op, next(operands)) for op in post_ops]
    for name in names:
        if name.endswith("_quantization"):
            # A recurrent network's weights share one quantization.
            tensor = tensors.get(name.removesuffix("_quantization")) or tensors["weights_iter"]
            members[name] = _masks(given, name + ".{}", tensor)
    if "src_quantizations" in names:
        members["src_quantizations"] = [
            _masks(given, f"src_quantizations.{{}}[{i}]", src)
            for i, src in enumerate(members["srcs"])
        ]
    return members


def _items(given: dict[str, Layout], name: str) -> list[Layout]:
    return [layout for label, layout in given.items() if label.startswith(name + "[")]


def _with_rank(layout: Layout, rank: int) -> Layout:
    more = rank - len(layout.shape)
    return Layout((1,) * more + layout.shape, (0,) * more + layout.strides, layout.dtype)


def _dense(primitive: str, model: Layout, new: New) -> Layout:
    shape = model.shape if new.shape is None else new.shape
    dtype = model.dtype if new.dtype is None else type_name(new.dtype, f"{primitive}: dtype")
    if new.order or len(shape) != len(model.shape):
        if new.order not in (None, "row_major", "channels_last"):
            raise InvalidArgument(
                f"{primitive}: layout is {new.order!r}; it must be row_major or channels_last"
            )
        strides = [len(shape) - axis + 1 for axis in range(len(shape))]
        if new.order == "channels_last" and len(shape) > 2:
            strides[1] = 1
        model = Layout((2,) * len(shape), tuple(strides), dtype)
    return Layout(*_native.dense(primitive, model, shape, dtype))


def _masks(given: dict[str, Layout], pattern: str, tensor: Layout) -> list[int | None]:
    """The axes along which a scale and a zero point vary. They broadcast against the tensor."""
    masks: list[int | None] = []
    for label in (pattern.format("scale"), pattern.format("zero_point")):
        if label in given:
            shape = _with_rank(given[label], len(tensor.shape)).shape
            masks.append(sum(1 << axis for axis, size in enumerate(shape) if size != 1))
        else:
            masks.append(None)
    return masks


def _squeezed(layout: Layout) -> Layout:
    axes = [axis for axis, size in enumerate(layout.shape) if size != 1]
    return Layout(_at(layout.shape, axes), _at(layout.strides, axes), layout.dtype)


def _at(values: tuple[int, ...], axes: Iterable[int]) -> tuple[int, ...]:
    return tuple(values[axis] for axis in axes)


def _reorder(what: str, given: Layout, wanted: Layout) -> dict[str, Any] | None:
    """The copy that an array needs, if any. Only arguments without a descriptor can need one."""
    src, dst = _squeezed(given), _squeezed(wanted)
    if src.shape != dst.shape:
        raise InvalidArgument(
            f"{what} has the shape {given.shape}; it must be {dst.shape}, but for axes of size 1"
        )
    if src == dst or 0 in src.shape:
        return None
    if src.dtype in (*_FLOATS, "f64") and dst.dtype not in _FLOATS and src.dtype != dst.dtype:
        raise InvalidArgument(f"{what}'s type is {src.dtype}; it must be {dst.dtype}")
    return {"src": _with_rank(src, 1), "dst": _with_rank(dst, 1)}
