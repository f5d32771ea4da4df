"""The pipelines of `generate`. First what they share: who writes, which frames are shown, and rows in TRL's format."""

import math
from asyncio import gather
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from framejury.data.sentences import sentences
from framejury.judges.panel import Panel
from framejury.judges.protocol import Scores
from framejury.pipelines.alignment import MAX_CELLS, align, silent_clips
from framejury.schemas.call import Frame, Question
from framejury.schemas.item import Item
from framejury.schemas.score import Score
from framejury.schemas.settings import DEFAULT_FRAMES, GenerateSettings
from framejury.schemas.verdict import Verdict

GENERATED = "generated.jsonl"
_CARRIED = ("references", "action", "progress")  # so that the rows can be scored as they are


async def write(panel: Panel, item: Item, step: str, subject: str = "", /, **inputs: Any) -> Verdict:
    """Ask the row's own model; or the run's writer, if it has one and there is nothing to look at."""
    model = item.model if inputs.get("frames") else panel.writer or item.model
    return await panel.alone(model).ask(step, subject, **inputs)


def span(item: Item) -> tuple[float, float]:
    return item.get("start", 0), min(item.get("end", item.duration), item.duration)


def frames_at(item: Item, times: list[float]) -> list[Frame]:
    return [replace(item.frames[0], time=round(time, 3)) for time in times]


def spaced(item: Item, start: float, end: float, count: int) -> list[Frame]:
    return frames_at(item, [start + (end - start) * (n + 0.5) / count for n in range(count)])


def media(frames: list[Frame]) -> dict[str, Any]:
    """The fields that make a row show these frames again."""
    pictures = [frame for frame in frames if not frame.native]
    if pictures and pictures[0].time is None:
        return {"frames": [frame.path for frame in pictures]}
    return ({"video": frames[0].path} if frames else {}) | ({"times": [f.time for f in pictures]} if pictures else {})


def emit(panel: Panel, item: Item, text: str, *flags: str, **fields: Any) -> Scores:
    """Add the row to generated.jsonl. `text` is what its length is counted on."""
    carried = {name: item[name] for name in ("id", "system", "group", *_CARRIED) if name in item}
    row = {name: value for name, value in (carried | fields).items() if value is not None}
    panel.emit(GENERATED, row | {"flags": list(flags)})
    return {"length": Score(float(len(text.split())), flags=flags)}


def nothing(status: str) -> Scores:
    """No row is written: a gap is never filled."""
    return {"length": Score(None, status)}


def supervised(question: Question, answer: str | Sequence[str]) -> dict[str, Any]:
    return {"messages": [_user(question), _assistant(answer)], "images": _images(question)}


def preference(question: Question, chosen: Sequence[str], rejected: Sequence[str]) -> dict[str, Any]:
    turns = {"prompt": [_user(question)], "chosen": [_assistant(chosen)], "rejected": [_assistant(rejected)]}
    return turns | {"images": _images(question)}


def _images(question: Question) -> list[Any]:
    return [frame for frame in question.frames if not frame.native]


def _user(question: Question) -> dict[str, Any]:
    images = [{"type": "image"} for _ in _images(question)]
    return {"role": "user", "content": [*images, {"type": "text", "text": question.text}]}


def _assistant(answer: str | Sequence[str]) -> dict[str, Any]:
    """A list is numbered, which is a form that the parser reads back."""
    if not isinstance(answer, str):
        answer = "\n".join(f"{n}. {' '.join(entry.split())}" for n, entry in enumerate(answer, 1))
    return {"role": "assistant", "content": [{"type": "text", "text": answer}]}


# Progress-aware frame captions, and key frames (Xue et al., CVPR 2025).


async def frame_captions(options: GenerateSettings, panel: Panel, item: Item) -> Scores:
    """One caption for each frame. By pair, a frame is described beside the one before it."""
    frames, whole = item.frames, options.by == "sequence" or len(item.frames) == 1
    parts = [frames] if whole else [list(pair) for pair in pairwise(frames)]
    verdicts = await gather(*(_caption(options, panel, item, part) for part in parts))
    if any(verdict.status != "ok" for verdict in verdicts):
        return nothing(Score.failed(verdicts).status)
    captions = verdicts[0].value + [verdict.value[-1] for verdict in verdicts[1:]]
    return emit(panel, item, " ".join(captions), captions=captions, **media(frames))


