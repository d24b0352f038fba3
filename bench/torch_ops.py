"""A problem as PyTorch calls, on random tensors.

What has no model here raises NotImplementedError, so that no other problem is timed in its place.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import torch
import torch.nn.functional as F
from problem import Problem, axis_order

T = TypeVar("T")
Function = Callable[..., torch.Tensor]
Model = tuple[Function, list[torch.Tensor]]  # A function and its inputs.

DEVICE = "cuda"
TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16, "s8": torch.int8}
BINARY: dict[str, Function] = {"add": torch.add, "mul": torch.mul}
# Each with the alpha that it stands for.
ELTWISE: dict[str, tuple[Function, float]] = {
    "relu": (F.relu, 0),
    "swish": (F.silu, 1),
    "gelu_erf": (F.gelu, 0),
    "gelu_tanh": (lambda x: F.gelu(x, approximate="tanh"), 0),
}
OPTIONS = {"dir", "alg", "alpha", "flags", "axis", "group", "attr-post-ops"}
OPTIONS |= {"dt", "sdt", "ddt", "bia-dt", "tag", "stag", "wtag", "dtag"}
OPTIONS |= {"prop", "cfg", "activation", "direction", "join-each-layer"}
CELLS: dict[str, Callable[..., torch.nn.Module]] = {
    "RELU": partial(torch.nn.RNN, nonlinearity="relu"),
    "TANH": torch.nn.RNN,
    "VANILLA_LSTM": torch.nn.LSTM,
    "LBR_GRU": torch.nn.GRU,
}


def require(condition: bool, what: str) -> None:
    if not condition:
        raise NotImplementedError(what)


def choose(table: Mapping[str, T], name: str) -> T:
    require(name in table, name)
    return table[name]


def activation(name: str, alpha: str = "0", *_beta: str) -> Function:
    function, usual_alpha = choose(ELTWISE, name)
    require(float(alpha) == usual_alpha, f"{name} with alpha {alpha}")
    return function


def tensor(dims: list[int], dtype: str, tag: str = "abx") -> torch.Tensor:
    order = axis_order(tag, len(dims))
    data = torch.randn([dims[a] for a in order], device=DEVICE) * (30 if dtype == "s8" else 1)
    return data.to(choose(TYPES, dtype)).permute([order.index(a) for a in range(len(dims))])


def source(p: Problem) -> torch.Tensor:
    return tensor(p.src, p.types[0], p.tags[0])


def per_channel(p: Problem, dtype: str = "") -> torch.Tensor:
    return tensor([p.src[1]], dtype or p.types[0])


def require_uniform(p: Problem) -> None:
    """PyTorch's result has the type and layout of its inputs."""
    ddt = p.get("ddt", "f32" if p.kind in ("sum", "binary") else p.types[0])
    require(len({*p.types, ddt}) == 1, "mixed types")
    require(len({*p.tags, p.get("dtag", "any")} - {"any", "undef"}) <= 1, "mixed layouts")


def group_norm(p: Problem) -> Model:
    require_uniform(p)
    require(sorted(p.get("flags")) == ["C", "H"], "flags other than CH")
    groups, order = p.key("g"), axis_order(p.tags[0], len(p.src))
    layout = torch.contiguous_format
    if order != sorted(order):
        require(order in ([0, 2, 3, 1], [0, 2, 3, 4, 1]), f"group norm in {p.tags[0]}")
        layout = torch.channels_last if len(order) == 4 else torch.channels_last_3d
    inputs = [source(p), per_channel(p), per_channel(p)]
    return lambda x, w, b: F.group_norm(x, groups, w, b).contiguous(memory_format=layout), inputs


def add_up(p: Problem) -> Model:
    require_uniform(p)
    return lambda *xs: sum(xs[1:], xs[0]), [source(p) for _ in p.types]


def eltwise(p: Problem) -> Model:
    require_uniform(p)
    return activation(p.get("alg", "relu").lower(), p.get("alpha", "0")), [source(p)]


def binary(p: Problem) -> Model:
    require_uniform(p)
    dims = p.shapes[1] + [1] * (len(p.src) - len(p.shapes[1]))
    inputs = [source(p), tensor(dims, p.types[0], p.tags[0])]
    return choose(BINARY, p.get("alg", "add").lower()), inputs


def reorder(p: Problem) -> Model:
    order, to = axis_order(p.get("dtag", "abx"), len(p.src)), choose(TYPES, p.get("ddt", "f32"))
    layout = torch.contiguous_format
    return lambda x: x.permute(order).to(to, memory_format=layout, copy=True), [source(p)]


def layer_norm(p: Problem) -> Model:
    shape = p.src[-1:]
    scale, shift = tensor(shape, p.types[0]), tensor(shape, p.types[0])
    if "M" in p.get("flags"):
        return lambda x, w: F.rms_norm(x, shape, w), [source(p), scale]
    return lambda x, w, b: F.layer_norm(x, shape, w, b), [source(p), scale, shift]


def softmax(p: Problem) -> Model:
    function = F.log_softmax if p.get("alg").upper() == "LOGSOFTMAX" else F.softmax
    axis = int(p.get("axis", "1"))
    return lambda x: function(x, axis), [source(p)]


