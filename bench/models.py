"""Times whole models with PyTorch eager, torch.compile and treadle.torch.optimize.

  models.py [--device=cuda] [--no-compile] [MODEL...]

All run in one process, in turns, with the same random weights, type and layout. Treadle's result is
first compared with PyTorch's in f32. A time is the median over the turns, by the wall clock.
"""

import argparse
import copy
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import report
import timm
import torch
from torch import Tensor, nn
from vae import Decoder

import treadle.torch

TURNS = 9
SECONDS_A_TURN = 0.1


class Case(NamedTuple):
    make: Callable[[], nn.Module]
    shape: tuple[int, ...]
    dtype: torch.dtype


def timm_model(name: str, batch: int, dtype: torch.dtype) -> Case:
    return Case(lambda: timm.create_model(name), (batch, 3, 224, 224), dtype)


CASES = {
    "cpu": {
        "resnet50-1": timm_model("resnet50", 1, torch.float32),
        "resnet50-32": timm_model("resnet50", 32, torch.float32),
    },
    "cuda": {
        "resnet50-64": timm_model("resnet50", 64, torch.float16),
        "vae-decoder": Case(Decoder, (1, 4, 128, 128), torch.float16),
    },
}


def case_of(name: str, device: str) -> Case:
    """Any other name is one of timm's, with a dash and the batch."""
    if name in CASES[device]:
        return CASES[device][name]
    model, _, batch = name.rpartition("-")
    return timm_model(model, int(batch), torch.float32 if device == "cpu" else torch.float16)


def settle(model: nn.Module, x: Tensor) -> None:
    """Gives batch norms scales that are not zero, and statistics that keep values in range."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.weight.uniform_(0.2, 0.6)
            module.momentum = 1.0
    model.train()(torch.randn(4, *x.shape[1:], device=x.device) if x.shape[1] == 3 else x)
    model.eval()


def seconds(model: nn.Module, x: Tensor, calls: int) -> float:
    torch.get_device_module(x.device).synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        model(x)
    torch.get_device_module(x.device).synchronize()
    return (time.perf_counter() - start) / calls


@torch.no_grad()
def measure(name: str, device: str, compiled: bool) -> report.Row:
    case = case_of(name, device)
    torch.manual_seed(0)
    stock = case.make().to(device, memory_format=torch.channels_last)
    x = torch.randn(case.shape, device=device).contiguous(memory_format=torch.channels_last)
    settle(stock, x)
    exact = stock(x)
    stock, x = stock.to(case.dtype), x.to(case.dtype)
    models = {"treadle": treadle.torch.optimize(copy.deepcopy(stock)), "eager": stock}

    ours, theirs = (((m(x) - exact).norm() / exact.norm()).item() for m in models.values())
    if not ours <= max(2 * theirs, 1e-4):
        sys.exit(f"{name}: Treadle's result is off by {ours:.1e}, and PyTorch's by {theirs:.1e}")
    if compiled:
        models["compiled"] = torch.compile(stock, dynamic=False)
    for model in models.values():
        seconds(model, x, 2)
    calls = max(1, round(SECONDS_A_TURN / seconds(stock, x, 1)))
    turns = [{key: seconds(m, x, calls) for key, m in models.items()} for _ in range(TURNS)]
    medians = {f"{key}_ms": 1e3 * statistics.median(t[key] for t in turns) for key in models}
    ratio = medians["eager_ms"] / medians["treadle_ms"]
    return {"model": name, "ratio": ratio, "error": ours, "eager_error": theirs, **medians}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", metavar="MODEL", help="such as convnext_tiny-8")
    parser.add_argument("--device", choices=CASES, default="cpu")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows here")
    options = parser.parse_args()
    names = options.models or CASES[options.device]
    rows = [measure(name, options.device, not options.no_compile) for name in names]
    head = ["model", "Treadle, ms", "eager", "compiled", "ratio to eager", "error", "eager's error"]
    cells = [
        [
            row["model"],
            *(
                report.microseconds(row.get(f"{key}_ms"))
                for key in ("treadle", "eager", "compiled")
            ),
            report.times(row["ratio"]),
            *(f"{row[key]:.1e}" for key in ("error", "eager_error")),
        ]
        for row in rows
    ]
    report.print_table(head, cells, text_columns=1)
    if options.json:
        options.json.write_text(json.dumps({"rows": rows}, indent=2))


if __name__ == "__main__":
    main()
