"""Each operator beside PyTorch's own in double precision, forward and backward."""

import pytest
import torch
from helpers import close, gradients, in_double
from torch.nn import functional as F

import treadle
import treadle.torch as tt

IMAGE = (2, 6, 7, 5)


def norm_of(x, p, root=True):
    total = (x.abs() ** p).sum((1, 3), keepdim=True)
    return total ** (1 / p) if root else total


def fused_convolution(x, w, b, scale, shift, residual):
    mean, variance = torch.linspace(-1, 1, 4).to(x), torch.linspace(1, 2, 4).to(x)
    norm = {"mean": mean, "variance": variance, "scale": scale, "shift": shift}
    return (x, w, b), {"padding": [1, 1], **norm, "residual": residual, "activation": "swish"}


def fused_reference(x, w, b, scale, shift, residual):
    options = fused_convolution(x, w, b, scale, shift, residual)[1]
    y = F.batch_norm(F.conv2d(x, w, b, 1, 1), options["mean"], options["variance"], scale, shift)
    return F.silu(y + residual)


def lstm_reference(x, w, u, b):
    h = c = x.new_zeros(x.shape[1], u.shape[-1])
    steps = []
    for row in x:
        both = torch.einsum("ni,igh->gnh", row, w[0, 0]) + torch.einsum("ni,igh->gnh", h, u[0, 0])
        i, f, g, o = both + b[0, 0, :, None]
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        steps.append(h)
    return torch.stack(steps), h[None, None], c[None, None]


def given(*args, **kwargs):
    return args, kwargs


def supplied(x):
    return torch.linspace(-1, 1, 6).to(x), torch.linspace(1, 2, 6).to(x)


