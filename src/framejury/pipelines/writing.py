"""What the pipelines share: who writes, which frames are shown, and training rows in TRL's format."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from framejury.judges.panel import Panel
from framejury.judges.protocol import Scores
from framejury.schemas.call import Frame, Question
from framejury.schemas.item import Item
from framejury.schemas.score import Score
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
