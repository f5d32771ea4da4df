"""Transcripts: inline, or a path to plain text, SRT or WebVTT."""

import html
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from framejury.schemas.errors import InputError
from framejury.schemas.text import read_text

_SUBTITLES = (".srt", ".vtt")
_FILES = (*_SUBTITLES, ".txt", ".md")
_UNREAD = (".json", ".jsonl", ".csv", ".tsv", ".xml", ".ass", ".ssa", ".sbv", ".docx", ".pdf")
_MARKUP = re.compile(r"</?(?:[biuc]|v|font|lang|ruby|rt)(?:[ .][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}")


def file_named(value: Any) -> str | None:
    """The path, if `value` is one. A file's name must never be judged as if it were the transcript."""
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    name = str(value).strip() if isinstance(value, str | Path) else ""
    if len(name) > 1000 or "\n" in name:
        return None
    if name.lower().endswith(_FILES):
        return name
    if name.lower().endswith(_UNREAD) or re.fullmatch(r"[!-~]*[/\\][!-~]+|[!-~]+\.[a-z]{3,4}", name):
        raise InputError(f"the transcript '{name}' is not in a format that can be read. Save it as .txt, .srt or .vtt.")
    return None


def read_lines(path: Path) -> list[dict[str, Any]]:
    """Lines as {"start", "end", "text"}; the times are None for plain text."""
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    if path.suffix.lower() not in _SUBTITLES:
        return untimed(text.strip().split("\n"))
    if cues := _cues(text, path.suffix.lower()[1:]):
        return cues
    raise InputError(f"{path} holds no timed lines. If it is plain text, give it the ending .txt.")


def untimed(lines: list[str]) -> list[dict[str, Any]]:
    return [{"start": None, "end": None, "text": line} for line in lines]


@lru_cache(maxsize=8)  # an id's systems share one
def _cues(text: str, form: str) -> list[dict[str, Any]]:
    import pysubs2

    cues = []
    for event in pysubs2.SSAFile.from_string(text, format_=form, keep_html_tags=True):
        # pysubs2 leaves what follows a WebVTT cue, such as a NOTE or the next cue's name, in its text.
        said = event.text.partition(r"\N\N")[0] if form == "vtt" else event.text
        said = _MARKUP.sub("", re.sub(r"<v(?:\.\S*)? ([^<>]*)>", r"\1: ", said)).replace(r"\N", " ")
        if said := " ".join(html.unescape(said).split()):
            cues.append({"start": event.start / 1000, "end": event.end / 1000, "text": said})
    return cues
