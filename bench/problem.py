"""Reads a benchdnn command line that gives one problem: the subset that the suites use."""

import math
import re
from dataclasses import dataclass


@dataclass
class Problem:
    line: str
    kind: str
    options: dict[str, str]
    text: str  # The descriptor, without its name.

    def get(self, name: str, default: str = "") -> str:
        return self.options.get(name) or default

    @property
    def types(self) -> list[str]:
        """The items of --dt or --sdt, or --cfg."""
        if self.kind == "rnn":
            return [self.get("cfg", "f32").lower()]
        default = "f32:f32" if self.kind in ("sum", "binary") else "f32"
        return self.get("dt", self.get("sdt", default)).lower().split(":")

    @property
    def tags(self) -> list[str]:
        """The items of --tag or --stag."""
        return self.get("tag", self.get("stag", "abx")).split(":")

    @property
    def direction(self) -> str:
        return self.get("dir", self.get("prop")).upper()

    @property
    def backward(self) -> bool:
        return self.direction.startswith("BWD")

    @property
    def post_ops(self) -> list[list[str]]:
        return [op.split(":") for op in self.get("attr-post-ops").split("+") if op]

    @property
    def shapes(self) -> list[list[int]]:
        return [[int(n) for n in dims.split("x")] for dims in self.text.split(":")]

    def key(self, name: str, default: int = 0) -> int:
        return int(dict(re.findall(r"([a-z]+)(\d+)", self.text)).get(name, default))

    def spatial(self, prefix: str, default: int = 0) -> list[int]:
        """Depth, height, width of `prefix`; a missing one repeats the one before it."""
        values: list[int] = []
        for axis in "dhw":
            if values or self.key("i" + axis):
                values.append(self.key(prefix + axis, values[-1] if values else default))
        return values

    @property
    def src(self) -> list[int]:
        if self.text[0].isdigit():
            return self.shapes[0]
        return [self.key("mb", 2), self.key("ic"), *self.spatial("i")]

    @property
    def dst(self) -> list[int]:
        return [self.key("mb", 2), self.key("oc", self.key("ic")), *self.spatial("o")]

    @property
    def flops(self) -> int:
        if self.kind == "matmul":
            return 2 * math.prod(self.shapes[0]) * self.shapes[1][-1]
        if self.kind == "ip":
            return 2 * math.prod(self.src) * self.key("oc")
        if self.kind in ("conv", "deconv"):
            small, other = (self.dst, "ic") if self.kind == "conv" else (self.src, "oc")
            return 2 * math.prod(small + self.spatial("k")) * self.key(other) // self.key("g", 1)
        return 0

    @property
    def label(self) -> str:
        dtype = f"{len(self.types)}x{self.types[0]}" if self.kind == "sum" else self.types[0]
        parts = [self.kind, self.direction, self.get("alg").lower(), dtype, self.tags[0]]
        if self.kind == "reorder":
            parts += ["to", self.get("ddt", "f32"), self.get("dtag", "abx")]
        post_ops = "".join("+" + op[0] for op in self.post_ops)
        return " ".join(filter(None, [*parts, self.text])) + post_ops


def parse(line: str) -> Problem:
    driver, *words = line.split()
    options = [word[2:].partition("=") for word in words if word.startswith("--")]
    text = next(word for word in words if not word.startswith("--")).partition("n")[0]
    return Problem(line, driver[2:], {name: value for name, _, value in options}, text.rstrip("_"))


def read_suite(path: str) -> list[Problem]:
    with open(path, encoding="utf-8-sig") as lines:
        return [parse(line) for line in map(str.strip, lines) if line.startswith("--")]


def without_filters(line: str) -> str:
    """The line less its choice of implementations, which means nothing to a peer."""
    return re.sub(r" --(skip-)?impl=\S*", "", line)


def axis_order(tag: str, rank: int) -> list[int]:
    """Axes from outermost to innermost."""
    if tag in ("abx", "any") or rank < 2:
        return list(range(rank))
    if tag == "axb":
        return [0, *range(2, rank), 1]
    order = [ord(letter) - ord("a") for letter in tag]
    if sorted(order) != list(range(rank)):
        raise NotImplementedError(f"the tag {tag}")
    return order
