"""Finds chains of layer, batch norm, addition and activation in a traced `forward`, and runs each
as one operator."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import fx, nn
from torch.nn.modules import module as all_modules

from . import _activations
from ._layers import Tail
from ._tracing import UNKNOWN, Path, Trace, call, outline

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)
_ORDER = ("norm", "add", "activation")


class Link(NamedTuple):
    """A step after a chain's first layer: `function(value, operand)` or `operand(value, ...)`."""

    role: str  # One of _ORDER, or "pass" for what does nothing.
    run: Callable[[Any, Any], Any]
    describe: Any = None  # For an activation: takes the operand, and gives Treadle's function.


class Program(NamedTuple):
    run: Callable[..., Any] | None  # None if nothing was fused.
    reads: tuple[tuple[Path, Any], ...]
    chains: tuple[
        tuple[Path | str, ...], ...
    ]  # Each has its modules' paths, and other steps' names.
    refusal: str | None = None

    def holds_for(self, module: nn.Module) -> bool:
        for path, expected in self.reads:
            value = module
            for name in path:
                value = getattr(value, name, ...)
            if outline(value) != expected:
                return False
        return True


def stock_class(module: Any) -> Any:
    return vars(type(module)).get("treadle_stock", type(module))


def _rule(module: Any) -> Any:
    return vars(type(module)).get("treadle_rule")


def _is_observed(module: Any) -> bool:
    """Hooks must see the values that fusion skips."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
    )


def _tail(links: tuple[Link, ...], operands: tuple[Any, ...]) -> Tail | None:
    """None if the chain can't be fused in the modules' present state."""
    norm = residual = None
    activation: Any = (None, None)
    for link, operand in zip(links, operands, strict=True):
        if link.role == "add":
            residual = operand
            if residual is None:
                return None
        elif isinstance(operand, nn.Module) and _is_observed(operand):
            return None
        elif link.role == "norm":
            norm = operand
            if norm.training or norm.running_mean is None:
                return None
        elif link.role == "activation":
            activation = link.describe(operand)
            if activation is None:
                return None
        elif operand.training and getattr(operand, "p", 0):
            return None
    return Tail(norm, residual, *activation)


def _runner(rule: Any, links: tuple[Link, ...]) -> Callable[..., Any]:
    def run_chain(head: Any, src: Any, *operands: Any) -> Any:
        watched = all_modules._global_forward_hooks or all_modules._global_forward_pre_hooks
        if not watched and not _is_observed(head) and rule.refusal(head) is None:
            tail = _tail(links, operands)
            if tail is not None and (dst := rule.run(head, src, tail)) is not None:
                return dst
        value = head(src)
        for link, operand in zip(links, operands, strict=True):
            value = link.run(value, operand)
        return value

    return run_chain


def _known(node: Any) -> Any:
    return node.meta.get("known") if isinstance(node, fx.Node) else None


def _link(node: fx.Node, value: fx.Node) -> tuple[Link, Any] | None:
    """What `node` does to `value`, and its operand."""
    function, args, kwargs = node.target, node.args, node.kwargs
    if node.op != "call_function":
        return None
    if function in (operator.add, operator.iadd):
        if args[0] is value and isinstance(args[1], fx.Node) and args[1] is not value:
            return Link("add", function), args[1]
        # `other += value` would change the other.
        if function is operator.add and isinstance(args[0], fx.Node) and args[0] is not value:
            return Link("add", lambda value, other: other + value), args[0]
        return None
    callee: Any = None
    if function is call:
        callee, *args = args
        function = _known(callee)
    if not args or args[0] is not value:
        return None
    rest = tuple(args[1:])
    if isinstance(function, nn.Module):
        if rest or kwargs or callee.meta["path"] is None:
            return None
        stock = stock_class(function)
        describe = _activations.of_class(stock)
        if stock in _BATCH_NORMS or describe or stock in (nn.Identity, *_DROPOUTS):
            role = "activation" if describe else "norm" if stock in _BATCH_NORMS else "pass"
            return Link(role, lambda value, layer: layer(value), describe), callee
        return None
    if any(type(x) not in (bool, int, float, str) for x in (*rest, *kwargs.values())):
        return None
    if (activation := _activations.of_call(function, rest, kwargs)) is None:
        return None
    named = dict(kwargs)
    return Link("activation", lambda x, _: function(x, *rest, **named), lambda _: activation), None


def _only_looks_up(node: fx.Node) -> bool:
    """Whether it gets a module's member, or a global, and so can't change a tensor."""
    return "known" in node.meta and node.meta["known"] is not UNKNOWN


def _follow(head: fx.Node, rule: Any) -> list[tuple[fx.Node, Link, Any]]:
    """The longest chain from `head`. It runs where its last step stood."""
    src = head.args[1]
    # Only then can the steps between not change it.
    private = isinstance(src, fx.Node) and len(src.users) == 1 and src.meta.get("fresh")
    steps: list[tuple[fx.Node, Link, Any]] = []
    value, stage = head, 0 if rule.takes_norm else 1
    while len(value.users) == 1:
        (user,) = value.users
        between = value.next
        while between is not user and (private or _only_looks_up(between)):
            between = between.next
        if between is not user or (found := _link(user, value)) is None:
            break
        if found[0].role != "pass":
            if found[0].role not in _ORDER[stage:]:
                break
            stage = _ORDER.index(found[0].role) + 1
        steps.append((user, *found))
        value = user
    return steps if any(link.role != "pass" for _, link, _ in steps) else []


def _name(node: fx.Node) -> Path | str:
    if node.target is not call:
        return "add" if node.target in (operator.add, operator.iadd) else "scale"
    return node.args[0].meta["path"] or _known(node.args[0]).__name__


def fuse(trace: Trace) -> Program:
    graph = trace.graph
    chains = []
    for head in graph.nodes:
        if head.target is not call or len(head.args) != 2 or head.kwargs:
            continue
        layer = head.args[0]
        rule = _rule(_known(layer))
        if rule is None or not rule.takes_tail or layer.meta["path"] is None:
            continue
        head.meta["fresh"] = True
        if not (steps := _follow(head, rule)):
            continue
        nodes, links, operands = zip(*steps, strict=True)
        chains.append(
            (_name(head), *(_name(node) for node, link, _ in steps if link.role != "pass"))
        )
        with graph.inserting_after(nodes[-1]):
            fused = graph.call_function(_runner(rule, links), (*head.args, *operands))
        fused.meta["fresh"] = True
        nodes[-1].replace_all_uses_with(fused)
        for node in reversed((head, *nodes)):
            graph.erase_node(node)
    if not chains:
        return Program(None, trace.reads, ())
    # The notes hold the model's modules, which a program must not keep alive.
    for node in graph.nodes:
        node.meta.clear()
    code = graph.python_code("self")
    scope = dict(code.globals)
    exec(code.src, scope)  # noqa: S102  (It is how torch.fx runs a graph.)
    return Program(scope["forward"], trace.reads, tuple(chains))
