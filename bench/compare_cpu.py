"""Compares Treadle with oneDNN on the CPU, and prints a Markdown table.

  compare_cpu.py --suite=bench/suites/cpu-stream.txt [--gnorm]

Other words than the options below give the problems, as for `treadle bench`. The two programs
alternate in separate processes, and a row's time is the best of its rounds' medians. Treadle's
results are checked in the first round. A long row on which oneDNN is over 10 times slower is timed
only once, or stopped. Use an idle machine.
"""

import json
import shlex
import sys
from collections.abc import Sequence

import report
from report import Row

# oneDNN falls to slow code on some rows, which would otherwise decide the mean.
RATIO_CAP = 4.0
LEAST_ROUNDS = 3
WORST_ROWS = 3
# A row with a larger ratio is far beyond the cap, whatever the noise.
FAR = 10.0
# A busy neighbour can hold up each of the peer's calls for a few time slices, which are shorter.
LONG_MICROSECONDS = 1e5
# The peer makes so many calls of a slow row.
PEER_CALLS = 7
# Several times what the peer needs to start, to make its data and to time a quick row.
START_SECONDS = 1.5
DATA_BYTES_PER_SECOND = 5e7


def time_peer(peer: str, ours: Row) -> Row:
    """The peer's row for one of Treadle's. It has `stopped` if it would be far slower."""
    if ours["status"] != "passed":
        return {}
    calls = PEER_CALLS * FAR * ours["time_us"] / 1e6
    limit = START_SECONDS + ours["bytes"] / DATA_BYTES_PER_SECOND + calls
    result = report.run_json([peer, *shlex.split(ours["line"])], limit)
    return {"stopped": True} if result is None else dict(result.get(ours["line"], {}))


def is_settled(ours: Row, theirs: Row) -> bool:
    """Whether more rounds of the peer would tell nothing."""
    return "time_us" not in theirs or theirs["time_us"] > max(
        FAR * ours["time_us"], LONG_MICROSECONDS
    )


def combine(ours: Sequence[Row], theirs: Sequence[Row]) -> Row:
    """One problem's row, from its rows in every round."""
    for row in ours:
        if row["status"] != "passed":
            return row
    time = min(row["time_us"] for row in ours)
    copy = min(row["copy_us"] for row in ours)
    peer_time = min((row["time_us"] for row in theirs if "time_us" in row), default=None)
    stopped = peer_time is None and "stopped" in theirs[0]
    return min(ours, key=lambda row: row["time_us"]) | {
        "copy_us": copy,
        "share_of_copy": copy / time,
        "onednn_implementation": theirs[0].get("implementation"),
        "onednn_refusal": theirs[0].get("refused"),
        "onednn_us": peer_time,
        "onednn_stopped": stopped,
        "ratio": peer_time / time if peer_time else FAR if stopped else None,
    }


def print_rows(rows: Sequence[Row]) -> None:
    head = ["problem", "Treadle", "oneDNN", "Treadle, µs", "oneDNN, µs", "ratio", "of a copy"]
    cells = [
        [
            report.label(row),
            report.implementation(row),
            row["onednn_implementation"] or ("stopped" if row["onednn_stopped"] else "refused"),
            report.microseconds(row["time_us"]),
            report.microseconds(row["onednn_us"]),
            ("over " if row["onednn_stopped"] else "") + report.times(row["ratio"]),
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

    ours = []
    theirs: dict[int, list[Row]] = {}
    for number in range(options.rounds):
        print(f"round {number + 1} of {options.rounds}", file=sys.stderr)
        ours.append(report.bench(options.treadle, ["--no-check", *words] if number else words))
        for i, row in enumerate(ours[-1]["rows"]):
            if number == 0 or not is_settled(ours[0]["rows"][i], theirs[i][0]):
                theirs.setdefault(i, []).append(time_peer(options.peer, row))
    rows = [
        combine(rounds, theirs[i])
        for i, rounds in enumerate(zip(*(result["rows"] for result in ours), strict=True))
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
