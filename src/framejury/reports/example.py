"""`report --example`: one id's frames, above each system's text with its claims marked by their verdicts."""

import base64
import io
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, groupby
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from framejury.media.sampling import thinned
from framejury.reports import plots
from framejury.reports.html.thumbnails import Thumbnails
from framejury.runs.records import is_frames
from framejury.runs.stored import StoredRun
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.item import Item, texts_in

# Lengths are in points.
_WIDTH, _LINE, _GAP, _TEXT_LEFT, _TALLEST = plots.PAGE * 72, 12.5, 3, 84, 9 * 72
_FRAMES = 6
_WORD = re.compile(r"[^ \u2e80-\ud7ff]{1,30} ?|. ?")  # Chinese and Japanese may break anywhere


class Mark(NamedTuple):
    """A verdict's look. The sign and the underline tell verdicts apart without the colour."""

    meaning: str
    sign: str
    colour: str
    underline: str = "none"


Span = tuple[str, Mark | None]

_BLUE, _ORANGE, _GREY = "#dcedf8", "#fbd5a5", "#ececec"
_UNDECIDED = Mark("no verdict", "?", _GREY)
_CHECKS = {True: Mark("supported", "✓", _BLUE), False: Mark("not supported", "✗", _ORANGE, "-")}
# By step and verdict. In any other step, yes need not be good, so its marks take no side.
_MARKS: dict[str, dict[Any, Mark]] = {
    "support": _CHECKS,
    "grounding": _CHECKS,
    "event-match": {
        "entailed": Mark("entailed", "✓", _BLUE),
        "neutral": Mark("neutral", "○", _GREY, ":"),
        "contradicted": Mark("contradicted", "✗", _ORANGE, "-"),
    },
}


def write(runs: Sequence[StoredRun], row_id: str, out: Path, names: Mapping[str, str], cache: Path | None) -> None:
    """A figure as wide as a page. The runs are on one data set."""
    rows = [(run, item) for run in runs for item in run.items() if item["id"] == row_id]
    if not rows:
        known = dict.fromkeys(item["id"] for run in runs for item in run.items())
        raise InputError(f"--example: no row has the id '{row_id}'. {suggest(row_id, known)}")
    first = {seeds[0]: system for run in runs for system, seeds in run.manifest.seeds.items()}  # it stands for them all
    later = {seed for run in runs for seeds in run.manifest.seeds.values() for seed in seeds[1:]} - first.keys()
    shown = {
        item["system"]: first.get(item["system"], item["system"]) for _, item in rows if item["system"] not in later
    }
    printed = plots.printed_names(list(shown.values()), names)
    blocks = _blocks(rows, {name: printed[system] for name, system in shown.items()})
    with plots.drawing(out, plots.PAGE, 1, None) as figure:
        page = _Page(figure)
        page.strip(_frames([item for _, item in rows], cache))
        for number, (name, paragraphs) in enumerate(blocks):
            page.block(name, paragraphs, ruled=number > 0)
        marks = {mark for _, paragraphs in blocks for spans in paragraphs for _, mark in spans if mark}
        if marks:
            legend: list[Span] = [
                span
                for mark in sorted(marks, key=lambda one: (one.underline != "none", one))
                for span in ((f"{mark.meaning}\xa0{mark.sign}", mark), ("   ", None))
            ]
            page.block("", [legend], ruled=True)
        figure.set_figheight(page.y / 72)
        page.axes.set(xlim=(0, _WIDTH), ylim=(page.y, 0))
    if page.y > _TALLEST:
        logging.getLogger("framejury").warning("The figure is taller than a page. Choose an id with shorter texts.")


def _blocks(rows: list[tuple[StoredRun, Item]], printed: Mapping[str, str]) -> list[tuple[str, list[list[Span]]]]:
    """The first reference, then each system. A text is shown again only for another run's verdicts."""
    references = texts_in([item.get("references") for _, item in rows])
    blocks: list[tuple[str, list[list[Span]]]] = [("Reference", [[(_plain(one), None)]]) for one in references[:1]]
    others: dict[Any, Mark] = {}
    for system, name in printed.items():
        versions: dict[tuple[str, tuple[Span, ...]], str] = {}
        for run, item in rows:
            if item["system"] == system:
                fields = [texts_in(item.get(field)) for field in run.manifest.declared.candidate]
                text = _plain(" ".join(texts_in(item.get("candidate")) or next(filter(None, fields), [])))
                claims = _claims(run, item, _plain(" ".join(texts_in(fields))), others)
                versions.setdefault((text, tuple(dict.fromkeys(claims))), run.path.name)
        judged = {text for text, claims in versions if claims}
        shown = [version for version in versions if version[1] or version[0] not in judged]
        blocks += [(f"{name} ({versions[one]})" if len(shown) > 1 else name, _marked(*one)) for one in shown]
    return blocks


def _claims(run: StoredRun, item: Item, written: str, others: dict[Any, Mark]) -> Iterator[Span]:
    """The verdicts on what the system wrote. Those on the reference's facts are left out."""
    answers = {step: prompt.answer for step, prompt in run.prompts().items()}
    for asked in run.questions():
        if (asked.id, asked.system) != (item["id"], item["system"]) or asked.rater:
            continue
        claim = _plain(asked.entry or (asked.subject if asked.subject in texts_in(asked.inputs) else ""))
        is_own = claim in written and run.manifest.declared.layout != "fact-kinds"
        is_own = asked.tags["side"] == "precision" if "side" in asked.tags else is_own
        if not (claim and is_own and (answers[asked.step].type == "bool" or answers[asked.step].options)):
            continue
        if asked.status != "ok":
            yield claim, _UNDECIDED
        elif mark := _MARKS.get(asked.step, {}).get(asked.verdict):
            yield claim, mark
        else:
            meaning = f"{asked.step}: {({True: 'yes', False: 'no'}).get(asked.verdict, asked.verdict)}"
            look = list(zip("●■▲◆▼★□△◇▽", cycle([_BLUE, _ORANGE, _GREY]), strict=False))[len(others) % 10]
            yield claim, others.setdefault(meaning, Mark(meaning, *look))


