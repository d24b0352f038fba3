"""Gives a model's modules subclasses that run on Treadle. Their parameters stay where they are."""

import ctypes
import functools
import inspect
import logging
import types
import weakref
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from .._errors import InvalidArgument
from . import _tracing
from ._fusion import Program, fuse, stock_class
from ._layers import Rule, rule_of, serves
from ._operators import FLOATS
from ._tracing import UNKNOWN, Refused

# A module whose attributes keep changing is left unfused after so many traces.
_MOST_PROGRAMS = 8
# Outside the modules, so that copies and pickles hold none.
_programs: "weakref.WeakKeyDictionary[nn.Module, list[tuple[Any, Program]]]" = (
    weakref.WeakKeyDictionary()
)
_published = types.ModuleType("programs")
_UNFUSED = Program(None, (), (), "is called in too many different states")


def _layer_forward(stock: Any, rule: Rule) -> Any:
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        fits = args and (rule.takes_state or len(args) + len(kwargs) == 1)
        dst = rule.run(self, *args, **kwargs) if fits and rule.refusal(self) is None else None
        return stock.forward(self, *args, **kwargs) if dst is None else dst

    return forward


def _is_real(value: Any) -> bool:
    """A trace is for one value of these arguments."""
    return value is None or type(value) in (bool, str)


def _program(module: nn.Module, signature: Any) -> Program:
    programs = _programs.setdefault(module, [])
    for known, program in programs:
        if known == signature and program.holds_for(module):
            return program
    if len(programs) >= _MOST_PROGRAMS:
        return _UNFUSED
    args, kwargs = signature
    args = tuple(UNKNOWN if value is ... else value for value in args)
    kwargs = {name: UNKNOWN if value is ... else value for name, value in kwargs}
    try:
        program = fuse(_tracing.trace(module, stock_class(module).forward, args, kwargs))
    except Refused as refusal:
        program = Program(None, (), (), str(refusal))
    programs.append((signature, program))
    return program


@torch.compiler.assume_constant_result
def _publish_program(module_id: int, signature: Any) -> str:
    """The compiler can follow only what it reaches from a global, so this gives a name there.

    Older compilers, such as PyTorch 2.11's, can pass no module to a function like this.
    """
    program = _program(ctypes.cast(module_id, ctypes.py_object).value, signature)
    name = f"program_{id(program)}"
    setattr(_published, name, program)
    return name


def _fusing_forward(stock: Any) -> Any:
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        signature = (
            tuple([value if _is_real(value) else ... for value in args]),
            tuple([(name, value if _is_real(value) else ...) for name, value in kwargs.items()]),
        )
        if torch.compiler.is_compiling():
            program = getattr(_published, _publish_program(id(self), signature))
            # The compiler sees these reads, and compiles again when one of them changes.
            run = program.run if program.holds_for(self) else None
        else:
            run = _program(self, signature).run
        if run is None:
            return stock.forward(self, *args, **kwargs)
        return run(None, self, *[x for x in (*args, *kwargs.values()) if not _is_real(x)])

    return forward


def _revive(stock: type) -> Any:
    return object.__new__(_subclass(stock))


@functools.cache
def _subclass(stock: Any) -> type:
    rule = rule_of(stock)
    forward = _layer_forward(stock, rule) if rule else _fusing_forward(stock)
    # Libraries choose a call's arguments by the signature.
    forward.__signature__ = inspect.signature(stock.forward)
    members = {
        "forward": forward,
        "treadle_stock": stock,
        "treadle_rule": rule,
        "__module__": stock.__module__,
        "__reduce_ex__": lambda self, _: (_revive, (stock,), self.__getstate__()),
    }
    # Libraries also know blocks by their classes' names, so those stay.
    return type(stock)(("Treadle" if rule else "") + stock.__name__, (stock,), members)


def _layer_refusal(module: nn.Module) -> str | None:
    stock = stock_class(module)
    rule = rule_of(stock)
    if rule is None:
        base = next((base for base in stock.__mro__ if rule_of(base)), None)
        if base:
            return f"it is a subclass of {base.__name__}, and may compute something else"
        return "Treadle has no such layer"
    if "forward" in vars(module):
        return "its forward has been replaced"
    for parameter in module.parameters(recurse=False):
        if parameter.dtype not in FLOATS:
            return f"its parameters are {parameter.dtype}"
    return rule.refusal(module)


