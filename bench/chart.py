"""Draws the six workloads' ratios from the JSON of `python -m bench --json`."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mlx-j2k",  # the same figures give the same file
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
}


def panels(reports: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """Each workload's ratio, by device and number of threads."""
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for report in reports:
        for row in report["sections"].get("workloads", []):
            if row["back end"] == "cpu":
                threads = f"{row['threads']} thread{'s' * (row['threads'] > 1)}"
                title = f"{report['machine']['CPU'].rsplit(',', 1)[0]}\n{threads}"
            else:
                title = report["machine"]["GPU"]
            if "ratio" in row:
                found[title][row["workload"]] = row["ratio"]
    return found


def draw(ratios: dict[str, dict[str, float]], path: Path) -> None:
    with matplotlib.rc_context(STYLE):
        figure = Figure((1 + 2.7 * len(ratios), 2.8), layout="constrained")
        (row,) = figure.subplots(1, len(ratios), sharey=True, squeeze=False)
        for axes, (title, bars) in zip(row, ratios.items(), strict=True):
            drawn = axes.barh(list(bars), list(bars.values()), color="#3572a5")
            axes.bar_label(drawn, fmt="%.1f×", padding=3)
            axes.axvline(1, color="black", linestyle=":", linewidth=1)
            axes.set_title(title, fontsize=9)
            axes.set(xticks=[], xlim=(0, 1.25 * max(1, *bars.values())))
            axes.tick_params(length=0)
            axes.spines[:].set_visible(False)
        row[0].invert_yaxis()
        figure.supxlabel("Speed relative to the best peer (dotted)", fontsize=9)
        figure.savefig(path, metadata={"Date": None})


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.chart", description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, default=Path("docs/performance.svg"))
    args = parser.parse_args(argv)
    ratios = panels([json.loads(path.read_text()) for path in args.reports])
    if not ratios:
        parser.error("expected the `workloads` section, run with peers")
    draw(ratios, args.output)


if __name__ == "__main__":
    main()
