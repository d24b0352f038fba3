"""Repeats an operator's plans on new tensors, without the Python that found them.

That Python takes longer than most of a convolutional network's kernels do on a GPU.
"""

import functools
import operator
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from .._arrays import Layout, kind_of
from .._call import Recording, recording

_MOST_RECIPES = 1024  # Of each operator.
_ALIGNMENT = 256
_KIND: Any = kind_of(Tensor)


class _Recipe(NamedTuple):
    """Runs take their addresses from one list: 0, the arguments, the result, the temporaries."""

    stream: Callable[[], Any]
    result: Callable[[], Tensor]
    workspace: Callable[[], Tensor]
    temporaries: list[int]  # Offsets in the workspace.
    runs: list[tuple[Any, Callable[[list[int]], Any], int]]

    def follow(self, addresses: list[int]) -> Tensor:
        result = self.result()
        addresses.append(result.data_ptr())
        if self.temporaries:
            workspace = self.workspace()
            start = workspace.data_ptr()
            addresses += [start + offset for offset in self.temporaries]
        stream = self.stream()
        for plan, slots, scratch in self.runs:
            plan.run(stream, slots(addresses), addresses[scratch])
        return result


def _recipe(record: Recording, arguments: list[int], result: Tensor) -> _Recipe | None:
    """None if the addresses don't tell the tensors apart: some are empty, or are the same."""
    addresses = [*arguments, result.data_ptr()]
    temporaries, size = [], 0
    for array in record.made:
        addresses.append(array.data_ptr())
        temporaries.append(size)
        size += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
    places = {address: place for place, address in enumerate(addresses)}
    if len(places) < len(addresses):
        return None
    traits = _KIND.traits(result)
    device = _KIND.device(traits)
    return _Recipe(
        functools.partial(_KIND.stream, _KIND.engine(device), device),
        _KIND.allocator(_KIND.layout(traits, "dst"), device),
        _KIND.allocator(Layout((size,), (1,), "u8"), device),
        temporaries,
        [
            (plan, operator.itemgetter(*(places[address] for address in slots)), places[scratch])
            for plan, slots, scratch in record.runs
        ],
    )


def replayed(kernel: Callable[..., Tensor], settings: Callable[[Tensor], Any]) -> Any:
    """For a kernel that only allocates its result, views whole arguments and calls Treadle.

    `settings` gives, for the first argument, all else that the kernel depends on.
    """
    recipes: dict[Any, _Recipe] = {}
    lock = threading.Lock()

    def run(*args: Any) -> Tensor:
        described = [settings(args[0])]
        addresses = [0]
        for value in args:
            if isinstance(value, Tensor):
                addresses.append(value.data_ptr())
                value = value.shape, value.stride(), value.dtype, value.device
            described.append(tuple(value) if type(value) is list else value)
        key = tuple(described)
        if recipe := recipes.get(key):
            return recipe.follow(addresses)

        record = Recording([], [])
        token = recording.set(record)
        try:
            result = kernel(*args)
        finally:
            recording.reset(token)
        if recipe := _recipe(record, addresses, result):
            with lock:
                if len(recipes) == _MOST_RECIPES:
                    del recipes[next(iter(recipes))]
                recipes[key] = recipe
        return result

    return run
