"""Follows one module's `forward` to a graph, without running any of the model.

Everything that the code can reach is a symbol: its arguments, its globals, and the module with its
children. So every call is recorded and made later, in the same order. Only the module's numbers,
flags and strings are real, and a trace lists those that it read. Whatever would need a symbol's
value, such as a branch on a shape, is refused. torch.fx's own tracer won't do here: it patches
globals while other threads may run, and bakes in `isinstance`, random numbers and side effects.
"""

import bisect
import builtins
import dis
import operator
import sys
import types
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from torch import fx, nn

Path = tuple[str, ...]  # Of attributes, from the module that is traced.
UNKNOWN = object()

_CONSTANTS = (type(None), bool, int, float, str)
_CONTAINERS = (nn.Sequential, nn.ModuleList)
# They fail on a symbol, unless it is a container of modules.
_REAL_BUILTINS = ("enumerate", "len", "list", "range", "reversed", "tuple", "zip")
_REFUSED_INSTRUCTIONS = {
    "PUSH_EXC_INFO": "has a `with` or a `try`",
    "RETURN_GENERATOR": "is a generator",
    "IS_OP": "has an `is`",
    "IMPORT_NAME": "imports",
    "MAKE_FUNCTION": "defines a function",
    "COPY_FREE_VARS": "is decorated, or calls super()",
    "STORE_ATTR": "sets an attribute",
    "DELETE_ATTR": "deletes an attribute",
    "STORE_GLOBAL": "sets a global",
}


class Refused(Exception):
    """The message continues "its forward ..."."""


class Trace(NamedTuple):
    graph: fx.Graph  # It takes the module, and then the arguments that are symbols.
    reads: tuple[tuple[Path, Any], ...]  # It holds while these have the same `outline`.


def outline(value: Any) -> Any:
    """As much of a value as a trace may depend on."""
    if isinstance(value, nn.Module):
        return (type(value), len(value)) if isinstance(value, _CONTAINERS) else type(value)
    if type(value) in _CONSTANTS:
        return type(value), value
    is_function = isinstance(value, (types.FunctionType, types.BuiltinFunctionType))
    return value if is_function else type(value)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _steps(code: types.CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def _compared_with_none(code: types.CodeType) -> set[str]:
    """The names of such variables."""
    return {
        before.argval if isinstance(before.argval, str) else before.argval[-1]
        for before, step in pairwise(_steps(code))
        if step.opname.endswith("_NONE") and "FAST" in before.opname
    }


@cache
def _tested_for_none(code: types.CodeType) -> tuple[list[int], list[bool]]:
    """Each instruction's offset, and whether a value that reaches it is compared with None."""
    steps = _steps(code)
    for step in steps:
        if step.opname in _REFUSED_INSTRUCTIONS:
            raise Refused(_REFUSED_INSTRUCTIONS[step.opname])
    names = _compared_with_none(code)
    if not names <= set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]):
        raise Refused("asks whether a result is None")
    tested = [
        step.opname.endswith("_NONE")
        or step.opname.startswith("STORE_FAST")
        and (step.argval if isinstance(step.argval, str) else step.argval[0]) in names
        for step in steps
    ]
    return [step.offset for step in steps], tested


def check(function: Any) -> None:
    """Refuses a function that can't be followed, whatever its arguments."""
    if not isinstance(function, types.FunctionType):
        raise Refused("is no plain function")
    _tested_for_none(function.__code__)
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    if any(type(value) not in _CONSTANTS for value in defaults):
        raise Refused("has a default that may change")


