"""Compares Treadle with oneDNN on the CPU, and prints a Markdown table.

  compare_cpu.py --suite=bench/suites/cpu-stream.txt [--gnorm]

Other words than the options below give the problems, as for `treadle bench`. The two programs
alternate in separate processes, and a row's time is the best of its rounds' medians. Treadle's
results are checked in the first round. Use an idle machine.
"""

import json
import sys
from collections.abc import Sequence

import report
from report import Row

# oneDNN falls to slow code on some rows, which would otherwise decide the mean.
RATIO_CAP = 4.0
LEAST_ROUNDS = 3
WORST_ROWS = 3


def combine(ours: Sequence[Row], theirs: Sequence[Row]) -> Row:
    """One problem's row, from its rows in every round."""
    for row in ours:
        if row["status"] != "passed":
            return row
    time = min(row["time_us"] for row in ours)
    copy = min(row["copy_us"] for row in ours)
    peer_time = min((row["time_us"] for row in theirs if "time_us" in row), default=None)
    return min(ours, key=lambda row: row["time_us"]) | {
        "copy_us": copy,
        "share_of_copy": copy / time,
        "onednn_implementation": theirs[0].get("implementation"),
        "onednn_refusal": theirs[0].get("refused"),
        "onednn_us": peer_time,
        "ratio": None if peer_time is None else peer_time / time,
    }


def print_rows(rows: Sequence[Row]) -> None:
    head = ["problem", "Treadle", "oneDNN", "Treadle, µs", "oneDNN, µs", "ratio", "of a copy"]
    cells = [
        [
            report.label(row),
            report.implementation(row),
            row["onednn_implementation"] or "refused",
            report.microseconds(row["time_us"]),
            report.microseconds(row["onednn_us"]),
            report.times(row["ratio"]),
            report.percent(row["share_of_copy"]),
        ]
        for row in rows
    ]
    report.print_table(head, cells, text_columns=3)


def print_summary(rows: Sequence[Row]) -> None:
    compared = [row for row in rows if row["ratio"] is not None]
    ratio = report.mean(min(row["ratio"], RATIO_CAP) for row in compared)
    share = report.mean(row["share_of_copy"] for row in rows)
    print(
        f"- Geometric mean against oneDNN: **{report.times(ratio)}** over {len(compared)} rows, "
        f"each counted as at most {RATIO_CAP:g}x. It refuses {len(rows) - len(compared)}."
    )
    for row in sorted(compared, key=lambda row: row["ratio"])[:WORST_ROWS]:
        print(f"  - {report.times(row['ratio'])}: {report.label(row)}")
    print(f"- Geometric mean against a copy: **{report.percent(share)}** over {len(rows)} rows.")
    for row in sorted(rows, key=lambda row: row["share_of_copy"])[:WORST_ROWS]:
        print(f"  - {report.percent(row['share_of_copy'])}: {report.label(row)}")


def main() -> int:
    parser = report.argument_parser(__doc__)
    parser.add_argument(
        "--peer", default=str(report.BIN / "onednn_peer"), help="default: %(default)s"
    )
    parser.add_argument("--rounds", type=int, default=LEAST_ROUNDS, help="default: %(default)s")
    options, words = parser.parse_known_args()
    if options.rounds < LEAST_ROUNDS:
        parser.error(f"--rounds is {options.rounds}; it must be at least {LEAST_ROUNDS}")

    ours, theirs = [], []
    for number in range(options.rounds):
        print(f"round {number + 1} of {options.rounds}", file=sys.stderr)
        ours.append(report.bench(options.treadle, ["--no-check", *words] if number else words))
        theirs.append(report.run_json([options.peer, *words]))
    rows = [
        combine(rounds, [result.get(rounds[0]["line"], {}) for result in theirs])
        for rounds in zip(*(result["rows"] for result in ours), strict=True)
    ]

    if options.json:
        options.json.write_text(json.dumps({"device": ours[0]["device"], "rows": rows}, indent=2))
    timed = [row for row in rows if row["status"] == "passed"]
    print(f"{ours[0]['device']}; the best of {options.rounds} medians.\n")
    print_rows(timed)
    print_summary(timed)
    return 0 if report.print_left_out(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
