"""Recursive captioning after Video ReCap (Islam et al., CVPR 2024): clips, then segments, then the whole video."""

import math
from asyncio import gather
from itertools import pairwise
from typing import NamedTuple

from framejury.judges.panel import Panel
from framejury.judges.protocol import Scores
from framejury.pipelines.writing import emit, nothing, spaced, span, supervised, write
from framejury.schemas.call import Question
from framejury.schemas.item import Item
from framejury.schemas.settings import DEFAULT_FRAMES, GenerateSettings

FILES = {"clip": "sft-1-clip.jsonl", "segment": "sft-2-segment.jsonl", "video": "sft-3-video.jsonl"}
_CLIP_FRAMES = 4


class Part(NamedTuple):
    start: float
    end: float
    text: str | None
    status: str = "ok"
    partial: bool = False  # some text below it is missing
    lesson: Question | None = None  # the prompt of its training row


async def recursive(options: GenerateSettings, panel: Panel, item: Item) -> Scores:
    """Each level sees the same number of frames over a longer span, and the texts of the level below."""
    start, end = span(item) if "duration" in item else (0, max((one["end"] or 0 for one in item.clips), default=0))
    given = [Part(one["start"], one["end"], one["text"]) for one in item.get("clips", ())]
    below, levels = given, {"clip": options.clip_seconds, "segment": options.segment_seconds, "video": math.inf}
    for level, length in list(levels.items())[bool(given) :]:
        # A remainder shorter than a quarter of the length joins the last part.
        edges = [start, *(start + n * length for n in range(1, math.ceil((end - start) / length - 0.25))), end]
        below = await gather(*(_describe(options, panel, item, level, a, b, below) for a, b in pairwise(edges)))
        for part in (part for part in below if part.text is not None):
            scores = _record(panel, item, level, part)
    return scores if below[0].text is not None else nothing(below[0].status)


async def _describe(
    options: GenerateSettings, panel: Panel, item: Item, level: str, start: float, end: float, below: list[Part]
) -> Part:
    inside = [part for part in below if start <= (part.start + part.end) / 2 < end]
    texts = [part.text for part in inside if part.text is not None] if options.uses("text") else []
    count = options.frames or (_CLIP_FRAMES if level == "clip" else DEFAULT_FRAMES)
    frames = spaced(item, start, end, count) if "duration" in item else []
    shown = frames if level == "clip" or options.uses("video") else []
    if not shown and not texts:
        return Part(start, end, None, next((part.status for part in inside), "undefined"))
    verdict = await write(
        panel, item, "describe-span", f"{level} {start:g}-{end:g} s", level=level, frames=shown, parts=texts
    )
    # A pseudo-annotation is written from text alone, and teaches a model that sees the frames too.
    lesson = panel.render("describe-span", level=level, frames=frames, parts=texts)
    partial = any(part.text is None or part.partial for part in inside)
    return Part(start, end, verdict.value, verdict.status, partial, lesson)


def _record(panel: Panel, item: Item, level: str, part: Part) -> Scores:
    start, end, text = round(part.start, 3), round(part.end, 3), part.text or ""
    if part.lesson:
        panel.emit(FILES[level], {"id": item.id, "level": level, **supervised(part.lesson, text)})
    suffix = ":clip" if level == "clip" else ""
    own = {} if level == "video" else {"id": f"{item.id}:{start:.10g}:{end:.10g}{suffix}", "references": None}
    video = item.frames[0].path if "duration" in item else None
    flags = ["incomplete"] if part.partial else []
    return emit(panel, item, text, *flags, candidate=text, level=level, video=video, start=start, end=end, **own)
