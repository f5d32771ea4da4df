"""A page as the browser gets it. No system's name, id or file name is in it."""

import re
import secrets
from collections.abc import Iterator
from functools import cache
from typing import Any

from framejury.rating.forms import Asked, Form, Items, letter
from framejury.rating.run_questions import StepForm
from framejury.rating.study import captioned
from framejury.runs.records import is_frames
from framejury.schemas.call import Frame
from framejury.schemas.item import Item

Document = dict[str, Any]


class View:
    """Turns pages into documents for the browser, and keeps the media that they name."""

    def __init__(self, form: Form) -> None:
        self._form = form
        self.media: dict[str, Frame] = {}  # all that may be served, under random names
        self._address = cache(self._new_address)

    def page(self, items: Items) -> Document:
        form = self._form
        questions = [
            {"label": q.label, "card": q.card, "options": [{"label": o.label, "key": o.key} for o in q.options]}
            for q in form.questions(items)
        ]
        if isinstance(form, StepForm):
            source = self._as_judged(items[0].frames) | {"blocks": list(_blocks(items[0].content.text))}
            return {"form": "asked", "source": source, "cards": [], "questions": questions}
        if isinstance(form, Asked):
            frames = [frame for name in form.prompt.inputs if is_frames(items[0].get(name)) for frame in items[0][name]]
            source = self._visual(items[0], frames) | {"blocks": list(_blocks(form.prompt.render(items[0]).text))}
            return {"source": source, "cards": [], "questions": questions}
        sources = [self._visual(item, item.get("frames", ())) | {"blocks": _context(item)} for item in items]
        shared = all(source == sources[0] for source in sources)
        cards = [
            {
                "name": letter(at),
                "source": None if shared else source,
                "text": item.get("candidate"),
                "captions": item.get("captions") if captioned(item) else None,
            }
            for at, (item, source) in enumerate(zip(items, sources, strict=True))
        ]
        return {"source": sources[0] if shared else None, "cards": cards, "questions": questions}

    def _visual(self, item: Item, frames: list[Frame]) -> Document:
        """The frames; and their video, unless the texts are about single moments of it."""
        visual: Document = {"frames": [self._address(frame) for frame in frames if not frame.native], "video": None}
        videos = {frame.sha256: frame.path for frame in frames if frame.time is not None}
        if len(videos) == 1 and "times" not in item and not captioned(item):
            ((sha256, path),) = videos.items()
            whole = Frame(sha256, 0, 0, path, "video")
            visual["video"] = {"address": self._address(whole), "start": item.get("start"), "end": item.get("end")}
        return visual

    def _as_judged(self, frames: list[Frame]) -> Document:
        """The frames; and their video only if the judge got the video or its sound."""
        visual: Document = {"frames": [self._address(frame) for frame in frames if not frame.native], "video": None}
        if native := next((frame for frame in frames if frame.native), None):
            whole = Frame(native.sha256, 0, 0, native.path, "video")
            visual["video"] = {"address": self._address(whole), "start": native.time or None, "end": native.end}
        return visual

    def _new_address(self, frame: Frame) -> str:
        name = secrets.token_hex(12)
        self.media[name] = frame
        return f"media/{name}"


def _blocks(prompt: str) -> Iterator[Document]:
    """A rendered prompt, with each tagged text set apart under its tag."""
    parts = re.split(r"<([\w-]+)>\n(.*?)\n</\1>", prompt, flags=re.DOTALL)
    for at in range(0, len(parts), 3):
        if parts[at].strip():
            yield {"text": parts[at].strip()}
        if at + 1 < len(parts):
            yield {"label": parts[at + 1], "text": parts[at + 2]}


def _context(item: Item) -> list[Document]:
    """A reference would sway the rater, so it is shown only where there is nothing else to rate against."""
    blocks = [{"label": name, "text": item[name]} for name in ("action", "transcript") if item.get(name)]
    if not item.get("frames") and not item.get("transcript"):
        blocks += [{"label": "reference", "text": text} for text in item.get("references", ())]
    return blocks