def _align(layer: nn.Module) -> None:
    """A tensor that is mapped from a file may start at any byte, which the kernels refuse."""
    for tensor in (*layer.parameters(recurse=False), *layer.buffers(recurse=False)):
        if serves(tensor.data) and tensor.data_ptr() % tensor.element_size():
            tensor.data = tensor.data.clone()


def _calls_layers(module: nn.Module) -> bool:
    """Whether its forward may call a layer that can start a chain."""
    return not isinstance(module, nn.ModuleList | nn.ModuleDict) and any(
        (rule := getattr(layer, "treadle_rule", None)) and rule.takes_tail
        for child in module.children()
        for layer in (child if isinstance(child, nn.ModuleList) else [child])
    )


def _fusion_refusal(module: nn.Module) -> str | None:
    try:
        _tracing.check(stock_class(module).forward)
    except Refused as refusal:
        return str(refusal)
    return "has been replaced" if "forward" in vars(module) else None


def optimize(model: Any, *, fuse: bool = True) -> Any:
    """Makes the model's layers run on Treadle, in place, and returns it.

    Its parameters, buffers, hooks and `state_dict` stay as they are. `report` says what was done,
    and the logger "treadle" gets the same at the level INFO.
    """
    if not isinstance(model, nn.Module):
        raise InvalidArgument(f"optimize: model is a {type(model).__name__}; it must be a Module")
    for module in model.modules():
        if _layer_refusal(module) is None:
            module.__class__ = _subclass(stock_class(module))
            _align(module)
    for module in model.modules():
        if _calls_layers(module) and _fusion_refusal(module) is None:
            stock = stock_class(module)
            module.__class__ = _subclass(stock) if fuse else stock
    logger = logging.getLogger("treadle")
    if logger.isEnabledFor(logging.INFO):
        logger.info("%s", report(model))
    return model


@dataclass(frozen=True)
class Report:
    """Modules go by their names in `named_modules`. Printing gives a summary."""

    replaced: list[str]
    # Each runs as one operator when no gradient is needed. Steps that are no modules are in <>.
    fused: list[tuple[str, ...]]
    left: dict[str, str]  # The layers that PyTorch still runs, and why.
    unfused: dict[str, str]  # The modules in whose forward nothing could be fused, and why.

    def __str__(self) -> str:
        lines = [f"Replaced {len(self.replaced)} layers and fused {len(self.fused)} chains."]
        for title, reasons in (("Left", self.left), ("Fused nothing in", self.unfused)):
            for reason, count in Counter(reasons.values()).items():
                first = next(name for name in reasons if reasons[name] == reason) or "the model"
                lines.append(
                    f"{title} {first}{f' and {count - 1} more' if count > 1 else ''}: {reason}"
                )
        return "\n".join(lines)


def _latest_program(module: nn.Module) -> Program:
    """Before the first call, that of a call with tensors for the arguments without a default."""
    for _, program in reversed(_programs.get(module, [])):
        if program.holds_for(module):
            return program
    required = [
        parameter
        for parameter in inspect.signature(module.forward).parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    ]
    return _program(module, ((...,) * len(required), ()))


def report(model: nn.Module) -> Report:
    """What `optimize` has replaced and fused, and what it has left alone."""
    result = Report([], [], {}, {})
    for name, module in model.named_modules():
        stock = stock_class(module)
        swapped = stock is not type(module)
        is_layer = module._parameters or not module._modules
        if swapped and rule_of(stock):
            result.replaced.append(name)
        elif is_layer and not isinstance(module, nn.Identity | nn.Sequential | nn.ModuleList):
            reason = _layer_refusal(module) or "it came after the last optimize"
            result.left[name] = f"{stock.__name__}: {reason}"
        if not _calls_layers(module):
            continue
        program = _latest_program(module) if swapped else None
        if refusal := program.refusal if program else _fusion_refusal(module):
            result.unfused[name] = f"{stock.__name__}: its forward {refusal}"
        prefix = [name] if name else []
        for chain in program.chains if program else ():
            steps = [f"<{s}>" if isinstance(s, str) else ".".join([*prefix, *s]) for s in chain]
            result.fused.append(tuple(steps))
    for chain in result.fused:
        for step in chain:
            result.left.pop(step, None)
    return result
