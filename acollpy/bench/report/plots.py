"""Draw the report's figures with matplotlib."""

import io
import itertools
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from acollpy.base.text import format_size
from acollpy.bench.report.arrange import Curve, Panel, algorithm_map

_WIDTH = 11.0
_FIXED_COLOURS = {
    "acoll": "#0050c8", "shm": "#e69f00", "direct": "#009e73",
    "mpi4py": "#444444", "mpi": "#999999", "OSU": "#8c6d31", "IMB": "#7b4173",
    "OSU with acoll": "#00a0e0", "IMB with acoll": "#2f7fa0", "not recorded": "#e0e0e0",
}  # fmt: skip
_COLOURS = (
    "#cc79a7", "#56b4e9", "#d55e00", "#8a6fd1", "#b5bd22", "#a0522d",
    "#e4003a", "#0b5563", "#f4b6a0", "#7fe0c0", "#d81bc4", "#556b00",
)  # fmt: skip
_HATCHES = ("", "///", "...", "xxx")
_MARKERS = "os^Dv<>PX"
_DASHES = ("-", "--", ":", "-.")


class Palette:
    """Gives a name the same colour and marker in every figure."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def colour(self, name: str) -> str:
        return _FIXED_COLOURS.get(name) or _COLOURS[self._number(name) % len(_COLOURS)]

    def marker(self, name: str) -> str:
        if name in _FIXED_COLOURS:
            return "o"
        # The shift keeps two names apart once the colours repeat.
        laps, place = divmod(self._number(name), len(_COLOURS))
        return _MARKERS[(laps + place + 1) % len(_MARKERS)]

    def area(self, name: str) -> dict[str, Any]:
        """The style of a filled shape, where a hatch does the marker's job."""
        laps = 0 if name in _FIXED_COLOURS else self._number(name) // len(_COLOURS)
        return {"facecolor": self.colour(name), "hatch": _HATCHES[laps % len(_HATCHES)], "linewidth": 0}

    def _number(self, name: str) -> int:
        return self._numbers.setdefault(name, len(self._numbers))


# A strip of a figure: its height in inches, and what draws it.
Strip = tuple[float, Callable[[SubFigure], None]]


def panel_strip(panel: Panel, palette: Palette) -> Strip:
    height = max(3.6 if _has_sizes(panel) else 1.8, 0.9 + 0.25 * len(panel.curves))
    return height, lambda figure: _draw_panel(figure, panel, palette)


def map_strips(of_one_collective: list[Panel], palette: Palette) -> list[Strip]:
    rows = algorithm_map(of_one_collective)
    names = {name for row in rows.values() for name in row.values()}
    height = max(0.8 + 0.35 * len(rows), 0.6 + 0.22 * len(names))
    return [(height, lambda figure: _draw_map(figure, of_one_collective[0].collective, rows, palette))] if names else []


def caption_strip(paragraphs: Iterable[str]) -> Strip:
    lines = [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, 170, max_lines=6)]

    def draw(figure: SubFigure) -> None:
        figure.text(0.01, 0.5, "\n".join(lines), va="center", fontsize=8, color="#555555")

    return 0.2 + 0.15 * len(lines), draw


def render(strips: list[Strip], kind: str) -> bytes:
    """Stack the strips, and return the bytes of a "png" or "svg" file."""
    heights = [height for height, _ in strips]
    out = io.BytesIO()
    with _style():
        figure = Figure(figsize=(_WIDTH, sum(heights)), layout="constrained")
        grid = figure.add_gridspec(len(strips), 1, height_ratios=heights)
        for place, (_, draw) in enumerate(strips):
            draw(figure.add_subfigure(grid[place]))
        figure.savefig(out, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else None)
    return out.getvalue()


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        # Names come from files, so a dollar sign in one must not start a formula.
        matplotlib.rc("text", parse_math=False)
        matplotlib.rc("svg", fonttype="none", hashsalt="acoll")
        matplotlib.rc("font", size=9)
        matplotlib.rc("axes.spines", top=False, right=False)
        matplotlib.rc("legend", frameon=False)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _has_sizes(panel: Panel) -> bool:
    return any(size for curve in panel.curves for size in curve.latencies())


def _short(name: str) -> str:
    return name if len(name) <= 48 else f"{name[:23]}…{name[-24:]}"


def _draw_panel(figure: SubFigure, panel: Panel, palette: Palette) -> None:
    figure.suptitle(f"{_short(panel.collective)}, {panel.job}", x=0.01, ha="left", fontweight="bold", fontsize=11)
    if not _has_sizes(panel):
        _draw_bars(figure.add_subplot(), panel, palette)
        return
    compared = [curve for curve in panel.curves if any(curve.speedups())]
    columns = 2 if compared else 1
    latency = figure.add_subplot(1, columns, 1)
    _draw_curves(latency, panel, palette, Curve.latencies)
    _draw_spread(latency, panel, palette)
    latency.set_ylabel("latency (µs)")
    figure.legend(latency.get_lines(), [_short(curve.label) for curve in panel.curves], loc="outside right center")
    if compared:
        speedup = figure.add_subplot(1, columns, 2)
        _draw_curves(speedup, panel, palette, Curve.speedups)
        speedup.axhline(1, color="#444444", linewidth=1)
        baselines = sorted({_with_run(curve.baseline) for curve in compared if curve.baseline})
        speedup.set_ylabel(f"speed-up over {_short(' or '.join(baselines))}")
        _log_scale(speedup, "\N{MULTIPLICATION SIGN}")
    _log_scale(latency, "")