def batch_norm(p: Problem) -> Model:
    supplied, relu = "G" in p.get("flags"), "R" in p.get("flags")
    statistics = per_channel(p, "f32").abs() if supplied else None

    def function(x: torch.Tensor, w: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        y = F.batch_norm(x, statistics, statistics, w, b, not supplied)
        return F.relu(y) if relu else y

    return function, [source(p), per_channel(p, "f32"), per_channel(p, "f32")]


def pool(p: Problem) -> Model:
    alg, window = p.get("alg", "max"), (p.spatial("k"), p.spatial("s", 1), p.spatial("p"))
    if alg == "max":
        return lambda x: F.max_pool2d(x, *window), [source(p)]
    return lambda x: F.avg_pool2d(x, *window, count_include_pad=alg == "avg_p"), [source(p)]


def resampling(p: Problem) -> Model:
    size, mode = p.spatial("o"), "bilinear" if p.get("alg") == "linear" else "nearest-exact"
    return lambda x: F.interpolate(x, size, mode=mode), [source(p)]


def reduction(p: Problem) -> Model:
    axes = [axis for axis, size in enumerate(p.shapes[1]) if size == 1]
    reduce = getattr(torch, p.get("alg", "sum"))
    return lambda x: reduce(x, axes, keepdim=True), [source(p)]


def concat(p: Problem) -> Model:
    axis = int(p.get("axis", "1"))
    return lambda *xs: torch.cat(xs, axis), [tensor(s, p.types[0], p.tags[0]) for s in p.shapes]


def shuffle(p: Problem) -> Model:
    groups = p.src[1] // int(p.get("group", "1"))

    def function(x: torch.Tensor) -> torch.Tensor:
        return x.permute(0, 2, 3, 1).unflatten(3, (groups, -1)).transpose(3, 4).contiguous()

    return function, [source(p)]


def prelu(p: Problem) -> Model:
    return F.prelu, [source(p), per_channel(p)]


def lrn(p: Problem) -> Model:
    size = p.key("ls", 5)
    return lambda x: F.local_response_norm(x, size), [source(p)]


def matmul(p: Problem) -> Model:
    dtype = p.types[0]
    inputs = [source(p), tensor(p.shapes[1], dtype, p.get("wtag", "abx"))]
    if p.get("bia-dt"):
        return lambda x, w, b: torch.addmm(b, x, w), [*inputs, tensor(p.shapes[1][-1:], dtype)]
    return (torch._int_mm if dtype == "s8" else torch.matmul), inputs


def convolution(p: Problem) -> Model:
    dtype, groups, ic, oc = p.types[0], p.key("g", 1), p.key("ic"), p.key("oc")
    lead = [oc, ic // groups] if p.kind == "conv" else [ic, oc // groups]
    inputs = [source(p), tensor(lead + p.spatial("k"), dtype, "axb")]
    if p.get("bia-dt"):
        inputs.append(tensor([oc], dtype))
    name = "conv" if p.kind == "conv" else "conv_transpose"
    convolve = getattr(F, f"{name}{len(p.src) - 2}d")
    geometry = {
        "stride": p.spatial("s", 1),
        "padding": p.spatial("p"),
        "dilation": [d + 1 for d in p.spatial("d")],
        "groups": groups,
    }
    return lambda *xs: convolve(*xs, **geometry), inputs


def recurrent(p: Problem) -> Model:
    """As in benchdnn, there are a bias and initial states."""
    kind = p.get("alg", "VANILLA_RNN").upper()
    if kind == "VANILLA_RNN":
        kind = p.get("activation", "RELU").upper()
    make = choose(CELLS, kind)
    layers, batch, hidden = p.key("l", 1), p.key("mb", 2), p.key("dhc", p.key("sic"))
    inputs, dtype = p.key("slc", p.key("sic")), p.types[0]
    directions = choose({"left2right": 1, "concat": 2}, p.get("direction", "left2right"))
    joined = layers == 1 or directions == 1 or p.get("join-each-layer") == "true"
    require(joined, "directions that stay apart between layers")
    require(p.key("sic") == hidden, "an initial state of another width")
    network = make(inputs, hidden, layers, bidirectional=directions == 2)
    network.to(DEVICE, choose(TYPES, dtype)).train(p.get("prop", "FWD_I").upper() != "FWD_I")
    network.requires_grad_(network.training)
    count = 2 if kind == "VANILLA_LSTM" else 1
    states = [tensor([layers * directions, batch, hidden], dtype) for _ in range(count)]

    def run(x: torch.Tensor, *rest: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = network(x, rest[:2] if count == 2 else rest[0])[0]
        return y

    return run, [tensor([p.key("t", 1), batch, inputs], dtype), *states, *network.parameters()]


DRIVERS: dict[str, Callable[[Problem], Model]] = {
    "binary": binary,
    "bnorm": batch_norm,
    "concat": concat,
    "conv": convolution,
    "deconv": convolution,
    "eltwise": eltwise,
    "gnorm": group_norm,
    "lnorm": layer_norm,
    "lrn": lrn,
    "matmul": matmul,
    "pool": pool,
    "prelu": prelu,
    "reduction": reduction,
    "reorder": reorder,
    "resampling": resampling,
    "rnn": recurrent,
    "shuffle": shuffle,
    "softmax": softmax,
    "sum": add_up,
}


def model(p: Problem) -> Model:
    """The forward pass, without its post-ops."""
    for name in p.options:
        require(name in OPTIONS, f"--{name}")
    require(p.kind == "rnn" or "cfg" not in p.options, "--cfg")
    require(p.text != "scalar", "a scalar")
    return choose(DRIVERS, p.kind)(p)
