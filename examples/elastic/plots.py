"""Draws the records of runs."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .job import Record

SMOOTHING = 10  # Minibatches in each point of a worker's curve.

Times = dict[str, dict[int, list[float]]]  # For each way and number of workers, each run's time; infinite for never.


def _figure(rows: int, columns: int) -> Figure:
    return Figure(figsize=(max(3.2 * columns, 6), 0.8 + 2.6 * rows), dpi=90, layout="constrained")


def _label(axes: Axes, text: str) -> None:
    """Names a row's logarithmic axis, and numbers it plainly."""
    axes.set_ylabel(text)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(lambda y, _: f"{y:g}" if f"{y:e}"[0] in "235" else "")


def losses(rows: list[dict[str, Record]], path: Path) -> None:
    """A panel for each titled record."""
    figure = _figure(len(rows), len(rows[0]))
    grid = figure.subplots(len(rows), len(rows[0]), sharey=True, squeeze=False)
    for row, panels in zip(rows, grid, strict=True):
        for (title, record), axes in zip(row.items(), panels, strict=True):
            for number, worker in enumerate(sorted({step.worker for step in record.steps}), 1):
                own = np.array([(step.seconds, step.loss) for step in record.steps if step.worker == worker])
                points = [part.mean(axis=0) for part in np.array_split(own, math.ceil(len(own) / SMOOTHING))]
                axes.plot(*np.transpose(points), ".-", linewidth=0.8, markersize=3, label=f"worker {number}")
            seconds, loss, _ = zip(*record.validation, strict=True)
            axes.plot(seconds, loss, "k", linewidth=1.2, label="shared model, validation")
            axes.set(title=title, xlabel="seconds", yscale="log", xlim=(0, None))
        _label(panels[0], "loss")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5, fontsize="small")
    figure.savefig(path)


def times_to_target(rows: list[dict[str, Times]], target: float, path: Path) -> None:
    """Lines through the medians, and a bar over all runs. A triangle at the top marks runs that never got there."""
    figure = _figure(len(rows), len(rows[0]) + 1)
    grid = figure.subplots(len(rows), len(rows[0]), sharey="row", sharex=True, squeeze=False)
    for row, panels in zip(rows, grid, strict=True):
        for (title, ways), axes in zip(row.items(), panels, strict=True):
            for index, (way, times) in enumerate(ways.items()):
                color, places = f"C{index}", np.array(list(times)) * 1.04 ** (index - len(ways) / 2)
                axes.plot(places, [np.median(runs) for runs in times.values()], "o-", color=color, label=way)
                for place, runs in zip(places, times.values(), strict=True):
                    axes.plot([place] * len(runs), runs, "_-", color=color, linewidth=0.7)
                    if math.inf in runs:
                        axes.plot(place, 0.97, "^", color=color, transform=axes.get_xaxis_transform())
            axes.set(title=title, xlabel="workers", xscale="log", yscale="log")
        _label(panels[0], f"seconds to {target:.0%}")
    counts = sorted({count for row in rows for ways in row.values() for times in ways.values() for count in times})
    grid[0, 0].set_xticks(counts, map(str, counts))
    grid[0, 0].set_xticks([], minor=True)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(path)
