import copy
import gc
import io
import pickle
import random
import weakref

import pytest
import torch
from helpers import Residual, close, gradients, in_double, operators_of, pair, small_network
from torch import nn
from torch.nn import functional as F

import treadle
from treadle.torch import optimize, report


def image(device="cpu"):
    return torch.randn(3, 4, 8, 6, device=device).to(memory_format=torch.channels_last)


def agree(model, stock, *args):
    exact = in_double(args)
    with torch.no_grad():
        close(model(*args), stock(*exact))
    close([x for x in args if x is not None], [x for x in exact if x is not None])


def test_inference_is_fused(device):
    model, stock = pair(small_network().eval(), device)
    x = image(device)
    agree(model, stock, x)
    assert operators_of(model, x) == [
        *["convolution"] * 3,
        *["pooling", "group_norm", "pooling", "aten::clone", "aten::_unsafe_view"],
        *["matmul", "layer_norm"],
    ]
    assert ("0.conv2", "0.bn2", "<add>", "0.relu") in report(model).fused
    assert report(model).left == {"5": "Flatten: Treadle has no such layer"}


@pytest.mark.parametrize("training", [False, True])
def test_gradients(device, training):
    model, stock = pair(small_network().train(training), device)
    x = image(device)
    got, wanted = model(x), stock(in_double(x))
    close(got, wanted)
    close(model.state_dict(), stock.state_dict())
    # Before a batch norm in training, a bias has only rounding errors for its gradient.
    ours, exact = gradients(got, [*model.parameters()]), gradients(wanted, [*stock.parameters()])
    close(*(torch.cat([g.flatten() for g in each]) for each in (ours, exact)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sixteen_bits(device, dtype):
    model = Residual(16).eval().to(dtype)
    model, stock = pair(model, device)
    x = image(device).to(dtype)
    with torch.no_grad():
        assert model(x).dtype == dtype
        close(model(x), stock(in_double(x)), dtype)


def test_autocast(device):
    model, stock = pair(small_network().eval(), device)
    x = image(device)
    with torch.no_grad(), torch.autocast(device, torch.bfloat16):
        got, theirs = model(x), copy.deepcopy(stock).to(x)(x)
        assert got.dtype == theirs.dtype
    with torch.no_grad():
        close(got, stock(in_double(x)), torch.bfloat16)


def test_state_dict_copies_and_pickles():
    model = small_network().eval()
    keys, parameters = list(model.state_dict()), list(model.parameters())
    model, stock = pair(model)
    assert list(model.state_dict()) == keys
    assert all(a is b for a, b in zip(model.parameters(), parameters))
    x = image()
    agree(model, stock, x)
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    for other in (
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        torch.load(file, weights_only=False),
    ):
        assert operators_of(other, x) == operators_of(model, x)
        agree(other, stock, x)
    assert operators_of(optimize(model), x) == operators_of(other, x)


def test_changes_after_a_call_are_seen():
    model, stock = pair(Residual(4).eval())
    changes = [
        lambda m: m.bn1.running_var.data.mul_(3),
        lambda m: m.conv2.weight.data.neg_(),
        lambda m: setattr(m, "relu", nn.Tanh()),
        lambda m: m.shortcut.append(nn.Sigmoid()),
        lambda m: setattr(m, "shortcut", None),
        lambda m: m.bn1.register_forward_hook(lambda _, __, out: out * 2),
        lambda m: m.bn2.train(),
    ]
    for change in changes:
        agree(model, stock, image())
        change(model)
        change(stock)
    agree(model, stock, image())


def test_a_model_is_freed():
    model = optimize(small_network().eval())
    model(image())
    alive = [weakref.ref(module) for module in model.modules()]
    del model
    gc.collect()
    assert not any(module() for module in alive)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1)
        self.norm = nn.GroupNorm(2, 4)
        self.project = nn.Linear(5, 4)
        self.dropout = nn.Dropout(0.5)
        self.divisor = 1.0
        self.seen = []


def with_forward(forward):
    return pair(type("Block", (Block,), {"forward": forward})().eval())


def diffusion(self, x, time=None, *args, **kwargs):
    if len(args) > 0 or kwargs.get("scale", None) is not None:
        print("deprecated")
    h = self.conv(self.dropout(F.silu(self.norm(x))))
    if time is not None:
        time = self.project(time)[:, :, None, None]
        h = h + time
    return (x + self.conv(F.silu(self.norm(h)))) / self.divisor


def test_a_diffusion_block():
    model, stock = with_forward(diffusion)
    for time in (None, torch.randn(3, 5)):
        agree(model, stock, image(), time)
    assert operators_of(model, image(), None) == ["group_norm", "convolution"] * 2


def reuses_the_middle(self, x):
    y = self.conv(x)
    return F.relu(y), y


def changes_the_input(self, x):
    y = self.conv(x)
    x.mul_(2)
    return F.relu(y + x)


def adds_into_the_input(self, x):
    x += self.conv(x)
    return F.relu(x)


def broadcasts(self, x):
    return F.relu(self.conv(x[:1]) + x) + self.norm(x) + 1


def adds_a_number(self, x):
    return F.relu(self.conv(x) + x.shape[0])


def branches(self, x):
    y = F.relu(self.conv(x))
    return y if x.sum() > 0 else -y


def asks_the_type(self, x):
    y = F.relu(self.conv(x))
    return -y if isinstance(x, torch.Tensor) else y


def nothing(_):
    return None


def gets_none(self, x, mask=None):
    mask = nothing(x)
    y = F.relu(self.conv(x))
    return y if mask is None else -y


def reads_none(self, x):
    y = F.relu(self.conv(x))
    return y if x.grad is None else -y


def fills(found, y):
    found.append(y)


def passes_a_list(self, x):
    found = []
    fills(found, F.relu(self.conv(x)))
    return found


@pytest.mark.parametrize(
    "forward",
    [reuses_the_middle, changes_the_input, adds_into_the_input, broadcasts, adds_a_number]
    + [branches, asks_the_type, gets_none, reads_none, passes_a_list],
)
def test_awkward_code_keeps_its_meaning(forward):
    model, stock = with_forward(forward)
    for sign in (1, -1):
        agree(model, stock, image() + sign)


def test_effects_happen_once_a_call():
    def forward(self, x):
        self.seen.append(random.random())
        return F.relu(self.conv(x)) + torch.rand(1)

    model, _ = with_forward(forward)
    x = image()
    assert not torch.equal(model(x), model(x))
    assert len(set(model.seen)) == len(model.seen) == 2
    assert report(model).fused == [("conv", "<relu>")]


def test_dropout_in_training_is_kept():
    model = optimize(nn.Sequential(nn.Linear(8, 800), nn.Dropout(0.5), nn.Sigmoid()).eval())
    x = torch.randn(1, 8)
    assert operators_of(model, x) == ["matmul"]
    model[1].train()
    assert 300 < (model(x) == 0.5).sum() < 500


def test_report():
    class Mine(nn.Conv2d):
        pass

    model = nn.ModuleDict(
        {
            "mine": Mine(1, 1, 1),
            "wide": nn.Linear(2, 2).double(),
            "cubic": nn.Upsample(4, mode="bicubic"),
            "block": with_forward(branches)[0],
        }
    )
    found = report(optimize(model))
    assert "subclass of Conv2d" in found.left["mine"]
    assert "float64" in found.left["wide"]
    assert "bicubic" in found.left["cubic"]
    assert found.unfused == {"block": "Block: its forward branches on a result"}
    assert "Left cubic: Upsample: Treadle has no bicubic resampling" in str(found)
    with pytest.raises(treadle.InvalidArgument, match="must be a Module"):
        optimize(F.relu)


def test_without_fusion():
    model = optimize(optimize(Residual().eval()), fuse=False)
    assert operators_of(model, image()).count("batch_norm") == 3


@pytest.mark.parametrize("training", [False, True])
def test_compile(device, training):
    model, stock = pair(small_network().train(training), device)
    graphs = []

    def backend(graph, inputs):
        graphs.append([str(node.target) for node in graph.graph.nodes])
        return torch._dynamo.lookup_backend("aot_eager" if training else "inductor")(graph, inputs)

    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend=backend, dynamic=True)
    with torch.set_grad_enabled(training):
        for x in (image(device), torch.randn(5, 4, 10, 10, device=device)):
            got, wanted = compiled(x), stock(in_double(x))
            close(got, wanted)
    if training:
        close(gradients(got, model[0].conv1.weight), gradients(wanted, stock[0].conv1.weight))
    assert any("batch_norm" in name for name in graphs[0]) == training


def test_compile_sees_changes():
    model, stock = with_forward(diffusion)
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    for divisor in (1.0, 4.0):
        model.divisor = stock.divisor = divisor
        agree(compiled, stock, image())


def test_cuda_graph(cuda):
    model, stock = pair(small_network().eval(), cuda)
    x = image(cuda)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        model(x)
        with torch.cuda.graph(graph):
            y = model(x)
        for _ in range(2):
            x.normal_()
            graph.replay()
            close(y, stock(in_double(x)))


def test_calls_are_dispatched_where_pytorch_has_something_to_add():
    model, stock = pair(nn.Sequential(nn.Conv2d(4, 4, 1)).eval(), "cpu")
    plain = torch.randn(3, 4, 8, 6, dtype=torch.complex64).imag
    with torch.no_grad():
        for x in (plain, torch._neg_view(plain)):
            close(model(x), stock(x.double()))
        with torch.profiler.profile() as profile:
            model(plain)
    assert "treadle::convolution" in [event.name for event in profile.events()]
