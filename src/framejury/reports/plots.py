"""Plots for a paper, as PDF or SVG: each metric's figures and intervals, by system or as a curve."""

import logging
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import cycle
from pathlib import Path
from textwrap import fill
from typing import Any, Literal, NamedTuple

from framejury.reports.paper.columns import Column, Dataset, overall, systems
from framejury.runs.stored import StoredRun
from framejury.schemas.errors import InputError, listing, missing_extra, suggest
from framejury.schemas.settings import TableSettings

# In inches. Text of 8 pt is still 7 pt in a column of 3 inches, or on a page of 5.5.
COLUMN, PAGE = 3.25, 6.25
# Okabe and Ito's, for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_ACROSS = 3
_INK = COLOURS[0]
_NOTE = {"ha": "center", "va": "bottom", "size": 7, "color": "0.35"}
_STYLE: Any = {
    "font.size": 8,
    "text.parse_math": False,  # a name may hold $
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "framejury",  # with no date either, the same runs give the same bytes
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
}


@contextmanager
def drawing(out: Path, width: float, height: float, layout: Literal["constrained"] | None) -> Iterator[Any]:
    """A figure of this many inches, which is then saved. The ending of `out` gives the format."""
    try:
        from matplotlib import style
        from matplotlib.figure import Figure
    except ImportError:
        raise missing_extra("A plot", "plots") from None
    form = out.suffix.lower()[1:]
    with style.context(["default", _STYLE]), warnings.catch_warnings(record=True, action="always") as caught:
        figure = Figure(figsize=(width, height), layout=layout)
        yield figure
        figure.savefig(out, format=form, metadata={"CreationDate" if form == "pdf" else "Date": None})
    if form == "pdf" and any("missing from" in str(warning.message) for warning in caught):
        logging.getLogger("framejury").warning(
            "The plot's font lacks some characters, which show as boxes. An .svg keeps them as text."
        )


def write(datasets: Mapping[str, Sequence[StoredRun]], out: Path) -> None:
    """One panel for each overall metric, with a row for each system."""
    found = overall(column for name, runs in datasets.items() for column in Dataset(name, runs).columns)
    names = systems(found)
    labels = [label(name, 28) for name in names]
    down, across = _grid(len(found))
    row = 0.16 + 0.12 * max(label.count("\n") + 1 for label in labels)
    size = (min(1.3 + 2 * across, 7), 0.2 + down * (0.85 + row * len(names)))
    with drawing(out, *size, "constrained") as figure:
        figure.get_layout_engine().set(h_pad=0.08, w_pad=0.08)
        panels = list(figure.subplots(down, across, sharey=True, squeeze=False).flat)
        for axes, column in zip(panels, found, strict=False):
            _panel(axes, column, names)
        for axes in panels[len(found) :]:
            axes.remove()
        panels[0].set_yticks(range(len(names)), labels)
        panels[0].set_ylim(len(names) - 0.4, -0.7)
        partial = any(column.coverage(system) for column in found for system in column.results)
        legend = "Lines are 95% intervals." + (" Fractions are rows scored." if partial else "")
        figure.supxlabel(legend, size=7, color="0.35")


def _grid(panels: int) -> tuple[int, int]:
    down = math.ceil(panels / _ACROSS)
    return down, math.ceil(panels / down)


def _panel(axes: Any, column: Column, names: list[str]) -> None:
    for at, name in enumerate(names):
        result = column.results.get(name, {})
        if result.get("value") is None:
            axes.text(0.5, at, "no figure", transform=axes.get_yaxis_transform(), ha="center", va="center", c="0.45")
        else:
            if result["ci_low"] is not None:
                ends = [result[end] * column.factor for end in ("ci_low", "ci_high")]
                axes.plot(ends, [at, at], color=_INK, linewidth=1.2, marker="|", markersize=4)
            axes.plot(result["value"] * column.factor, at, "o", color=_INK, markersize=4.5)
        part = f"{column.runs.parts[name]} ids" if name in column.runs.parts else ""
        if result and (coverage := ", ".join(filter(None, [part, column.coverage(name)]))):
            if result["value"] is None:
                axes.text(0.5, at - 0.25, coverage, transform=axes.get_yaxis_transform(), **_NOTE)
            else:
                axes.text(result["value"] * column.factor, at - 0.2, coverage, **_NOTE)
    notes = ["× 100"] if column.factor > 1 else []
    if column.metric.better != "neither":
        notes.append(f"{column.metric.better} is better")
    axes.set_title(label(column.full_title, 26), size=9)
    axes.set_xlabel(", ".join(notes), size=7, color="0.35")
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=4)
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.grid(axis="x", color="0.9", linewidth=0.6)
    axes.margins(x=0.08)


