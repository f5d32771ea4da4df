"""A row's votes as the questions that were asked, each with the panel's verdict."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from framejury.judges.vote import NONE, option_orders, tally
from framejury.runs.records import Record
from framejury.runs.scrub import public_vote
from framejury.schemas.answers import Answer
from framejury.schemas.manifest import Rules
from framejury.schemas.verdict import Verdict, Vote

_SAID = ("model", "sample", "value", "choice", "reason", "status", "probability", "call", "entry")


def questions(votes: Sequence[Record], answers: Mapping[str, Answer], rules: Rules) -> Iterator[Record]:
    """A question that only --by-judge asked, of some judges alone, has the status "alone" and no verdict."""
    expected = len(rules.judges) * rules.samples
    for own in _together(votes):
        answer = answers[own[0]["step"]]
        cast = [Vote(vote["model"], vote["sample"], vote["status"], vote["value"]) for vote in own]
        verdict, alone = tally(cast, answer), answer.closed and len(own) < expected
        yield {
            "step": own[0]["step"],
            "subject": own[0]["subject"],
            "value": None if alone else verdict.value,
            "status": "alone" if alone else verdict.status,
            "fields": [] if alone else [_field(verdict, name) for name, _ in answer.fields],
            "split": answer.closed and len({_rounded(vote.value) for vote in cast if vote.status == "ok"}) > 1,
            "votes": [
                {name: vote[name] for name in _SAID if vote.get(name) is not None} for vote in map(public_vote, own)
            ],
        }


def matches(item_id: str, captions: int, asked: Sequence[Record], rules: Rules) -> list[Record]:
    """For each frame, the caption that the panel gave it (-1 for none), and its questions.

    Letters are mapped back by position, as the protocol does, since two captions may have the same text.
    """
    by_frame: dict[str, list[int]] = {}
    for number, question in enumerate(asked):
        if question["status"] != "alone":
            by_frame.setdefault(question["subject"].partition(",")[0], []).append(number)
    found = []
    for frame, numbers in enumerate(by_frame.values()):
        picks = [
            [*shown, NONE][ord(asked[number]["value"]) - ord("A")]
            for shown, number in zip(option_orders(rules, item_id, frame, captions), numbers, strict=False)
            if asked[number]["status"] == "ok"
        ]
        pick = next((pick for pick in picks if picks.count(pick) > len(numbers) / 2), None)
        lost = [asked[number]["status"] for number in numbers if asked[number]["status"] not in ("ok", "tie")]
        found.append({"pick": pick, "status": "ok" if pick is not None else [*lost, "tie"][0], "questions": numbers})
    return found


def _field(verdict: Verdict, name: str) -> Record:
    own = verdict.field(name)
    return {"name": name, "value": own.value, "status": own.status}


def _together(votes: Sequence[Record]) -> Iterator[list[Record]]:
    """A question's votes are neighbours in the file. A judge that votes again begins another question.

    `entry` tells nothing: a local judge is asked alone what a hosted one is asked in a pack.
    """
    own: list[Record] = []
    seen: set[tuple[str, int]] = set()
    for vote in votes:
        voter = vote["model"], vote["sample"]
        if own and (voter in seen or any(vote.get(name) != own[0].get(name) for name in ("step", "subject"))):
            yield own
            own, seen = [], set()
        own.append(vote)
        seen.add(voter)
    if own:
        yield own


def _rounded(value: Any) -> Any:
    """Weighted scores always differ a little. Judges disagree when they are nearest to different points."""
    if isinstance(value, dict):
        return tuple(_rounded(value[name]) for name in sorted(value))
    return round(value) if isinstance(value, float) else value
