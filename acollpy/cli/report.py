"""Plot results files as one HTML page, or as a PNG or SVG picture."""

import argparse
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from acollpy.base.text import write_atomically
from acollpy.bench import flags, results
from acollpy.bench.report import arrange


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", nargs="+", type=Path, help="files from `acoll bench --json` or `acoll osu --json`")
    add("-o", "--output", type=Path, default=Path("report.html"), help=".html, .png or .svg (default: report.html)")
    add("--collective", type=flags.any_collective, action="append", help="show only this one; may be repeated")
    add("--median", action="store_true", help="plot the median call, which an interruption can't move, not the mean")


def run(options: argparse.Namespace) -> int:
    kind = options.output.suffix.lower().removeprefix(".")
    if kind not in ("html", "htm", "png", "svg"):
        raise ValueError(f"{options.output}: the report's name must end in .html, .png or .svg")
    flags.require_writable(options.output)
    files = _load(options.results)
    if options.median:
        files = {name: _medians(name, found) for name, found in files.items()}
    panels = [
        panel for panel in arrange.panels(files) if panel.collective in (options.collective or [panel.collective])
    ]
    if not panels:
        raise ValueError(f"no measurements of {' or '.join(options.collective or ['anything'])} in {', '.join(files)}")
    if find_spec("matplotlib") is None:
        raise OSError("the report needs matplotlib: pip install matplotlib")
    from acollpy.bench.report import page

    if kind in ("png", "svg"):
        options.output.write_bytes(page.picture(panels, files, kind))
    else:
        write_atomically(options.output, page.html(panels, files))
    print(f"wrote {options.output}")
    return 0


def _load(paths: list[Path]) -> dict[str, results.Results]:
    """By file name, or by whole path where names repeat."""
    unique = len({path.name for path in paths}) == len(set(paths))
    return {results.printable(path.name if unique else str(path)): results.load(path) for path in paths}


def _medians(name: str, found: results.Results) -> results.Results:
    # The fastest and the slowest rank are known only by their means.
    rows = [
        replace(row, avg_us=row.p50_us, min_us=None, max_us=None)
        for row in found.measurements
        if row.p50_us is not None
    ]
    if len(rows) < len(found.measurements):
        raise ValueError(f"{name} has no medians: run OSU with -z, or leave out --median")
    return results.Results(found.machine | {"latency": "the median call"}, rows)
