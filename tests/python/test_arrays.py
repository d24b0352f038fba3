"""The functions over NumPy's, PyTorch's, CuPy's and other libraries' arrays."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch
from helpers import close
from torch.nn import functional as F

import treadle

random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def exact(*arrays):
    return [torch.from_numpy(array.astype(np.float64)).requires_grad_() for array in arrays]


def same(got, wanted):
    got = got if isinstance(got, tuple) else (got,)
    assert all(type(array) is np.ndarray for array in got)
    close([torch.from_numpy(array) for array in got], wanted)


def swish_norm(*arrays):
    x, scale, shift = exact(*arrays)
    return F.silu(F.group_norm(x, 4, scale, shift))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x.transpose(0, 3, 1, 2),
        lambda x: x[::-1, :, 1::2],
        lambda x: np.broadcast_to(x[:1], x.shape),
    ],
)
def test_any_strides(view):
    x, scale, shift = view(normal(2, 8, 6, 8)), normal(16)[::2], normal(8)
    same(treadle.group_norm(x, 4, scale, shift, post_ops=["swish"]), swish_norm(x, scale, shift))


def test_results_keep_the_order_of_axes():
    x = normal(2, 5, 6, 8).transpose(0, 3, 1, 2)
    assert treadle.eltwise(x, "relu").strides == x.strides
    assert treadle.reorder(x, "row_major").flags.c_contiguous


def test_in_place_and_into_a_slice():
    x, whole = normal(3, 4), np.full((3, 6), 7, np.float32)
    wanted = np.maximum(x, 0)
    treadle.eltwise(x, "relu", out=whole[:, 1:5])
    assert treadle.eltwise(x, "relu", out=x) is x
    assert (x == wanted).all() and (whole[:, 1:5] == wanted).all() and (whole[:, ::5] == 7).all()


def test_element_wise():
    a, b, d = normal(2, 3, 4), normal(3, 1), normal(2, 3, 4)
    x, slope, diff = exact(a, b, d)
    same(
        treadle.binary("sub", a, b, post_ops=[("mul", 2.0), ("clip", -1, 1)]),
        ((x - slope) * 2).clamp(-1, 1),
    )
    same(treadle.sum([a, d], [2, 3]), 2 * x + 3 * diff)
    same(treadle.concat([a, d], -1), torch.cat([x, diff], -1))
    same(treadle.shuffle_backward(treadle.shuffle(a, 2, -1), 2, -1), x)
    same(treadle.reduction(a, "mean", -1), x.mean(-1, True))
    same(
        treadle.eltwise_backward(d, "tanh", dst=np.tanh(a)), torch.autograd.grad(x.tanh(), x, diff)
    )
    y = torch.where(x > 0, x, x * slope)
    same(treadle.prelu_backward(d, a, b), torch.autograd.grad(y, (x, slope), diff))


def test_a_residual_and_its_sum():
    a, b, total = normal(5, 9), normal(5, 9), normal(5, 9)
    x, more = exact(a, b)
    same(treadle.layer_norm(a, residual=b, sum_out=total), F.layer_norm(x + more, (9,)))
    same(total, x + more)
    same(treadle.rms_norm(a), F.rms_norm(x, (9,), eps=1e-5))


def test_gradients_of_contractions():
    arrays = normal(2, 4, 7), normal(6, 4, 3), normal(6)
    a, w, _ = arrays
    tensors = exact(*arrays)
    for name, own, src_shape in (
        ("convolution", lambda x, w, b: F.conv1d(x, w, b, 3), [a.shape]),
        ("deconvolution", lambda x, w, b: F.conv_transpose1d(x, w.transpose(0, 1), b, 3), []),
    ):
        y = own(*tensors)
        same(getattr(treadle, name)(*arrays, strides=3), y)
        d = normal(*y.shape)
        wanted = torch.autograd.grad(y, tensors, *exact(d))
        same(getattr(treadle, f"{name}_backward_data")(d, w, *src_shape, strides=3), wanted[0])
        weights = getattr(treadle, f"{name}_backward_weights")
        same(weights(d, a, w.shape, bias=True, strides=3), wanted[1:])
    a, w, d = normal(5, 4), normal(3, 4), normal(5, 3)
    x, weights, diff = exact(a, w, d)
    same(treadle.inner_product_backward_data(d, w), diff @ weights)
    same(treadle.inner_product_backward_weights(d, a, bias=True), (diff.T @ x, diff.sum(0)))


def test_eight_bits():
    a = random.integers(0, 256, (5, 40), np.uint8)
    w = random.integers(-128, 128, (40, 7), np.int8)
    sums = (a.astype(np.int32) - 3) @ w
    assert (treadle.matmul(treadle.Quantized(a, zero_point=3), w, dtype=np.int32) == sums).all()
    scales = 2.0 ** -np.arange(7, dtype=np.float32)
    got = treadle.matmul(
        treadle.Quantized(a, 0.5, 3), treadle.Quantized(w, scales), out_scale=64.0, dtype="s8"
    )
    assert (got == np.clip(np.rint(sums * scales / 128), -128, 127)).all()


@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
)
def test_conversions(dtype):
    x = normal(4000) * 2.0 ** random.integers(-20, 6, 4000).astype(np.float32)
    nearest = treadle.convert(x, dtype)
    assert nearest.dtype == dtype and nearest.tobytes() == x.astype(dtype).tobytes()
    up, down = (treadle.convert(treadle.convert(x, dtype, way), "f32") for way in ("up", "down"))
    assert (down <= x).all() and (x <= up).all()
    drawn = [treadle.convert(x, dtype, "stochastic", seed=s).astype(np.float32) for s in (1, 1, 2)]
    assert ((drawn[0] == up) | (drawn[0] == down)).all()
    assert (drawn[0] == drawn[1]).all() and (drawn[0] != drawn[2]).any()


def test_any_dlpack_array():
    class Foreign:
        def __init__(self, array):
            self.array = array
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

        def __array_namespace__(self):
            return type("Library", (), {"from_dlpack": Foreign})

    x = normal(2, 3, 4)
    got = treadle.pooling(Foreign(x), "max", 2)
    assert type(got) is Foreign and (got.array == np.maximum(x[..., 1:], x[..., :-1])).all()


def test_tensors(device):
    arrays = normal(2, 8, 5), normal(8), normal(8)
    x, scale, shift = (torch.from_numpy(array).to(device) for array in arrays)
    got = treadle.group_norm(x, 4, scale, shift, post_ops=["swish"])
    assert got.device == x.device
    close(got, swish_norm(*arrays))
    with pytest.raises(treadle.InvalidArgument, match="requires a gradient"):
        treadle.softmax(x.requires_grad_())


def test_the_current_cuda_stream(cuda):
    x = torch.zeros(1 << 20, device=cuda)
    treadle.eltwise(x, "square")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        assert (treadle.eltwise(x.fill_(3), "square") == 9).all()
    with pytest.raises(treadle.InvalidArgument, match="src1 is on cpu; it must be on cuda:0"):
        treadle.binary("add", x, x.cpu())


def test_cupy_on_a_cuda_stream(cuda):
    cupy = pytest.importorskip("cupy")
    arrays = normal(2, 8, 5), normal(8), normal(8)
    with cupy.cuda.Stream(non_blocking=True):
        x, scale, shift = map(cupy.asarray, arrays)
        got = treadle.group_norm(x, 4, scale, shift, post_ops=["swish"])
        assert type(got) is cupy.ndarray
        same(got.get(), swish_norm(*arrays))


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda x: treadle.group_norm(x, 4), ValueError, "groups is 4; it must divide the 6"),
        (lambda x: treadle.group_norm(x, 2, x[0, 0]), ValueError, r"scale has the shape \(5,\)"),
        (lambda x: treadle.softmax(x.tolist()), ValueError, "src is of type list"),
        (lambda x: treadle.softmax(x.astype(np.int64)), ValueError, "type is int64"),
        (lambda x: treadle.softmax(x.astype(">f4")), ValueError, "type is >f4"),
        (lambda x: treadle.softmax(x, "1"), ValueError, "axis is '1'; it must be an integer"),
        (lambda x: treadle.softmax(x, out=np.broadcast_to(x, x.shape)), ValueError, "read-only"),
        (lambda x: treadle.eltwise(x[1:], "exp", out=x[:-1]), ValueError, "overlap"),
        (lambda x: treadle.softmax(x, post_ops=["relu"] * 33), treadle.LimitExceeded, "32"),
        (lambda x: treadle.convolution(x, x, strides=0), ValueError, r"strides\[0\] is 0"),
    ],
)
def test_errors(call, error, message):
    x = normal(3, 6, 5)
    before = x.copy()
    with pytest.raises(error, match=message) as raised:
        call(x)
    assert isinstance(raised.value, treadle.Error) and (x == before).all()


def test_many_threads():
    inputs = [normal(64, 100 + i % 3) for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for x, got in zip(inputs, pool.map(treadle.softmax, inputs)):
            same(got, exact(x)[0].softmax(-1))


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_tensors_start_no_threads_beside_pytorchs():
    code = """
import os, sys, treadle
assert "torch" not in sys.modules
import torch
torch.set_num_threads(2)
x = torch.randn(2000, 2000).exp()
before = len(os.listdir("/proc/self/task"))
treadle.softmax(x)
print(len(os.listdir("/proc/self/task")) - before)
"""
    assert python("-c", code) == "0\n"


def test_the_command():
    assert "cpu" in python("-m", "treadle", "devices")
    assert any(device.available for device in treadle.devices() if device.name.startswith("cpu"))
