"""Dropping the reasoning and the markers that a model wrote into its caption or summary."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from framejury.parsing import markers

_TAG = re.compile(markers.THINKING_TAG)
_BETWEEN_SENTENCES = re.compile(r"""(?:[\n>。！？]|[.!?…।۔؟]["”)]?)[ \t]*\Z""")
_SENTENCE_GOES_ON = re.compile(r"[ \t]+[a-z]|[.,;]")
_BLOCK_STARTS = re.compile(r"[ \t]*[\r\nA-Z]")
_ANSWER = re.compile(r"</?answer>", re.IGNORECASE)
_BOXED = re.compile(r"\$*\\boxed\{(?:\\text\{([^{}]*)\}|([^{}]*))\}\$*")
_NEAR = 80


class Thinking:
    """Drops reasoning from the fields that a system wrote, and counts the rows that had some."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._places: list[str] = []
        self._unclosed = 0

    def drop(self, fields: dict[str, Any], place: str) -> None:
        """Change one row's fields in place."""
        closed: list[bool] = []
        for name in self._names:
            if name in fields:
                fields[name] = _cleaned(name, fields[name], closed)
        if closed:
            self._places.append(place)
            self._unclosed += not all(closed)

    def warnings(self) -> Iterator[str]:
        """One for all the rows."""
        if self._places:
            cut = f" In {self._unclosed:,} of them it is never closed, so the rest of the text was dropped too."
            yield (
                f"{len(self._places):,} rows have a <think> block or another marker of the model's own in the "
                f"candidate, which was dropped. One is at {self._places[0]}.{cut if self._unclosed else ''}"
            )


def _cleaned(name: str, value: Any, closed: list[bool]) -> Any:
    if isinstance(value, str):
        return _without_markers(value, closed)
    if isinstance(value, dict) and "text" in value:
        return value | {"text": _cleaned(name, value["text"], closed)}
    if not isinstance(value, list):
        return value
    entries = [_cleaned(name, one, closed) for one in value]
    # A caption keeps its place beside its frame. A claim that was all reasoning is no claim.
    return [one for one in entries if one != ""] if name in ("claims", "facts") else entries


def _without_markers(text: str, closed: list[bool]) -> str:
    """Adds to `closed`, for each block or other change, whether it ends. A text with no marker stays as it is."""
    given = text.lstrip("\ufeff").strip()
    rest = markers.unwrapped(_without_blocks(markers.own_turn(given), closed))
    opens, ends = _ANSWER.match(rest), rest.lower().endswith("</answer>")
    if (opens and ends) or (rest != given and (opens or ends)):
        rest = markers.unwrapped(_ANSWER.sub("", rest))
    if boxed := _BOXED.fullmatch(rest):
        rest = boxed[1] or boxed[2] or ""
    if rest == given:
        return text
    closed.append(True)
    return rest


def _without_blocks(text: str, closed: list[bool]) -> str:
    kept: list[str] = []
    start, thinking, quoting, known = 0, False, False, len(closed)
    tags = list(_TAG.finditer(text))
    last_end = max((tag.start() for tag in tags if tag["close"]), default=0)
    for tag in tags:
        if markers.is_quoted(tag):
            continue
        before = text[max(start, tag.start() - _NEAR) : tag.start()]
        opens_sentence = not before.strip("\ufeff \t") or bool(_BETWEEN_SENTENCES.search(before))
        if tag["open"]:
            # After a label, or with a line or sentence of its own inside, a closed block is no part of a sentence.
            apart = before.rstrip(" *").endswith((":", "：")) or _BLOCK_STARTS.match(text, tag.end())
            if (opens_sentence or (apart and tag.start() < last_end)) and not thinking:
                kept.append(text[start : tag.start()])
                thinking = True
            quoting = not thinking
        elif thinking or not (
            quoting or (not opens_sentence and before.endswith(" ") and _SENTENCE_GOES_ON.match(text, tag.end()))
        ):
            if not thinking:  # the opening tag was in the chat template
                kept.clear()
            start, thinking = tag.end(), False
            closed.append(True)
        else:
            quoting = False
    if thinking:
        closed.append(False)
    else:
        kept.append(text[start:])
    if len(closed) == known:
        return text
    return "\n".join(filter(None, map(str.strip, kept))).lstrip("\ufeff\n")
