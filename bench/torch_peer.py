"""Times suites on the GPU with PyTorch eager, torch.compile and a plain copy of the same bytes.

Each time is the median of 15 launches between device events, with L2 flushed before each.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence

import torch
import torch._functorch.config
import torch.utils.deterministic
from problem import Problem, read_suite
from torch_ops import BINARY, DEVICE, activation, model, require

COMPILE_PROCESSES = 14
WARM_UPS, LAUNCHES = 3, 15
HEAD_START = 2_000_000  # Cycles. The hundreds of launches of an RNN get ten times as many.
FLUSH_ELEMENTS = 32 << 20  # 128 MiB, over twice an H100's L2.


def prepare(p: Problem, compiled: bool) -> tuple[Callable[[], object], int]:
    """The call to time, and the fewest bytes that it must move."""
    # By default cuDNN rounds a recurrent network's f32 factors to tf32.
    torch.backends.cudnn.allow_tf32 = p.kind != "rnn"
    core, inputs = model(p)
    like = core(*inputs)
    steps: list[tuple[Callable[..., torch.Tensor], list[torch.Tensor]]] = []
    for op in p.post_ops:
        if op[0] in BINARY:
            whole = op[2:3] in (["per_tensor"], [str(2 ** like.dim() - 1)])
            require(whole, "a post-op that broadcasts")
            steps.append((BINARY[op[0]], [torch.randn_like(like)]))
        else:
            steps.append((activation(*op), []))

    def fused(*xs: torch.Tensor) -> torch.Tensor:
        y = core(*xs)
        for function, operands in steps:
            y = function(y, *operands)
        return y

    compiled &= p.kind != "rnn"  # torch.compile leaves those to the same cuDNN call.
    torch._dynamo.reset()
    fn = torch.compile(fused, dynamic=False) if compiled else fused
    moved = sum(t.nbytes for t in [*inputs, like, *(t for _, operands in steps for t in operands)])
    if not p.backward:
        return lambda: fn(*inputs), moved
    wanted = {"BWD_D": inputs[:1], "BWD_W": inputs[1:2]}.get(p.direction, inputs)
    for t in wanted:
        t.requires_grad_()
    y = fn(*inputs)
    dy = torch.randn_like(y)
    if p.kind not in ("pool", "resampling", "conv"):
        moved += inputs[0].nbytes
    return lambda: torch.autograd.grad(y, wanted, dy, retain_graph=True), moved


def microseconds(call: Callable[[], object], head_start: int = HEAD_START) -> float:
    flush = torch.zeros(FLUSH_ELEMENTS, device=DEVICE)
    times: list[float] = []
    for _ in range(WARM_UPS + LAUNCHES):
        start, end = torch.cuda.Event(True), torch.cuda.Event(True)
        flush.sum()
        torch.cuda._sleep(head_start)  # Lets the host run ahead, so launch cost stays out.
        start.record()
        call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3)
    return statistics.median(times[WARM_UPS:])


def time_problem(p: Problem) -> dict[str, float]:
    call, moved = prepare(p, compiled=False)
    head_start = HEAD_START * (10 if p.kind == "rnn" else 1)
    eager = microseconds(call, head_start)
    compiled = microseconds(prepare(p, compiled=True)[0], head_start)
    src = torch.randn(moved // 8, device=DEVICE)
    dst = torch.empty_like(src)
    copy = microseconds(lambda: dst.copy_(src))
    return {"eager_us": eager, "compiled_us": compiled, "copy_us": copy}


def fill_compile_cache(suites: Sequence[str], problems: int) -> None:
    """Compiling takes far longer than timing, so many processes do it first."""
    env = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
    jobs = [
        subprocess.Popen(
            [sys.executable, __file__, f"--shard={shard}", *suites], env=env, stdout=sys.stderr
        )
        for shard in range(min(COMPILE_PROCESSES, problems))
    ]
    for job in jobs:
        job.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", metavar="SUITE", help="one problem a line")
    parser.add_argument("--json", action="store_true", help="print JSON, keyed by line, not TSV")
    parser.add_argument("--deterministic", action="store_true", help="as Treadle always is")
    parser.add_argument("--shard", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    torch.use_deterministic_algorithms(options.deterministic)
    torch.utils.deterministic.fill_uninitialized_memory = False  # That would be timed too.
    torch.backends.cudnn.benchmark = True
    torch._functorch.config.donated_buffer = False  # A backward pass runs many times.

    problems = [p for path in options.suites for p in read_suite(path)]
    if options.shard is not None:
        for p in problems[options.shard :: COMPILE_PROCESSES]:
            with contextlib.suppress(NotImplementedError):
                prepare(p, compiled=True)[0]()
        return
    fill_compile_cache(options.suites, len(problems))

    results: dict[str, object] = {}
    table = ["problem\teager_us\tcompiled_us\tcopy_us\tbest_tflops"]
    for p in problems:
        try:
            times = time_problem(p)
        except NotImplementedError as missing:
            results[p.line] = {"refused": f"no model of {missing}"}
            print(f"{p.label}: no model of {missing}", file=sys.stderr)
            continue
        results[p.line] = times
        best = min(times["eager_us"], times["compiled_us"])
        rate = f"{p.flops / best / 1e6:.0f}" if p.flops else "-"
        table.append("\t".join([p.label, *(f"{time:.1f}" for time in times.values()), rate]))
    print(json.dumps(results, indent=2) if options.json else "\n".join(table))


if __name__ == "__main__":
    main()
