"""Lay the figures out as one HTML page that needs no other file, or as one picture."""

import base64
import itertools
from collections.abc import Iterable, Iterator, Mapping
from html import escape

from acollpy.base.text import format_size
from acollpy.bench.report import plots
from acollpy.bench.report.arrange import Curve, Panel, machines
from acollpy.bench.results import Results

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>acoll benchmark report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 72rem; margin: auto;
       padding: 1rem 1.5rem; overflow-wrap: break-word }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ddd }
nav a { margin-right: 1rem; display: inline-block }
img { width: 100% }
details { margin-bottom: 1.5rem; overflow-x: auto }
summary { cursor: pointer; color: #555 }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .8rem; text-align: left; vertical-align: top; border-bottom: 1px solid #eee }
details th, details td { text-align: right; white-space: nowrap }
.wrong { color: #b00020; font-weight: bold }
</style>
<h1>acoll benchmark report</h1>"""


def html(panels: list[Panel], files: Mapping[str, Results]) -> str:
    groups = _by_collective(panels)
    palette = plots.Palette()
    links = "".join(f'<a href="#part{number}">{escape(name)}</a>' for number, name in enumerate(groups))
    parts = [_HEAD, f'<nav>{links}<a href="#machine">machine</a></nav>']
    parts += [f'<p class="wrong">{escape(line)}</p>' for line in _failures(panels)]
    for number, (collective, group) in enumerate(groups.items()):
        parts.append(f'<h2 id="part{number}">{escape(collective)}</h2>')
        parts += [_image(strip, f"{collective}: algorithm by size") for strip in plots.map_strips(group, palette)]
        for panel in group:
            parts += [_image(plots.panel_strip(panel, palette), f"{collective}, {panel.job}"), _numbers(panel)]
    parts.append('<h2 id="machine">Machine</h2>')
    for names, machine in machines(files):
        rows = (f"<tr><th>{escape(key)}</th><td>{escape(value)}</td></tr>" for key, value in machine.items())
        parts += [f"<p>{escape(', '.join(names))}</p>", f"<table>{''.join(rows)}</table>"]
    return "\n".join([*parts, "</html>\n"])


def picture(panels: list[Panel], files: Mapping[str, Results], kind: str) -> bytes:
    palette = plots.Palette()
    strips = []
    for group in _by_collective(panels).values():
        strips += [plots.panel_strip(panel, palette) for panel in group] + plots.map_strips(group, palette)
    captions = ["; ".join(f"{key}: {value}" for key, value in machine.items()) for _, machine in machines(files)]
    return plots.render([*strips, plots.caption_strip([*_failures(panels), *captions])], kind)


def _by_collective(panels: list[Panel]) -> dict[str, list[Panel]]:
    return {name: list(group) for name, group in itertools.groupby(panels, lambda panel: panel.collective)}


def _failures(panels: Iterable[Panel]) -> Iterator[str]:
    for panel in panels:
        for curve in panel.curves:
            if sizes := [format_size(size) for size, row in curve.points.items() if row.valid is False]:
                yield f"Wrong results, not plotted: {panel.collective}, {panel.job}, {curve.label}: {', '.join(sizes)}"


def _image(strip: plots.Strip, description: str) -> str:
    # Inline SVG elements would share one space of ids, and matplotlib's repeat from figure to figure.
    data = base64.b64encode(plots.render([strip], "svg")).decode()
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{data}">'


def _numbers(panel: Panel) -> str:
    head = "".join(f"<th>{escape(curve.label)}</th>" for curve in panel.curves)
    rows = [
        f"<tr><th>{format_size(size)}</th>{''.join(_cell(curve, size) for curve in panel.curves)}</tr>"
        for size in sorted({size for curve in panel.curves for size in curve.points})
    ]
    table = f"<table><tr><th>size</th>{head}</tr>{''.join(rows)}</table>"
    return f"<details><summary>Latencies in µs, with speed-ups</summary>{table}</details>"


def _cell(curve: Curve, size: int) -> str:
    row = curve.points.get(size)
    if row is None:
        return "<td></td>"
    if row.valid is False:
        return '<td class="wrong">wrong result</td>'
    ratio = curve.speedups().get(size)
    return f'<td title="{escape(row.algorithm)}">{row.avg_us:.2f}{f" ({ratio:.2f}&times;)" if ratio else ""}</td>'