# The operator, its tensors' shapes, its arguments from those tensors, and the reference.
CASES = {
    "eltwise": (tt.eltwise, [IMAGE], lambda x: given(x, "gelu_erf"), F.gelu),
    "eltwise_scalar": (tt.eltwise, [()], lambda x: given(x, "elu", [0.5]), lambda x: F.elu(x, 0.5)),
    "eltwise_empty": (tt.eltwise, [(0, 3)], lambda x: given(x, "tanh"), torch.tanh),
    **{
        f"binary_{alg}": (
            tt.binary,
            [IMAGE, (6, 1, 5)],
            lambda a, b, alg=alg: given(alg, a, b),
            own,
        )
        for alg, own in {
            "add": torch.add,
            "sub": torch.sub,
            "mul": torch.mul,
            "div": torch.div,
            "min": torch.minimum,
            "max": torch.maximum,
        }.items()
    },
    "select": (
        tt.binary,
        [(3, 4), (4,)],
        lambda a, b: given("select", a, b, a.detach() > 0),
        lambda a, b: torch.where(a > 0, a, b),
    ),
    "sum": (tt.sum, [IMAGE, IMAGE], lambda a, b: given([a, b], [1, -2]), lambda a, b: a - 2 * b),
    "prelu": (tt.prelu, [IMAGE, (6, 1, 1)], given, lambda x, s: F.prelu(x, s.flatten())),
    "concat": (
        tt.concat,
        [IMAGE, (2, 6, 7, 2)],
        lambda *x: given(x, -1),
        lambda *x: torch.cat(x, -1),
    ),
    "shuffle": (tt.shuffle, [IMAGE], lambda x: given(x, 3), lambda x: F.channel_shuffle(x, 2)),
    "reorder": (tt.reorder, [IMAGE], lambda x: given(x, None, True), torch.clone),
    **{
        f"reduction_{alg}": (
            tt.reduction,
            [IMAGE],
            lambda x, alg=alg: given(x, alg, [1, -1], 3),
            own,
        )
        for alg, own in {
            "sum": lambda x: x.sum((1, 3), keepdim=True),
            "mean": lambda x: x.mean((1, 3), keepdim=True),
            "min": lambda x: x.amin((1, 3), keepdim=True),
            "max": lambda x: x.amax((1, 3), keepdim=True),
            "mul": lambda x: x.prod(1, True).prod(3, True),
            "norm_lp_max": lambda x: norm_of(x, 3),
            "norm_lp_power_p_sum": lambda x: norm_of(x, 3, False),
        }.items()
    },
    "group_norm": (
        tt.group_norm,
        [IMAGE, (6,), (6,)],
        lambda x, *parameters: given(x, 3, *parameters, activation="swish"),
        lambda x, *parameters: F.silu(F.group_norm(x, 3, *parameters)),
    ),
    "batch_norm": (
        tt.batch_norm,
        [IMAGE, (6,), (6,), IMAGE],
        lambda x, scale, shift, more: given(x, *supplied(x), scale, shift, residual=more),
        lambda x, scale, shift, more: F.batch_norm(x, *supplied(x), scale, shift) + more,
    ),
    "batch_norm_training": (
        tt.batch_norm_training,
        [IMAGE, (6,), (6,)],
        given,
        lambda x, *parameters: (
            F.batch_norm(x, None, None, *parameters, True),
            x.detach().mean((0, 2, 3)),
            x.detach().var((0, 2, 3), correction=0),
        ),
    ),
    "layer_norm": (
        tt.layer_norm,
        [IMAGE, (7, 5), (7, 5)],
        lambda *tensors: given(*tensors, axes=2),
        lambda x, *parameters: F.layer_norm(x, (7, 5), *parameters),
    ),
    "rms_norm": (
        tt.layer_norm,
        [(9,), (9,)],
        lambda *tensors: given(*tensors, rms=True),
        lambda x, scale: F.rms_norm(x, (9,), scale, 1e-5),
    ),
    "softmax": (tt.softmax, [IMAGE], lambda x: given(x, 1), lambda x: x.softmax(1)),
    "log_softmax": (tt.softmax, [IMAGE], lambda x: given(x, log=True), lambda x: x.log_softmax(-1)),
    "max_pooling": (
        tt.pooling,
        [IMAGE],
        lambda x: given(x, "max", [3, 2], [2, 2], [1, 1], ceil_mode=True),
        lambda x: F.max_pool2d(x, (3, 2), 2, 1, ceil_mode=True),
    ),
    "adaptive_pooling": (
        tt.pooling,
        [IMAGE],
        lambda x: given(x, "average", size=[3, 2]),
        lambda x: F.adaptive_avg_pool2d(x, (3, 2)),
    ),
    "resampling": (
        tt.resampling,
        [IMAGE],
        lambda x: given(x, [9, 11], "linear"),
        lambda x: F.interpolate(x, (9, 11), mode="bilinear"),
    ),
    "lrn": (
        tt.lrn,
        [IMAGE],
        lambda x: given(x, 4, 0.5),
        lambda x: F.local_response_norm(x, 4, 0.5),
    ),
    "matmul": (tt.matmul, [(2, 1, 5, 7), (3, 7, 4), (4,)], given, lambda a, b, c: a @ b + c),
    "matmul_fused": (
        tt.matmul,
        [(2, 5, 7), (7, 4), (2, 5, 4)],
        lambda a, b, c: given(a, b, residual=c, activation="gelu_tanh"),
        lambda a, b, c: F.gelu(a @ b + c, approximate="tanh"),
    ),
    "inner_product": (
        tt.inner_product,
        [IMAGE, (3, 6, 7, 5), (3,)],
        given,
        lambda x, w, b: F.linear(x.flatten(1), w.flatten(1), b),
    ),
    "convolution": (
        tt.convolution,
        [IMAGE, (4, 3, 2, 3), (4,)],
        lambda *tensors: given(*tensors, [3, 2], [1, 0], dilations=[2, 1], groups=2),
        lambda *tensors: F.conv2d(*tensors, (3, 2), (1, 0), (2, 1), 2),
    ),
    "convolution_fused": (
        tt.convolution,
        [IMAGE, (4, 6, 3, 3), (4,), (4,), (4,), (2, 4, 7, 5)],
        fused_convolution,
        fused_reference,
    ),
    "deconvolution": (
        tt.convolution,
        [IMAGE, (6, 2, 3, 3), (4,)],
        lambda *tensors: given(*tensors, [2, 2], [1, 0], [0, -1], groups=2, transposed=True),
        lambda *tensors: F.conv_transpose2d(*tensors, 2, (1, 0), 1, 2),
    ),
    "rnn": (
        tt.rnn,
        [(4, 2, 3), (1, 1, 3, 4, 5), (1, 1, 5, 4, 5), (1, 1, 4, 5)],
        lambda x, w, u, b: given("lstm", x, w, u, bias=b),
        lstm_reference,
    ),
}
each_case = pytest.mark.parametrize("name", CASES)


