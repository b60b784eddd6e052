"""One dot for every side-by-side time on the page, so that the chart can leave no loss out."""

import re
from pathlib import Path

from harness import COMPARISON_COLUMNS, tables_in

# The first pattern that fits what p2pmr was timed beside gives its row.
ROWS = {
    "PySpark": "Spark",
    "Dask": "Dask",
    "Ray": "Ray",
    "mrjob": "mrjob",
    "joblib": "joblib",
    "clush": "clush",
    "Salt": "(?i)salt",
    "Daft": "Daft",
    "Polars": "Polars",
    "DuckDB": "DuckDB",
    "Unix tools": "GNU|grep|awk|sort|pipeline|`tar`",
    "floors, and plain Python": "",
}


def ratios(page: str) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {row: [] for row in ROWS}
    for table in tables_in(page):
        header, _, *rows = [line[2:-2].split(" | ") for line in table.splitlines()]
        if header == COMPARISON_COLUMNS:
            for _, _, rival, _, ratio, others in rows:
                for times, other in re.findall(r"([\d.]+)x ([^;]+)", f"{ratio} {rival}; {others}"):
                    row = next(row for row, pattern in ROWS.items() if re.search(pattern, other))
                    found[row].append(float(times))
    return {row: each for row, each in found.items() if each}


def draw(found: dict[str, list[float]], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.42 * len(found) + 1), layout="constrained")
    axes = figure.subplots()
    rows = sorted(found, key=lambda row: sorted(found[row])[len(found[row]) // 2])
    for place, row in enumerate(rows):
        each = sorted(found[row])
        heights = [place + 0.14 * ((index + 1) % 3 - 1) for index in range(len(each))]
        axes.scatter(each, heights, 24, ["#0072b2" if ratio >= 1 else "#d55e00" for ratio in each], alpha=0.8)
    axes.set_yticks(range(len(rows)), [f"{row} ({len(found[row])})" for row in rows])
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=1)
    axes.axvline(2, color="grey", linewidth=1, linestyle="--")
    axes.set_xlabel(
        "The other's time over p2pmr's.\nLeft of the solid line p2pmr is slower; the dashed one is 2x."
    )
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "p2pmr"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
