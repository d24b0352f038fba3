"""Draws Treadle's speed beside its peers', with matplotlib.

  chart.py docs/speed.svg "CPU, memory-bound: oneDNN" cpu.json "H100, models: PyTorch" models.json

Each JSON file is what compare_cpu.py, compare_gpu.py or models.py wrote, and gets a line of the
chart, with a dot for each problem. Of compare_gpu.py's variants, the first is drawn.
"""

import argparse
import json
import statistics
from pathlib import Path

from compare_cpu import RATIO_CAP
from matplotlib import pyplot

TICKS = (0.25, 0.5, 0.7, 1, 1.5, 2, 3, RATIO_CAP)


def read_ratios(path: Path) -> tuple[list[float], float]:
    """The rows' ratios, and their mean as the script that wrote them gives it."""
    document = json.loads(path.read_bytes())
    rows = (document if "rows" in document else next(iter(document.values())))["rows"]
    ratios = [row["ratio"] for row in rows if row.get("ratio")]
    is_capped = any("onednn_us" in row for row in rows)
    return ratios, statistics.geometric_mean(min(r, RATIO_CAP) if is_capped else r for r in ratios)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("image", type=Path)
    parser.add_argument("lines", nargs="+", metavar="TITLE JSON")
    options = parser.parse_args()
    titles, files = options.lines[::2], options.lines[1::2]
    if len(titles) != len(files):
        parser.error(f"the title '{titles[-1]}' has no file")

    pyplot.rcParams.update({"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": ""})
    figure, axes = pyplot.subplots(figsize=(9, 1 + 0.5 * len(files)), layout="constrained")
    for line, file in enumerate(files):
        try:
            ratios, mean = read_ratios(Path(file))
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"{file} has no ratios: {error}")
        axes.barh(line, mean - 1, left=1, height=0.6, color="#b9d7f0")
        dots = [min(ratio, RATIO_CAP) for ratio in ratios]
        axes.scatter(dots, [line] * len(dots), s=16, color="#14508c", alpha=0.6, linewidths=0)
        axes.text(1.1 * RATIO_CAP, line, f"{mean:.2f}x", va="center", weight="bold")
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlim=(TICKS[0], 1.05 * RATIO_CAP))
    axes.set_xlabel("The peer's time over Treadle's.\nDots are problems, bars geometric means")
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS[:-1]] + [f"≥{RATIO_CAP:g}x"])
    axes.set_yticks(range(len(titles)), titles)
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(options.image, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
