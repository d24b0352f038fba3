"""What the comparisons share: running `treadle bench`, and printing Markdown."""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from problem import parse

BIN = Path(__file__).resolve().parent.parent / "build" / "bin"

# A row of `treadle bench --json`, or one made from it.
Row = dict[str, Any]


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--treadle", default=str(BIN / "treadle"), help="default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows here")
    return parser


def run_json(command: Sequence[str], seconds: float | None = None) -> Any:
    """What a program prints, or None if it is stopped after `seconds`.

    With status 1 it may still report, on the rows that failed.
    """
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, check=False, timeout=seconds)
    except subprocess.TimeoutExpired:
        return None
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    if done.returncode not in (0, 1) or not done.stdout:
        sys.exit(f"{' '.join(command)} ended with status {done.returncode}")
    return json.loads(done.stdout)


def bench(treadle: str, words: Sequence[str]) -> Any:
    return run_json([treadle, "bench", "--json", *words])


def label(row: Row) -> str:
    return parse(row["line"]).label


def implementation(row: Row) -> str:
    return str(row["implementation"]) + (" (!)" if row["fallback"] else "")


def mean(values: Iterable[float | None]) -> float | None:
    """The geometric mean of the values that are there."""
    present = [value for value in values if value]
    return statistics.geometric_mean(present) if present else None


def microseconds(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{2 if value < 10 else 1}f}"


def times(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}x"


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.0%}"


def print_table(head: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> None:
    """The columns after the first `text_columns` hold numbers."""
    rule = ["---" if column < text_columns else "---:" for column in range(len(head))]
    for cells in [head, rule, *rows]:
        print("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    print()


def print_left_out(rows: Sequence[Row]) -> bool:
    """Accounts for the rows that Treadle did not time. Returns whether it did its job."""
    skipped = [row for row in rows if row["status"] == "skipped"]
    failed = [row for row in rows if row["status"] in ("failed", "refused")]
    if skipped:
        print(f"- Skipped: {len(skipped)} of {len(rows)} problems.")
    for row in failed:
        print(f"- **{row['status'].upper()}** `{row['line']}`: {row['reason']}")
    return not failed and len(skipped) < len(rows)
