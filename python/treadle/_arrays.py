"""What Treadle needs of each library's arrays: layouts, addresses, new arrays and streams.

NumPy's, CuPy's and PyTorch's are read by their own attributes, which takes a tenth of the time of a
DLPack capsule and has types that NumPy's capsules lack. All others come in through DLPack.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (It gives NumPy the names of bf16 and fp8.)
import numpy

from . import _native
from ._errors import InvalidArgument

# NumPy and PyTorch agree on these names.
LONG_NAMES = {
    "f32": "float32",
    "bf16": "bfloat16",
    "f16": "float16",
    "s32": "int32",
    "s8": "int8",
    "u8": "uint8",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "f64": "float64",
}
_SHORT_NAMES = {name: short for short, long in LONG_NAMES.items() for name in (short, long)}

CPU = -1  # A device is this, or the number of a CUDA GPU.

# An array's shape, strides, type and device, in its library's own terms. It is quick to get.
Traits = tuple[Any, Any, Any, Any]


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In elements.
    dtype: str


def type_name(dtype: Any, what: str) -> str:
    """Treadle's name for a type of any library."""
    name = str(numpy.dtype(dtype) if isinstance(dtype, type) else dtype).removeprefix("torch.")
    if name not in _SHORT_NAMES:
        raise InvalidArgument(f"{what} is {name}; it must be one of {', '.join(LONG_NAMES)}")
    return _SHORT_NAMES[name]


def _element_type(dtype: Any, what: str) -> str:
    return "u8" if str(dtype).endswith("bool") else type_name(dtype, f"{what}'s type")


def device_name(device: int) -> str:
    return "cpu" if device == CPU else f"cuda:{device}"


@cache
def _engine(device: int) -> _native.Engine:
    return _native.Engine.open(device_name(device))


@cache
def _cpu_stream(engine: _native.Engine) -> _native.Stream:
    return _native.Stream(engine)


@lru_cache(maxsize=256)
def _cuda_stream(engine: _native.Engine, handle: int) -> _native.Stream:
    return _native.Stream.of_cuda(engine, handle)


