"""Writing lines as WebVTT."""

import html
import re
from collections.abc import Iterable

from framejury.transcription.transcript import Line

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