async def keyframes(options: GenerateSettings, panel: Panel, item: Item) -> Scores:
    """The first frame, and each one at which the action has advanced since the frame before."""
    frames = item.frames
    if "duration" in item and "times" not in item:
        (start, end), rate = span(item), options.fps or 1
        frames = frames_at(item, [start + (n + 0.5) / rate for n in range(round((end - start) * rate - 1e-9))])
    if len(frames) < 2:
        return nothing("too-short")
    pairs = await gather(*(_caption(options, panel, item, list(pair)) for pair in pairwise(frames)))
    if any(pair.status != "ok" for pair in pairs):
        return nothing(Score.failed(pairs).status)
    action = item.get("action") or "the video's main action"
    asked = (
        write(panel, item, "progression", f"frames {n}-{n + 1}", action=action, earlier=earlier, later=later)
        for n, (earlier, later) in enumerate((pair.value for pair in pairs), 1)
    )
    verdicts = await gather(*asked)
    if any(verdict.status not in ("ok", "tie") for verdict in verdicts):
        return nothing(Score.failed(verdicts).status)
    kept = [n for n, verdict in enumerate(verdicts, 1) if verdict.value == "progress"]
    captions = [pairs[0].value[0], *(pairs[n - 1].value[1] for n in kept)]
    shown = media([frames[n] for n in (0, *kept)])
    flags, text = [] if kept else ["no-progress"], " ".join(captions)
    return emit(panel, item, text, *flags, captions=captions, candidate=text, progress=None, **shown)


async def _caption(options: GenerateSettings, panel: Panel, item: Item, frames: list[Frame]) -> Verdict:
    """A list with one caption for each of `frames`."""
    action = item.get("action")

    def subject(shown: list[Frame]) -> str:
        return ", ".join(frame.sha256[:8] if frame.time is None else f"{frame.time:g} s" for frame in shown)

    if options.by != "frame":
        return await write(panel, item, "caption-frames", subject(frames), frames=frames, action=action)
    each = await gather(*(write(panel, item, "caption-frame", subject([f]), frames=[f], action=action) for f in frames))
    if any(verdict.status != "ok" for verdict in each):
        return Verdict(None, Score.failed(each).status, ())
    return Verdict([verdict.value for verdict in each], "ok", ())


# Plan-based summaries of VISTA (Liu et al., ACL 2025), their no-plan baseline, and silver plans for training.


async def plan_summary(options: GenerateSettings, panel: Panel, item: Item) -> Scores:
    """Predict a plan from the video, and then answer it. Neither step sees the reference."""
    source = _source(options, item)
    plan = await write(panel, item, "plan", **source)
    if not plan.value:
        return nothing("empty-plan" if plan.status == "ok" else plan.status)
    summary = await write(panel, item, "plan-answer", questions=plan.value, **source)
    if summary.status != "ok":
        return nothing(summary.status)
    return emit(panel, item, summary.value, candidate=summary.value, plan=plan.value, **_context(item))


async def direct_summary(options: GenerateSettings, panel: Panel, item: Item) -> Scores:
    summary = await write(panel, item, "summary", **_source(options, item))
    if summary.status != "ok":
        return nothing(summary.status)
    return emit(panel, item, summary.value, candidate=summary.value, **_context(item))


async def silver_plan(options: GenerateSettings, panel: Panel, item: Item) -> Scores:
    """One question for each sentence of the reference. It gives the reference away, so it is for training only."""
    summary, source = item.references[0], _source(options, item)
    if not (parts := sentences(summary)):
        return nothing("undefined")
    plan = await write(panel, item, "silver-plan", sentences=parts)
    if plan.status != "ok":
        return nothing(plan.status)
    for step, inputs, answer in (("plan", {}, plan.value), ("plan-answer", {"questions": plan.value}, summary)):
        row = supervised(panel.render(step, **source, **inputs), answer)
        panel.emit("sft.jsonl", {"id": item.id, "step": step, **row})
    return emit(panel, item, " ".join(plan.value), plan=plan.value, summary=summary, **_context(item))


