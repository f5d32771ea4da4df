"""What reading one video gives, in the cache and as WebVTT."""

import html
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from framejury.media.sampling import Memo
from framejury.schemas.hashing import digest

Fault = Literal["unreadable", "no-audio", "no-picture", "unknown-language"]


class Line(NamedTuple):
    start: float  # seconds, on a player's clock
    end: float
    text: str


class Transcript(NamedTuple):
    lines: list[Line]
    language: str | None = None
    language_probability: float | None = None  # None if the language was given
    doubtful: Sequence[float] = ()  # the starts of the pieces that the model could not read with confidence


class NotTranscribed(Exception):
    """This video gets a status in place of a transcript, and the others go on."""

    def __init__(self, status: Fault, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def remembered(memo: Memo, name: str, depends_on: Any, compute: Callable[[], Any]) -> Any:
    """What `compute` gives, after a trip through JSON, so that it is the same from the cache as when it is new."""
    key = f"transcribe-{name}:{digest(depends_on)}"
    if (known := memo.get(key)) is None:
        memo.add(key, known := json.dumps(compute()))
    return json.loads(known)


# Subtitle readers take a backslash for a style code, and two times with fractions for the start of a cue.
_MISREAD = re.compile(r"\\|:(?=\d+[.,]\d)")


def webvtt(lines: Iterable[Line]) -> str:
    return "WEBVTT\n" + "".join(
        f"\n{_clock(start)} --> {_clock(end)}\n{_escaped(text)}\n" for start, end, text in lines
    )


def _escaped(text: str) -> str:
    return _MISREAD.sub(lambda found: f"&#{ord(found[0])};", html.escape(text, quote=False))


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