def _marked(text: str, claims: Sequence[Span]) -> list[list[Span]]:
    """The text, with each claim marked where it stands. Claims in other words follow it, as a second paragraph."""
    places: dict[tuple[int, int], Span] = {}
    listed: list[Span] = []
    for claim, mark in sorted(claims, key=lambda span: -len(span[0])):  # a short claim may be part of a long one
        for match in re.finditer(rf"(?<![A-Za-z0-9]){re.escape(claim)}(?![A-Za-z0-9])", text):
            if not any(start < match.end() and match.start() < end for start, end in places):
                places[match.span()] = claim, mark
    spans: list[Span] = []
    at = 0
    for (start, end), span in sorted(places.items()):
        spans += [(text[at:start], None), _signed(span)]
        at = end
    for span in claims:
        listed += [] if span in places.values() else [_signed(span), (" ", None)]
    spans.append((text[at:] if text else "(no text)", None))
    return [spans, [("Claims: ", None), *listed]] if listed else [spans]


def _signed(span: Span) -> Span:
    text, mark = span
    return (f"{text}\xa0{mark.sign}", mark) if mark else span


def _plain(text: str) -> str:
    return " ".join(plots.printable(text).split())


def _frames(items: list[Item], cache: Path | None) -> list[tuple[Image.Image, float | None]]:
    """Some of the frames that a judge or a metric saw, evenly spaced."""
    listed = ([one for one in value if not one.native] for item in items for value in item.values() if is_frames(value))
    longest = max(listed, key=len, default=[])
    frames = thinned(longest, 4 if len(longest) == 8 else _FRAMES)  # six of eight would be unevenly spaced
    thumbnails = Thumbnails([[frames]], cache, None)
    for note in thumbnails.left_out([frames]):
        logging.getLogger("framejury").warning(note)
    return [
        (Image.open(io.BytesIO(base64.b64decode(thumbnails.images[number]))), frame.time)
        for frame in frames
        if isinstance(number := thumbnails.of(frame), int)
    ]


class _Page:
    """Draws from the top down, since matplotlib cannot wrap a text whose parts differ in style."""

    def __init__(self, figure: Any) -> None:
        self.axes, self.y = figure.add_axes((0, 0, 1, 1)), 0.0
        self.axes.set_axis_off()

    def strip(self, frames: list[tuple[Image.Image, float | None]]) -> None:
        if not frames:
            return
        shapes = [image.width / image.height for image, _ in frames]
        gaps = 2 * (len(frames) - 1)
        height = min((_WIDTH - gaps) / sum(shapes), 100)
        x = (_WIDTH - gaps - height * sum(shapes)) / 2
        for (image, time), shape in zip(frames, shapes, strict=True):
            self.axes.imshow(image, extent=(x, x + height * shape, height, 0), aspect="auto", interpolation="none")
            if time is not None:
                self.axes.text(x + height * shape / 2, height + 9, f"{time:.1f} s", ha="center", color="0.35")
            x += height * shape + 2
        self.y = height + (_GAP if frames[0][1] is None else _LINE)

    def block(self, name: str, paragraphs: list[list[Span]], ruled: bool) -> None:
        if ruled:
            self.axes.plot([0, _WIDTH], [self.y, self.y], color="0.75", linewidth=0.5)
        top = self.y + _GAP
        below_name = self._flow([(_plain(name), None)], 0, _TEXT_LEFT - 6, top, "bold")
        for spans in paragraphs:
            top = self._flow(spans, _TEXT_LEFT, _WIDTH - 2, top) + _GAP
        self.y = max(top, below_name + _GAP)

    def _flow(self, spans: list[Span], left: float, right: float, top: float, weight: str = "normal") -> float:
        """Wraps the spans between two edges, and gives the foot of the last line."""
        placed, x = [], left
        for number, (text, _) in enumerate(spans):
            for word in _WORD.findall(text):
                fits = _width(word.rstrip(), weight) <= right - left
                for part in [word] if fits else re.findall(r"[^-_/]{1,9}[-_/]?|.", word):
                    if x > left and x + _width(part.rstrip(), weight) > right:
                        x, top = left, top + _LINE
                    if x > left or part.strip():
                        placed.append((top, number, x, part))
                        x += _width(part, weight)
        for (y, number), group in groupby(placed, lambda one: one[:2]):
            parts = list(group)
            x, text = parts[0][2], "".join(part[3] for part in parts).rstrip()
            self.axes.text(x, y + 9, text, weight=weight)
            if mark := spans[number][1]:
                ends = [x - 0.5, x + _width(text, weight) + 0.5]
                self.axes.fill_between(ends, y + 1, y + 11.5, color=mark.colour, linewidth=0)
                self.axes.plot(ends, [y + 11.3] * 2, c="#7a3300", lw=0.8, ls=mark.underline, solid_capstyle="butt")
        return top + _LINE


def _width(text: str, weight: str) -> float:
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    def measured(text: str) -> float:
        return float(text_to_path.get_text_width_height_descent(text, FontProperties(weight=weight), False)[0])

    return measured(f"|{text}|") - measured("||")  # the bars make spaces at its ends count