def _source(options: GenerateSettings, item: Item) -> dict[str, Any]:
    """The mix of video, audio and transcript that the model is given."""
    frames = [f for f in item.get("frames", ()) if options.uses("audio" if f.native == "audio" else "video")]
    return {"frames": frames, "transcript": item.get("transcript") if options.uses("transcript") else None}


def _context(item: Item) -> dict[str, Any]:
    """All that a judge may use, whatever the writer was given."""
    shown = media(item.get("frames", []))
    if "times" not in item:  # the judge samples the span in its own way
        shown.pop("times", None)
    return shown | {name: item.get(name) for name in ("start", "end", "transcript")}


# Summarising an episode through a screenplay of its dialogue and silent clips (Pennec et al., AACL 2025).

ALIGNED = 0.5  # the share of lines that the captions must confirm
_CONTEXT = 5  # lines of dialogue on each side of a clip


async def screenplay(options: GenerateSettings, panel: Panel, item: Item) -> Scores:
    lines, captions, sees = item.transcript, item.get("closed_captions", ()), options.uses("video")
    if sees and all(line["start"] is None for line in lines):
        if len(lines) * len(captions) > MAX_CELLS:
            return nothing("too-long")
        lines, confirmed = align(lines, captions)
        if confirmed < ALIGNED:
            return nothing("unaligned")
    texts = [line["text"] for line in lines]
    clips = list(silent_clips(lines, options.gap)) if sees else []
    if any(end > item.duration + 1 for _, _, end in clips):
        return nothing("unaligned")  # the times belong to another video

    async def describe(at: int, start: float, end: float) -> Verdict:
        around = {"before": "\n".join(texts[max(at - _CONTEXT, 0) : at]), "after": "\n".join(texts[at : at + _CONTEXT])}
        frames = spaced(item, start, min(end, item.duration), options.frames or DEFAULT_FRAMES)
        return await write(
            panel, item, "silent-clip", f"{start:g}-{end:g} s", frames=frames, **({} if options.no_names else around)
        )

    seen = await gather(*(describe(*clip) for clip in clips))
    if any(verdict.status != "ok" for verdict in seen):
        return nothing(Score.failed(seen).status)
    inserts = {
        at: [f"[Seen: {' '.join(verdict.value.split())}]"] for (at, _, _), verdict in zip(clips, seen, strict=True)
    }
    script = "\n".join(line for at, text in enumerate(texts) for line in (*inserts.get(at, ()), text))
    silences = [[start, end] for _, start, end in clips]
    panel.emit(
        "screenplays.jsonl", {"id": item.id, "system": item.system, "screenplay": script, "silent_clips": silences}
    )
    order = "yes" if clips and not options.no_visual_order else None
    summary = await write(panel, item, "screenplay-summary", screenplay=script, visual=order)
    if summary.status != "ok":
        return nothing(summary.status)
    flags = ["no-silent-clip"] if sees and not clips else []
    video = item.frames[0].path if "duration" in item else None
    return emit(panel, item, summary.value, *flags, candidate=summary.value, transcript="\n".join(texts), video=video)


# Recursive captioning after Video ReCap (Islam et al., CVPR 2024): clips, then segments, then the whole video.

LEVEL_FILES = {"clip": "sft-1-clip.jsonl", "segment": "sft-2-segment.jsonl", "video": "sft-3-video.jsonl"}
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
        panel.emit(LEVEL_FILES[level], {"id": item.id, "level": level, **supervised(part.lesson, text)})
    suffix = ":clip" if level == "clip" else ""
    own = {} if level == "video" else {"id": f"{item.id}:{start:.10g}:{end:.10g}{suffix}", "references": None}
    video = item.frames[0].path if "duration" in item else None
    flags = ["incomplete"] if part.partial else []
    return emit(panel, item, text, *flags, candidate=text, level=level, video=video, start=start, end=end, **own)