def printed_names(found: Sequence[str], names: Mapping[str, str]) -> dict[str, str]:
    """Each system's name in a figure."""
    for name in names:
        if name not in found:
            raise InputError(f"--name: there is no system '{name}'. {suggest(name, dict.fromkeys(found))}")
    return {system: names.get(system) or system for system in found}


def label(name: str, width: int) -> str:
    return fill(printable(name), width)


def printable(text: str) -> str:
    """A control character would make the SVG unreadable."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


# `report --curve`: each metric against the number in the systems' names.

_NUMBER = re.compile(
    r"(?:(?<![a-z])(step|ckpt|checkpoint|epoch|iteration|iter)s?[-_= ]?)?"
    r"((?:\d{1,3}(?:[,_]\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:e[-+]?\d{1,2}(?!\d))?)(?:([kmb])(?![a-z]))?",
    re.IGNORECASE,
)
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_RENAME = "Say which number to plot by putting 'step' before it, as in --name '{}=ours-step100'."


class Point(NamedTuple):
    """One number in a system's name."""

    series: tuple[str, str]  # the text before and after it
    word: str  # such as "step", if that comes just before it
    x: float


def write_curve(datasets: Mapping[str, Sequence[StoredRun]], out: Path, table: TableSettings) -> None:
    """One panel for each overall metric, as wide as a column if there is one, and else as a page."""
    every = [column for name, runs in datasets.items() for column in Dataset(name, runs).columns]
    for key in table.columns:
        if key not in (keys := [column.key for column in every]):
            raise InputError(f"--show: there is no column '{key}'. {suggest(key, keys)}")
    found = [column for key in table.columns for column in every if column.key == key] or overall(every)
    printed = printed_names(systems(found), table.names)
    points = _points(printed)
    lines: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for system in sorted(points, key=lambda system: points[system].x):
        lines[points[system].series].append(system)
    levels = [system for system in printed if system not in points]
    words = {point.word for point in points.values() if point.word}
    if "epoch" in words and len(words) > 1:
        raise InputError("--curve: some names count epochs and others steps. Put them in one unit with --name.")
    labels = [" ".join(series).strip() for series in lines]
    # The text around the numbers names the axis, if it is the same for all and no word does.
    axis = max(words, default="").capitalize() or (labels[0] if len(lines) == 1 else "")
    labels = [label(name, 36) for name in [*(one or "Checkpoints" for one in labels), *(printed[s] for s in levels)]]
    down, across = _grid(len(found))
    width = COLUMN if across == 1 else PAGE
    abreast = max(1, min(len(labels), int(width / (0.45 + 0.065 * max(map(len, labels))))))
    legend = 0.18 * -(-len(labels) // abreast) if len(labels) > 1 else 0
    with drawing(out, width, 2 * down + legend, "constrained") as figure:
        figure.get_layout_engine().set(wspace=0.06, hspace=0.06)
        for number, column in enumerate(found, 1):
            axes = figure.add_subplot(down, across, number)
            handles = _curves(axes, column, points, list(lines.values()), levels)
            _x_axis(axes, sorted({point.x for point in points.values()}))
            axes.set_xlabel(label(axis, 26))
        if legend:
            figure.legend(
                handles,
                labels,
                loc="outside upper center",
                ncols=abreast,
                frameon=False,
                columnspacing=1.2,
                handletextpad=0.5,
            )


def _points(printed: Mapping[str, str]) -> dict[str, Point]:
    """The systems that are on a curve. A number after a word such as "step" comes first, then the one that varies."""
    options = {system: _numbers(name) for system, name in printed.items()}
    worded = {system: [point for point in own if point.word] for system, own in options.items()}
    if len({point.x for own in worded.values() for point in own}) > 1:
        known = {point.series for own in worded.values() for point in own}  # so 2k joins step-500
        worded = {system: own or [p for p in options[system] if p.series in known] for system, own in worded.items()}
        options = worded
    values = defaultdict(set)
    for point in (point for own in options.values() for point in own):
        values[point.series].add(point.x)
    chosen: dict[Point, str] = {}
    for system, own in options.items():
        varying = [point for point in own if len(values[point.series]) > 1] or (own if options is worded else [])
        if len(varying) > 1:
            numbers = " or ".join(f"{point.x:g}" for point in varying)
            raise InputError(f"--curve: '{printed[system]}' could be plotted at {numbers}. {_RENAME.format(system)}")
        if varying and (other := chosen.setdefault(varying[0], system)) != system:
            raise InputError(f"--curve: '{other}' and '{system}' are at the same number. Change one with --name.")
    spans = [values[point.series] for point in chosen]
    if not any(len(span) > 1 for span in spans):
        raise InputError(
            "--curve needs two systems whose names differ only in one number, such as step-500 and step-1000. "
            f"These are {listing(printed.values())}. Rename them with --name SYSTEM=step-500."
        )
    if options is not worded and max(map(min, spans)) > min(map(max, spans)):  # as with a-100, a-200, gpt-4 and gpt-5
        raise InputError(
            f"--curve: the numbers in {listing(chosen.values())} have no common range, so they may count different "
            f"things. {_RENAME.format(next(iter(chosen.values())))}"
        )
    return {system: point for point, system in chosen.items()}


def _numbers(name: str) -> list[Point]:
    points = []
    for match in _NUMBER.finditer(name):
        word, digits, unit = (part.lower() for part in match.groups(""))
        x = float(Decimal(digits.replace(",", "")) * _UNITS[unit])
        series = name[: match.start()].rstrip("-_=/ "), name[match.end() :].lstrip("-_=/ ")
        points.append(Point(series, word.replace("ckpt", "checkpoint"), x))
    return points


def _curves(
    axes: Any, column: Column, points: Mapping[str, Point], lines: list[list[str]], levels: list[str]
) -> list[Any]:
    """Gives the legend's handles. Each line has its own marker or dashes, so that none depends on colour."""

    def scaled(system: str, key: str) -> float:
        value = column.results.get(system, {}).get(key)
        return math.nan if value is None else float(value * column.factor)

    def hollow(system: str) -> bool:
        result = column.results.get(system)
        return bool(result and (result["scored"] < result["total"] or system in column.runs.parts))

    handles = []
    for own, colour, marker in zip(lines, cycle(COLOURS), cycle("os^DvPX"), strict=False):
        xs = [points[system].x for system in own]
        values, lows, highs = ([scaled(system, key) for system in own] for key in ("value", "ci_low", "ci_high"))
        axes.fill_between(xs, lows, highs, color=colour, alpha=0.14, linewidth=0)
        axes.vlines(xs, lows, highs, color=colour, linewidth=0.7)
        handles += axes.plot(xs, values, color=colour, marker=marker, markersize=3.8, linewidth=1.2)
        for system, x, value in zip(own, xs, values, strict=True):
            if hollow(system):
                axes.plot(x, value, color=colour, marker=marker, markersize=5, markerfacecolor="white")
    for system, dashes in zip(levels, cycle(["--", ":", "-.", (0, (8, 2)), (0, (5, 1, 1, 1, 1, 1))]), strict=False):
        handles.append(axes.axhline(scaled(system, "value"), color="0.25", linestyle=dashes, linewidth=1, zorder=1))
        if not math.isnan(low := scaled(system, "ci_low")):
            axes.axhspan(low, scaled(system, "ci_high"), color="0.5", alpha=0.14, linewidth=0)
    notes = ["Hollow: rows missing"] if any(map(hollow, points)) else []
    notes += [label(f"{system}: rows missing", 26) for system in levels if hollow(system)]
    arrow = {"higher": " ↑", "lower": " ↓", "neither": ""}[column.metric.better]
    title = label(column.full_title + (" × 100" if column.factor > 1 else "") + arrow, 26)
    axes.set_title("\n".join([title, *notes]), size=8)
    axes.spines["left"].set_visible(True)
    axes.locator_params(axis="y", nbins=6, steps=[1, 2, 5, 10])
    axes.ticklabel_format(axis="y", useOffset=False, style="plain")
    axes.grid(axis="y", color="0.9", linewidth=0.6)
    axes.set_axisbelow(True)
    return handles


def _x_axis(axes: Any, xs: list[float]) -> None:
    """Numbers that grow by multiples would crowd the start of a linear axis."""
    if len(xs) > 2 and xs[0] > 0 and xs[-1] >= 16 * xs[0] and xs[len(xs) // 2] <= xs[-1] / 4:
        axes.set_xscale("log")
        axes.minorticks_off()
        ticks = xs[:1]
        for x in xs:
            ticks += [x] if x / ticks[-1] > (xs[-1] / xs[0]) ** 0.18 else []
        axes.set_xticks(ticks)
    else:
        axes.locator_params(axis="x", nbins=4, steps=[1, 2, 5, 10], integer=all(x.is_integer() for x in xs))
    axes.xaxis.set_major_formatter(lambda x, _: _short(x))


def _short(x: float) -> str:
    unit = max((unit for unit, size in _UNITS.items() if size <= x), key=_UNITS.__getitem__, default="")
    return f"{x / _UNITS[unit]:g}{unit if unit == 'k' else unit.upper()}"
