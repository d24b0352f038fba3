import copy

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import treadle.torch


def close(got, wanted, dtype=torch.float32):
    """Within some roundings of the type, at the scale of the largest element."""
    got, wanted = tree_leaves(got), tree_leaves(wanted)
    assert len(got) == len(wanted)
    steps = 100 if dtype == torch.float32 else 4
    for ours, exact in zip(got, wanted):
        assert (ours is None) == (exact is None)
        if exact is not None:
            scale = exact.abs().max().item() if exact.numel() else 0
            bound = steps * torch.finfo(dtype).eps * max(scale, 1e-2)
            torch.testing.assert_close(
                ours.double().cpu(), exact.double().cpu(), rtol=0, atol=bound
            )


def in_double(tree):
    def widen(tensor):
        if not tensor.is_floating_point():
            return tensor.cpu()
        return tensor.detach().cpu().double().requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, widen, tree)


def gradients(results, inputs):
    """Of a fixed, uneven sum of the results."""
    loss = 0
    for result in tree_leaves(results):
        weights = (torch.arange(result.numel()) * 7 % 11 - 4) / 4
        loss = loss + (result * weights.view(result.shape).to(result)).sum()
    wanted = [x for x in tree_leaves(inputs) if isinstance(x, torch.Tensor) and x.requires_grad]
    return torch.autograd.grad(loss, wanted, allow_unused=True)


def shake(model):
    """Fresh norms are nearly the identity, which would hide a mistake."""
    with torch.no_grad():
        for module in model.modules():
            if "Norm" in type(module).__name__:
                for tensor in (*module.parameters(), *module.buffers()):
                    if tensor.is_floating_point():
                        tensor.uniform_(0.5, 1.5)
    return model


def pair(model, device="cpu"):
    """The optimized model, and PyTorch's own in double precision."""
    stock = copy.deepcopy(shake(model)).double()
    return treadle.torch.optimize(model.to(device)), stock


class Operators(TorchDispatchMode):
    """The names of the operators that compute something."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if not op.is_view:
            self.names.append(op.name().split(".")[0].removeprefix("treadle::"))
        return op(*args, **(kwargs or {}))


def operators_of(model, *args):
    with torch.no_grad(), Operators() as seen:
        model(*args)
    return seen.names


class Residual(nn.Module):
    def __init__(self, channels=8):
        super().__init__()
        self.conv1 = nn.Conv2d(4, channels, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1)
        self.bn2 = nn.BatchNorm2d(channels)
        self.relu = nn.ReLU(inplace=True)
        self.shortcut = nn.Sequential(nn.Conv2d(4, channels, 1), nn.BatchNorm2d(channels))

    def forward(self, x):
        out = self.relu(self.bn1(self.conv1(x)))
        out = self.bn2(self.conv2(out))
        if self.shortcut is not None:
            x = self.shortcut(x)
        out += x
        return self.relu(out)


def small_network():
    return nn.Sequential(
        Residual(),
        nn.MaxPool2d(2),
        nn.GroupNorm(2, 8),
        nn.SiLU(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32, 16),
        nn.GELU(),
        nn.LayerNorm(16),
    )
