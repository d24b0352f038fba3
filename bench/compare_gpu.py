"""Compares Treadle with PyTorch eager and torch.compile on a GPU, and prints Markdown tables.

  compare_gpu.py --suite=bench/suites/gpu-stream.txt [--gnorm] [--engine=cuda] [--skip-impl=NAME]
  compare_gpu.py --suite=FILE --variant=--engine=cuda "--variant=--engine=cuda --skip-impl=cluster"

Other words than the options below go to `treadle bench`, which checks each result and times it.
PyTorch then times the rows that ran, once for all variants.
"""

import json
import shlex
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import report
from problem import parse, without_filters
from report import Row


def time_with_torch(lines: Sequence[str]) -> dict[str, Row]:
    if not lines:
        return {}
    with tempfile.NamedTemporaryFile("w", suffix=".txt", encoding="utf-8") as suite:
        suite.write("\n".join(lines) + "\n")
        suite.flush()
        peer = str(Path(__file__).with_name("torch_peer.py"))
        return dict(report.run_json([sys.executable, peer, "--json", suite.name]))


def combine(ours: Row, peer: dict[str, Row]) -> Row:
    if ours["status"] != "passed":
        return ours
    theirs = peer[without_filters(ours["line"])]
    if "refused" in theirs:
        return ours | {"torch_refusal": theirs["refused"]}
    # The limit is the faster of the two copies, so that a slow copy of ours can't flatter us.
    copy = min(ours["copy_us"], theirs["copy_us"])
    return ours | {
        "eager_us": theirs["eager_us"],
        "compiled_us": theirs["compiled_us"],
        "copy_us": copy,
        "ratio": min(theirs["eager_us"], theirs["compiled_us"]) / ours["time_us"],
        "share_of_copy": copy / ours["time_us"],
    }


def print_rows(rows: Sequence[Row]) -> None:
    head = ["problem", "implementation", "Treadle, µs", "eager", "compiled", "copy"]
    keys = ["time_us", "eager_us", "compiled_us", "copy_us"]
    cells = [
        [
            report.label(row),
            report.implementation(row),
            *(report.microseconds(row.get(key)) for key in keys),
            report.times(row.get("ratio")),
            report.percent(row["share_of_copy"]),
        ]
        for row in rows
    ]
    report.print_table([*head, "ratio", "of a copy"], cells, text_columns=2)


def print_means(rows: Sequence[Row]) -> None:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(parse(row["line"]).kind, []).append(row)
    groups["all"] = list(rows)
    head = ["geometric mean", "rows", "ratio", "worst", "of a copy", "worst"]
    cells = []
    for driver, group in groups.items():
        ratios = [row["ratio"] for row in group if "ratio" in row]
        shares = [row["share_of_copy"] for row in group]
        cells.append(
            [
                driver,
                str(len(group)),
                report.times(report.mean(ratios)),
                report.times(min(ratios, default=None)),
                report.percent(report.mean(shares)),
                report.percent(min(shares, default=None)),
            ]
        )
    report.print_table(head, cells, text_columns=1)
    for row in rows:
        if "torch_refusal" in row:
            print(f"- Not timed with PyTorch: {report.label(row)}: {row['torch_refusal']}")


def main() -> int:
    parser = report.argument_parser(__doc__)
    parser.add_argument(
        "--variant",
        action="append",
        metavar="WORDS",
        help="more words for `treadle bench`; each variant gets a table",
    )
    options, words = parser.parse_known_args()

    runs = {
        variant: report.bench(options.treadle, ["--engine=gpu", *words, *shlex.split(variant)])
        for variant in options.variant or [""]
    }
    ran = [row for run in runs.values() for row in run["rows"] if row["status"] == "passed"]
    peer = time_with_torch(list(dict.fromkeys(without_filters(row["line"]) for row in ran)))

    succeeded = True
    for variant, run in runs.items():
        run["rows"] = [combine(row, peer) for row in run["rows"]]
        timed = [row for row in run["rows"] if row["status"] == "passed"]
        run["mean_share_of_copy"] = report.mean(row["share_of_copy"] for row in timed)
        print(f"### {run['engine']}, {run['device']}" + (f": `{variant}`\n" if variant else "\n"))
        print_rows(timed)
        print_means(timed)
        succeeded &= report.print_left_out(run["rows"])
        print()
    if options.json:
        options.json.write_text(json.dumps(runs, indent=2))
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