def _draw_spread(axes: Axes, panel: Panel, palette: Palette) -> None:
    shown: dict[str, None] = {}
    for curve in panel.curves:
        for low, high, words, draw, alpha in (
            ("min_us", "max_us", "band: fastest to slowest rank", axes.fill_between, 0.15),
            ("p50_us", "p90_us", "bar: median call to 90th percentile", axes.vlines, 0.6),
        ):
            if ends := {size: pair for size, pair in curve.spread(low, high).items() if size}:
                lows, highs = zip(*ends.values(), strict=True)
                draw(list(ends), lows, highs, color=palette.colour(curve.name), alpha=alpha)
                shown[words] = None
    axes.set_title("; ".join(shown), loc="left", fontsize=7, color="#555555")


def _with_run(curve: Curve) -> str:
    return f"{curve.name} (run {curve.conditions.run})" if curve.conditions.run else curve.name


def _draw_curves(axes: Axes, panel: Panel, palette: Palette, values: Callable[[Curve], dict[int, float]]) -> None:
    sizes: set[int] = set()
    for place, curve in enumerate(panel.curves):
        points = {size: value for size, value in values(curve).items() if size}
        namesakes = sum(other.name == curve.name for other in panel.curves[:place])
        stands_out = curve.uses_acoll and not curve.forced
        axes.plot(
            list(points),
            list(points.values()),
            color=palette.colour(curve.name),
            marker=palette.marker(curve.name),
            linestyle=_DASHES[namesakes % len(_DASHES)],
            linewidth=2.2 if stands_out else 1.2,
            zorder=3 if stands_out else 2,
            markersize=3.5,
        )
        sizes.update(points)
    ticks = sorted(sizes)[:: 1 + (len(sizes) - 1) // 6]
    axes.set_xscale("log", base=2)
    axes.set_yscale("log")
    axes.set_xticks(ticks, [format_size(size) for size in ticks])
    axes.set_xticks([], minor=True)
    axes.set_xlabel("message size")
    axes.grid(color="#e6e6e6")


def _log_scale(axes: Axes, unit: str) -> None:
    """Plain numbers, at a density that suits the range."""
    low, high = axes.get_ylim()
    steps = (1,) if high > 300 * low else (1, 2, 5) if high > 12 * low else (1, 1.5, 2, 3, 5, 7)
    axes.yaxis.set_major_locator(LogLocator(subs=steps))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.10g}{unit}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _draw_bars(axes: Axes, panel: Panel, palette: Palette) -> None:
    """A barrier has no size to plot against."""
    curves = [curve for curve in panel.curves if curve.latencies()]
    times = [curve.latencies()[0] for curve in curves]
    bars = axes.barh(range(len(curves)), times, height=0.6, color=[palette.colour(curve.name) for curve in curves])
    notes = [
        f"{time:.2f} µs" + "".join(f", {ratio:.2f}\N{MULTIPLICATION SIGN}" for ratio in curve.speedups().values())
        for curve, time in zip(curves, times, strict=True)
    ]
    axes.bar_label(bars, notes, padding=4)
    for place, curve in enumerate(curves):
        for low, high in curve.spread("min_us", "max_us").values():
            axes.hlines(place + 0.38, low, high, color="#222222")
            axes.set_title("line: fastest to slowest rank", loc="left", fontsize=7, color="#555555")
    axes.set_yticks(range(len(curves)), [_short(curve.label) for curve in curves])
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set_xlabel("latency (µs)")


def _draw_map(figure: SubFigure, collective: str, rows: dict[str, dict[int, str]], palette: Palette) -> None:
    figure.suptitle(f"{_short(collective)}: algorithm by size", x=0.01, ha="left", fontweight="bold", fontsize=11)
    axes = figure.add_subplot()
    sizes = sorted(set(itertools.chain(*rows.values())))
    names: dict[str, None] = {}
    for y, row in enumerate(rows.values()):
        for x, size in enumerate(sizes):
            if size in row:
                names[row[size]] = None
                axes.add_patch(Rectangle((x - 0.47, y - 0.45), 0.94, 0.9, **palette.area(row[size])))
    step = 1 + (len(sizes) - 1) // 13
    axes.set_xticks(range(0, len(sizes), step), [format_size(size) if size else "" for size in sizes[::step]])
    axes.set_yticks(range(len(rows)), [_short(label) for label in rows])
    axes.set(xlim=(-0.5, len(sizes) - 0.5), ylim=(len(rows) - 0.5, -0.5), frame_on=False)
    axes.tick_params(length=0)
    patches = [Patch(**palette.area(name)) for name in names]
    figure.legend(patches, [_short(name) for name in names], loc="outside right center")
