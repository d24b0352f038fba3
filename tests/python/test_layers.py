"""Each layer after `optimize`, beside PyTorch's own."""

import pytest
import torch
from helpers import close, gradients, in_double, operators_of, pair
from torch import nn
from torch.utils._pytree import tree_leaves

import treadle.torch

ROW, IMAGE, VOLUME = (3, 6, 11), (2, 6, 9, 8), (2, 6, 5, 4, 6)

LAYERS = [
    (lambda: nn.Conv1d(6, 4, 4, padding="same", dilation=3), ROW),
    (lambda: nn.Conv2d(6, 6, 3, 2, 1, groups=6, bias=False), IMAGE),
    (lambda: nn.Conv2d(6, 4, (2, 3), padding="same"), IMAGE),
    (lambda: nn.Conv2d(6, 4, 3, padding=(1, 2), padding_mode="reflect"), IMAGE),
    (lambda: nn.Conv2d(6, 4, 1, 3), IMAGE),
    (lambda: nn.Conv2d(6, 4, 3), (0, 6, 9, 8)),
    (lambda: nn.Conv3d(6, 5, 3, (1, 2, 1), 1), VOLUME),
    (lambda: nn.ConvTranspose1d(6, 4, 3, 2, output_padding=1), ROW),
    (lambda: nn.ConvTranspose2d(6, 9, 4, 2, 1, groups=3), IMAGE),
    (lambda: nn.ConvTranspose2d(6, 4, 3, 1, 1, 1, dilation=2), IMAGE),
    (lambda: nn.ConvTranspose3d(6, 2, 2, 2), VOLUME),
    (lambda: nn.Linear(11, 7), ROW),
    (lambda: nn.Linear(8, 1, bias=False), (5, 8)),
    (lambda: nn.BatchNorm1d(6, momentum=None), (9, 6)),
    (lambda: nn.BatchNorm2d(6), IMAGE),
    (lambda: nn.BatchNorm2d(6).eval(), IMAGE),
    (lambda: nn.BatchNorm3d(6, affine=False, track_running_stats=False).eval(), VOLUME),
    (lambda: nn.GroupNorm(2, 6), IMAGE),
    (lambda: nn.InstanceNorm2d(6, affine=True), IMAGE),
    (lambda: nn.LayerNorm((9, 8), bias=False), IMAGE),
    (lambda: nn.RMSNorm(11), ROW),
    (lambda: nn.LocalResponseNorm(2, 0.3), IMAGE),
    (lambda: nn.MaxPool1d(3, 2, 1, 2, ceil_mode=True), ROW),
    (lambda: nn.MaxPool2d(2), IMAGE),
    (lambda: nn.AvgPool1d(2), ROW),
    (lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True), IMAGE),
    (lambda: nn.AvgPool3d(3, 1, 1, count_include_pad=False), VOLUME),
    (lambda: nn.AdaptiveAvgPool2d((None, 3)), IMAGE),
    (lambda: nn.AdaptiveMaxPool2d((4, 3)), IMAGE),
    (lambda: nn.AdaptiveMaxPool3d(1), VOLUME),
    (lambda: nn.Upsample(scale_factor=2), IMAGE),
    (lambda: nn.Upsample((13, 5), mode="nearest-exact"), IMAGE),
    (lambda: nn.UpsamplingBilinear2d(scale_factor=(3, 2)), IMAGE),
    (lambda: nn.Upsample(7, mode="trilinear"), VOLUME),
    (lambda: nn.Softmax(1), IMAGE),
    (lambda: nn.LogSoftmax(-1), ROW),
    (lambda: nn.PReLU(6), IMAGE),
    (lambda: nn.PReLU(), ROW),
    (lambda: nn.ChannelShuffle(3), IMAGE),
    (lambda: nn.RNN(11, 5, nonlinearity="relu"), ROW),
    (lambda: nn.LSTM(11, 5, 3, batch_first=True, bidirectional=True), ROW),
    (lambda: nn.GRU(11, 5, 2, bidirectional=True), ROW),
    (lambda: nn.GRU(11, 5, bias=False), ROW),
    *[
        (make, ROW)
        for make in (nn.ELU, nn.GELU, nn.Hardsigmoid, nn.Hardswish, nn.Hardtanh, nn.LeakyReLU)
        + (nn.Mish, nn.ReLU, nn.ReLU6, nn.SiLU, nn.Sigmoid, nn.Softplus, nn.Tanh)
    ],
]


@pytest.mark.parametrize("make, shape", LAYERS, ids=[type(make()).__name__ for make, _ in LAYERS])
@pytest.mark.parametrize("channels_last", [False, True])
def test_layer(make, shape, device, channels_last):
    layer, stock = pair(make(), device)
    x = 3 * torch.randn(shape, device=device)
    if channels_last:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    exact = in_double(x.requires_grad_())
    got, wanted = layer(x), stock(exact)
    close(got, wanted)
    close(list(layer.buffers()), list(stock.buffers()))
    close(gradients(got, [x, *layer.parameters()]), gradients(wanted, [exact, *stock.parameters()]))
    assert any(not name.startswith("aten") for name in operators_of(layer, x))
    # Callers view such results.
    if not channels_last:
        for ours, theirs in zip(tree_leaves(got), tree_leaves(wanted)):
            assert ours.is_contiguous() or not theirs.is_contiguous()


@pytest.mark.parametrize("make", [nn.GRU, nn.LSTM])
def test_initial_states(make, device):
    layer, stock = pair(make(4, 5, 2, bidirectional=True), device)
    x = torch.randn(3, 2, 4, device=device)
    states = [torch.randn(4, 2, 5, device=device, requires_grad=True) for _ in range(2)]
    hx = tuple(states) if make is nn.LSTM else states[0]
    exact = in_double(hx)
    got, wanted = layer(x, hx=hx), stock(in_double(x), exact)
    close(got, wanted)
    close(gradients(got, hx), gradients(wanted, exact))


@pytest.mark.parametrize(
    "layer, args",
    [
        (nn.Conv2d(6, 4, 3), [torch.randn(6, 9, 8)]),
        (nn.ConvTranspose1d(6, 4, 3, 2), [torch.randn(ROW), [24]]),
        (nn.ReLU(), [torch.randn(ROW, dtype=torch.float64)]),
        (nn.MaxPool2d(2), [torch.randint(9, IMAGE)]),
        (nn.LSTM(11, 5), [nn.utils.rnn.pack_sequence([torch.randn(3, 11), torch.randn(2, 11)])]),
    ],
)
def test_other_calls_stay_with_pytorch(layer, args):
    with torch.no_grad():
        wanted = layer(*args)
    treadle.torch.optimize(layer)
    assert all(name.startswith("aten") for name in operators_of(layer, *args))
    torch.testing.assert_close(layer(*args), wanted)


def test_function_transforms_stay_with_pytorch():
    layer, stock = pair(nn.Sequential(nn.Linear(3, 4), nn.Tanh()))
    x = torch.randn(2, 3)
    for transform in (torch.func.jacfwd, torch.func.jacrev):
        close(transform(layer)(x), transform(stock)(x.double()))