class NumPy:
    """The other kinds have the same methods."""

    def traits(self, array: Any) -> Traits:
        return array.shape, array.strides, array.dtype, CPU

    def address(self, array: Any) -> int:
        address: int = array.__array_interface__["data"][0]
        return address

    def device(self, traits: Traits) -> int:
        device: int = traits[3]
        return device

    def layout(self, traits: Traits, what: str) -> Layout:
        shape, strides, dtype, _ = traits
        name = _element_type(dtype, what)
        if any(stride % dtype.itemsize for stride in strides):
            raise InvalidArgument(
                f"{what} has strides of {strides} bytes; they must be whole elements"
            )
        return Layout(shape, tuple(stride // dtype.itemsize for stride in strides), name)

    def engine(self, device: int) -> _native.Engine:
        return _engine(device)

    def stream(self, engine: _native.Engine, device: int) -> _native.Stream:
        return _cpu_stream(engine)

    def allocator(self, layout: Layout, device: int) -> Callable[[], Any]:
        """Makes arrays of a layout that has no gaps."""
        order = sorted(range(len(layout.shape)), key=lambda axis: -layout.strides[axis])
        shape = [layout.shape[axis] for axis in order]
        back = [order.index(axis) for axis in range(len(order))]
        dtype = numpy.dtype(LONG_NAMES[layout.dtype])
        return lambda: self._empty(shape, dtype, device).transpose(back)

    def upload(self, array: Any, device: int) -> Any:
        """The same values as a NumPy array has."""
        return array

    def will_write(self, array: Any, what: str) -> None:
        if not array.flags.writeable:
            raise InvalidArgument(f"{what} is read-only; it must be writable")

    def _empty(self, shape: list[int], dtype: Any, device: int) -> Any:
        return numpy.empty(shape, dtype)


class CuPy(NumPy):
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def traits(self, array: Any) -> Traits:
        return array.shape, array.strides, array.dtype, array.device.id

    def address(self, array: Any) -> int:
        address: int = array.data.ptr
        return address

    def stream(self, engine: _native.Engine, device: int) -> _native.Stream:
        return _cuda_stream(engine, self._cupy.cuda.get_current_stream(device).ptr)

    def upload(self, array: Any, device: int) -> Any:
        with self._cupy.cuda.Device(device):
            return self._cupy.asarray(array)

    def will_write(self, array: Any, what: str) -> None:
        pass

    def _empty(self, shape: list[int], dtype: Any, device: int) -> Any:
        with self._cupy.cuda.Device(device):
            return self._cupy.empty(shape, dtype)


class Torch(NumPy):
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._on_openmp = cache(self._open_on_openmp)

    def traits(self, array: Any) -> Traits:
        if array.requires_grad and self._torch.is_grad_enabled():
            raise InvalidArgument(
                "a tensor requires a gradient, which this function would lose; "
                "use treadle.torch, or torch.no_grad()"
            )
        if array.is_neg():
            raise InvalidArgument("a tensor is negated lazily; call its resolve_neg()")
        return array.shape, array.stride(), array.dtype, array.device

    def address(self, array: Any) -> int:
        address: int = array.data_ptr()
        return address

    def device(self, traits: Traits) -> int:
        device = traits[3]
        if device.type not in ("cpu", "cuda"):
            raise InvalidArgument(f"a tensor is on {device}; it must be on the CPU or a CUDA GPU")
        return CPU if device.index is None else int(device.index)

    def layout(self, traits: Traits, what: str) -> Layout:
        return Layout(tuple(traits[0]), traits[1], _element_type(traits[2], what))

    def engine(self, device: int) -> _native.Engine:
        return self._on_openmp(self._torch.get_num_threads()) if device == CPU else _engine(device)

    def stream(self, engine: _native.Engine, device: int) -> _native.Stream:
        if device == CPU:
            return _cpu_stream(engine)
        # Compiled models ask so too. torch.cuda.current_stream takes as long as a launch.
        return _cuda_stream(engine, self._torch._C._cuda_getCurrentRawStream(device))

    def allocator(self, layout: Layout, device: int) -> Callable[[], Any]:
        return partial(
            self._torch.empty_strided,
            layout.shape,
            layout.strides,
            dtype=getattr(self._torch, LONG_NAMES[layout.dtype]),
            device=self._torch.device(device_name(device)),
        )

    def upload(self, array: Any, device: int) -> Any:
        return self._torch.from_numpy(array).to(device_name(device))

    def will_write(self, array: Any, what: str) -> None:
        self._torch.autograd.graph.increment_version(array)

    def _open_on_openmp(self, threads: int) -> _native.Engine:
        """PyTorch's idle threads spin on their cores, so Treadle's tasks run on those threads."""
        library = ctypes.CDLL(self._torch._C.__file__)
        parallel, number = (
            ctypes.cast(function, ctypes.c_void_p).value or 0
            for function in (library.GOMP_parallel, library.omp_get_thread_num)
        )
        return _native.Engine.on_openmp(parallel, number, threads)


Kind = NumPy


@cache
def _kind(make: type[CuPy | Torch], library: Any) -> Kind:
    return make(library)


_NUMPY = NumPy()


@lru_cache(maxsize=256)
def kind_of(array_type: type) -> Kind | None:
    """Imports no library: one that is not loaded has made no arrays."""
    if issubclass(array_type, numpy.ndarray):
        return _NUMPY
    if (torch := sys.modules.get("torch")) and issubclass(array_type, torch.Tensor):
        return _kind(Torch, torch)
    if (cupy := sys.modules.get("cupy")) and issubclass(array_type, cupy.ndarray):
        return _kind(CuPy, cupy)
    return None


def borrow(array: Any, what: str) -> Any:
    """Another library's array as NumPy's, or on a GPU as CuPy's, with the same memory."""
    if not hasattr(array, "__dlpack_device__"):
        raise InvalidArgument(f"{what} is of type {type(array).__name__}; it must be an array")
    dlpack_cuda = 2
    if array.__dlpack_device__()[0] != dlpack_cuda:
        return numpy.from_dlpack(array)
    import cupy

    return cupy.from_dlpack(array)


def hand_back(result: Any, like: Any) -> Any:
    """A result as an array of the library that `like` was borrowed from, if that can be named."""
    if not hasattr(like, "__array_namespace__"):
        return result
    return like.__array_namespace__().from_dlpack(result)
