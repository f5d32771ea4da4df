"""The replies that came before a vote failed. Such a vote names no call, so its replies are found by their prompt."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from framejury.runs.records import Record, is_frames
from framejury.schemas.answers import Answer
from framejury.schemas.item import Item, texts_in

if TYPE_CHECKING:
    from framejury.reports.html.rows import Call, FrameId

_COMMON = 200  # a text that may be in more prompts than this tells none of them apart


class _Lost(NamedTuple):
    item: Item
    question: Record
    vote: Record


def link(calls: Mapping[str, Call], rows: Sequence[tuple[Item, list[Record]]], answers: Mapping[str, Answer]) -> None:
    """Give each such vote `before`, the keys of its last replies, and `inferred` if only its row leads to them."""
    failed = [row for row in rows if any(_is_lost(vote) for question in row[1] for vote in question["votes"])]
    if not failed:
        return
    followed = {call.earlier for call in calls.values()}
    last = {(call.prompt, call.voter): key for key, call in calls.items() if key not in followed}
    unplaced = []
    for item, group in ((item, group) for item, asked in failed for group in _by_prompt(asked)):
        prompts = {calls[vote["call"]].prompt for _, vote in group if vote.get("call") in calls}
        for question, vote in (pair for pair in group if _is_lost(pair[1])):
            if not prompts:
                unplaced.append(_Lost(item, question, vote))
            vote["before"] = sorted(filter(None, (last.get((prompt, _voter(vote))) for prompt in prompts)))
    if unplaced:
        named = {vote.get("call") for _, asked in rows for question in asked for vote in question["votes"]}
        placed = {calls[key].prompt for key in named & calls.keys()}
        _infer(unplaced, {key: calls[key] for (prompt, _), key in last.items() if prompt not in placed}, answers)


def _is_lost(vote: Record) -> bool:
    return "call" not in vote and vote["status"] != "skipped"


def _voter(vote: Record) -> tuple[str, int]:
    return vote["model"], vote["sample"]


def _by_prompt(asked: Sequence[Record]) -> Iterable[list[tuple[Record, Record]]]:
    """A row's votes, each with its question. Those on one question share a prompt, and so do those on one pack."""
    groups = defaultdict(list)
    for number, question in enumerate(asked):
        for vote in question["votes"]:
            groups[question["step"], "entry" in vote, number - vote.get("entry", 0)].append((question, vote))
    return groups.values()


def _infer(lost: Sequence[_Lost], loose: Mapping[str, Call], answers: Mapping[str, Answer]) -> None:
    """A reply goes to the votes whose row and subject make up the most of its prompt."""
    prompts = {key: "\n".join(call.prompt.lines) for key, call in loose.items()}
    with_word = defaultdict(list)
    for key, prompt in prompts.items():
        for word in set(re.findall(r"\w+", prompt)):
            with_word[word].append(key)

    @cache
    def holding(text: str) -> list[str]:
        keys = min((with_word[word] for word in re.findall(r"\w+", text)), key=len, default=[])
        return [key for key in keys if text in prompts[key]] if len(keys) <= _COMMON else []

    fits: list[dict[str, int]] = []
    best: Counter[str] = Counter()
    for item, question, vote in lost if loose else ():
        frames, lengths = _frames(item), Counter[str]()
        for text in set(_texts(item, question)):
            lengths.update(dict.fromkeys(holding(text), len(text)))
        wanted = _voter(vote), answers[question["step"]].type
        possible = (key for key in lengths if (loose[key].voter, loose[key].answer_type) == wanted)
        fits.append({key: lengths[key] for key in possible if frames.issuperset(loose[key].prompt.frames)})
        for key, fit in fits[-1].items():
            best[key] = max(best[key], fit)
    for one, own in zip(lost, fits, strict=False):
        if keys := sorted(key for key, fit in own.items() if fit == best[key]):
            one.vote.update(before=keys, inferred=True)


def _frames(item: Item) -> set[FrameId]:
    return {(frame.sha256[:12], frame.time) for value in item.values() if is_frames(value) for frame in value}


def _texts(item: Item, question: Record) -> Iterator[str]:
    fields = [value for name, value in item.items() if name not in ("id", "system", "group") and not is_frames(value)]
    subject = question["subject"]
    for text in (*texts_in(fields), subject, subject.partition(": ")[2]):  # as in "recall: A dog runs."
        yield from text.splitlines()