class _Tracer:
    def __init__(self) -> None:
        self.graph = fx.Graph()
        self.reads: dict[Path, Any] = {}
        self.followed: set[types.CodeType] = set()

    def record(self, function: Any, *args: Any, known: Any = UNKNOWN, path: Any = None) -> Any:
        return self.record_call(function, args, {}, known, path)

    def record_call(
        self, function: Any, args: Any, kwargs: Any, known: Any = UNKNOWN, path: Any = None
    ) -> "_Symbol":
        node = self.graph.call_function(function, *fx.node.map_aggregate((args, kwargs), _node_of))
        node.meta.update(known=known, path=path)
        return _Symbol(self, node)

    def never_none(self, symbol: "_Symbol") -> "_Symbol":
        """`is None` can't be intercepted, so no value that may be None must get to one."""
        frame: Any = sys._getframe()
        while frame.f_code not in self.followed:
            frame = frame.f_back
        offsets, tested = _tested_for_none(frame.f_code)
        if tested[bisect.bisect_right(offsets, frame.f_lasti)]:
            raise Refused("asks whether a result is None")
        return symbol

    def follow(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        check(function)
        code = function.__code__
        self.followed.add(code)
        names = {s.argval for s in dis.get_instructions(code) if s.opname == "LOAD_GLOBAL"}
        scope = {name: self._global(function.__globals__, name) for name in sorted(names)}
        copy = types.FunctionType(code, scope, argdefs=function.__defaults__)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy(*args, **kwargs)

    def _global(self, scope: dict[str, Any], name: str) -> Any:
        if name not in scope:
            scope = vars(builtins)
            if name in _REAL_BUILTINS:
                return scope[name]
        value = scope.get(name)
        if value is None:
            raise Refused(f"reads the global {name}, which is not set")

        def read_global() -> Any:
            return scope[name]

        return self.record(read_global, known=value)

    def attribute(self, symbol: "_Symbol", name: str) -> Any:
        owner, path = _meta(symbol)
        if isinstance(owner, types.ModuleType) and vars(owner).get(name) is not None:
            return self.record(getattr, symbol, name, known=vars(owner)[name])
        if path is not None and isinstance(owner, nn.Module):
            for members in (vars(owner), owner._modules, owner._parameters, owner._buffers):
                if name in members:
                    value = members[name]
                    self.reads[*path, name] = outline(value)
                    if type(value) in _CONSTANTS:
                        return value
                    return self.record(getattr, symbol, name, known=value, path=(*path, name))
            method = getattr(type(owner), name, None)
            if not path and self._can_follow(method):
                return lambda *args, **kwargs: self.follow(method, symbol, *args, **kwargs)
        return self.never_none(self.record(getattr, symbol, name))

    def _can_follow(self, method: Any) -> bool:
        try:
            check(method)
        except Refused:
            return False
        # Its arguments might be results that are None.
        is_own = method.__module__ != nn.Module.__module__
        return is_own and not _compared_with_none(method.__code__)

    def children(self, symbol: "_Symbol") -> list[Any]:
        owner, path = _meta(symbol)
        if path is None or not isinstance(owner, _CONTAINERS):
            raise Refused("unpacks or iterates over a result")
        self.reads[path] = outline(owner)
        return [self.attribute(symbol, name) for name in owner._modules]


class _Symbol:
    """Every name here is private or special, since any other may be the model's."""

    __slots__ = ("_symbol_node", "_symbol_tracer")

    def __init__(self, tracer: _Tracer, node: fx.Node) -> None:
        self._symbol_tracer = tracer
        self._symbol_node = node

    def __getattr__(self, name: str) -> Any:
        return self._symbol_tracer.attribute(self, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        known = _meta(self)[0]
        module = getattr(known, "__module__", None) or ""
        of_torch = module.split(".")[0] in ("torch", "treadle") and not isinstance(
            known, _CONTAINERS
        )
        # The graph would pass a copy, and the changes would be lost.
        if not of_torch and any(type(x) in (list, dict) for x in (*args, *kwargs.values())):
            raise Refused("passes on a list that may be changed")
        result = self._symbol_tracer.record_call(call, (self, *args), kwargs)
        if of_torch and isinstance(known, nn.Module) and not isinstance(known, nn.Identity):
            return result
        return self._symbol_tracer.never_none(result)

    def __getitem__(self, index: Any) -> Any:
        tracer = self._symbol_tracer
        if type(index) is int and isinstance(_meta(self)[0], _CONTAINERS):
            return tracer.children(self)[index]
        result = tracer.record(operator.getitem, self, index)
        return result if type(index) is tuple else tracer.never_none(result)

    def __iter__(self) -> Any:
        return iter(self._symbol_tracer.children(self))

    def __len__(self) -> int:
        return len(self._symbol_tracer.children(self))

    def __bool__(self) -> bool:
        known, path = _meta(self)
        if path is None or not isinstance(known, nn.Module):
            raise Refused("branches on a result")
        return bool(known)

    def __format__(self, _: str) -> str:
        raise Refused("formats a result")

    def __repr__(self) -> str:
        raise Refused("formats a result")

    __hash__ = None  # type: ignore[assignment]


def _define(name: str, function: Any, reflected: bool = False) -> None:
    def method(self: _Symbol, *others: Any) -> Any:
        return self._symbol_tracer.record(
            function, *((*others, self) if reflected else (self, *others))
        )

    setattr(_Symbol, f"__{name}__", method)


for _name in "add sub mul truediv floordiv mod pow matmul and or xor".split():
    _define(_name, getattr(operator, f"__{_name}__"))
    _define(f"r{_name}", getattr(operator, f"__{_name}__"), reflected=True)
    _define(f"i{_name}", getattr(operator, f"__i{_name}__"))
for _name in "neg invert eq ne lt le gt ge".split():
    _define(_name, getattr(operator, f"__{_name}__"))


def _meta(symbol: _Symbol) -> tuple[Any, Any]:
    meta = symbol._symbol_node.meta
    return meta.get("known", UNKNOWN), meta.get("path")


def _node_of(value: Any) -> Any:
    if type(value) is _Symbol:
        return value._symbol_node
    if type(value) not in _CONSTANTS and value is not ...:
        raise Refused(f"passes on a {type(value).__name__}")
    return value


def trace(module: nn.Module, forward: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Trace:
    """The arguments that are UNKNOWN become the graph's."""
    tracer = _Tracer()
    graph = tracer.graph

    def argument(value: Any) -> Any:
        if value is not UNKNOWN:
            return value
        return _Symbol(tracer, graph.placeholder(f"argument_{len(graph.nodes)}"))

    root = argument(UNKNOWN)
    root._symbol_node.meta.update(known=module, path=())
    symbols = [argument(value) for value in args]
    named = {name: argument(value) for name, value in kwargs.items()}
    try:
        graph.output(
            fx.node.map_aggregate(tracer.follow(forward, root, *symbols, **named), _node_of)
        )
    except Refused:
        raise
    # The real call will raise it too, unless a symbol caused it.
    except Exception as error:  # noqa: BLE001
        raise Refused(f"can't be followed: {error}") from None
    return Trace(graph, tuple(tracer.reads.items()))