def tensors_of(name, device, channels_last=False):
    tensors = [torch.randn(shape, device=device) for shape in CASES[name][1]]
    if channels_last:
        tensors = [x.to(memory_format=torch.channels_last) if x.dim() == 4 else x for x in tensors]
    return [x.requires_grad_() for x in tensors]


def run(name, tensors):
    op, _, arguments, _ = CASES[name]
    args, kwargs = arguments(*tensors)
    return op(*args, **kwargs)


def test_every_operator_has_a_case():
    exported = {getattr(tt, name) for name in tt.__all__} - {tt.optimize, tt.report, tt.Report}
    assert exported == {case[0] for case in CASES.values()}


@each_case
@pytest.mark.parametrize("channels_last", [False, True])
def test_results_and_gradients(name, device, channels_last):
    tensors = tensors_of(name, device, channels_last)
    exact = in_double(tensors)
    wanted = CASES[name][3](*exact)
    with torch.no_grad():
        close(run(name, tensors), wanted)
    results = run(name, tensors)
    close(results, wanted)
    close(gradients(results, tensors), gradients(wanted, exact))


@each_case
def test_a_repeated_call_reads_its_own_tensors(name, device):
    kept = []
    for _ in range(3):
        tensors = [x.detach() for x in tensors_of(name, device)]
        kept.append((run(name, tensors), tensors))
    for results, tensors in kept:
        close(results, CASES[name][3](*in_double(tensors)))


def test_a_call_with_one_tensor_twice_is_not_taken_for_the_next(device):
    a, b, c = torch.randn(3, 9, 9, device=device)
    for tensors in [(a, a, a), (a, b, c), (b, b, a), (c, a, b)]:
        x, y, z = in_double(tensors)
        close(tt.matmul(*tensors[:2], residual=tensors[2]), x @ y + z)


@each_case
def test_opcheck(name, device):
    op, _, arguments, _ = CASES[name]
    tensors = tensors_of(name, device, channels_last=True)
    assert set(torch.library.opcheck(op, *arguments(*tensors)).values()) == {"SUCCESS"}
    # Without gradients the fused kernels run.
    checks = ("test_schema", "test_faketensor")
    torch.library.opcheck(op, *arguments(*[x.detach() for x in tensors]), test_utils=checks)


def test_gradient_of_a_product_with_zeros():
    x = torch.tensor([[2.0, 0, 3], [0, 0, 5], [1, 2, 4]], requires_grad=True)
    tt.reduction(x, "mul", [1]).sum().backward()
    assert x.grad.tolist() == [[0, 6, 0], [0, 0, 0], [8, 4, 2]]


def test_autocast(device):
    x, w = torch.randn(2, 8, 5, 5, device=device), torch.randn(8, 8, 1, 1, device=device)
    w.requires_grad_()
    with torch.autocast(device, torch.bfloat16):
        y = tt.convolution(x, w)
        assert y.dtype == F.conv2d(x, w).dtype == torch.bfloat16
        assert tt.group_norm(y, 2).dtype == F.group_norm(y, 2).dtype
        assert tt.softmax(y).dtype == y.softmax(-1).dtype
    y.sum().backward()
    close(y, F.conv2d(x, w), torch.bfloat16)
    close(w.grad, x.sum((0, 2, 3)).view(1, 8, 1, 1).expand_as(w), torch.bfloat16)


def test_a_second_derivative_is_refused():
    x = torch.randn(4, requires_grad=True)
    with pytest.raises(treadle.Unsupported, match="no second derivatives"):
        torch.autograd.grad(tt.eltwise(x, "tanh").sum(), x, create_graph=True)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x: tt.convolution(x, x, None, [0, 1]), r"strides is \[0, 1\]"),
        (lambda x: tt.convolution(x, x[0]), "have 4 and 3 axes"),
        (lambda x: tt.convolution(x, x, groups=0), "groups is 0"),
        (lambda x: tt.convolution(x, x, scale=x), "both its mean and its variance"),
        (lambda x: tt.pooling(x, "max", [2]), r"kernel is \[2\]; it must have 2 values"),
        (lambda x: tt.group_norm(x, 4), "groups is 4; it must divide the 6 channels"),
        (lambda x: tt.eltwise(x, "rleu"), "'rleu'; it must be one of"),
        (lambda x: tt.matmul(x, x), "matmul"),
    ],
)
def test_bad_calls_name_their_cause(call, message):
    with pytest.raises(treadle.InvalidArgument, match=message):
        call(torch.randn(IMAGE))
