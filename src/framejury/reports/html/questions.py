"""A row's questions for the page, and the answers that changed with the order of the options."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from framejury.analysis.questions import ROTATION
from framejury.judges.vote import NONE, option_orders, tally
from framejury.runs.privacy import public_vote
from framejury.runs.records import Record
from framejury.schemas.answers import Answer
from framejury.schemas.manifest import Rules
from framejury.schemas.verdict import Verdict, Vote

# A row's votes as the questions that were asked, each with the panel's verdict.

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


# Answers that changed with the order of the options. They are compared by the option's text, never by its letter.

Asked = Mapping[tuple[str, str], Sequence[Record]]  # the questions of each id and system


def flips_within(asked: Asked) -> Iterator[Record]:
    """The questions that one run asked in several orders, with different verdicts."""
    pairs: defaultdict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for (item_id, system), questions in asked.items():
        for (_, subject), turns in _lettered(questions).items():
            answers = [[f"Order {n}", text] for n, one in enumerate(turns, 1) if (text := _chosen(one)) is not None]
            if ROTATION.search(turns[0]["subject"]) and _differ(answers):
                yield {"id": item_id, "system": system, "subject": subject, "answers": answers}
        for one in questions:
            start, subject = f"{system} first, ", one["subject"]
            if one["status"] == "ok" and subject.startswith(start) and subject.endswith(" second"):
                other = subject.removeprefix(start).removesuffix(" second")
                if winner := {"first": system, "second": other, "tie": "a tie"}.get(str(one["value"])):
                    pairs[item_id, one["step"], *sorted([system, other])].append([subject, winner])
    for (item_id, _, *systems), answers in pairs.items():
        for system in systems if _differ(answers) else ():
            yield {"id": item_id, "system": system, "subject": " against ".join(systems), "answers": answers}


def flips_between(a: Asked, b: Asked, names: Sequence[str]) -> Iterator[Record]:
    """The lettered questions on which two runs chose different options, with the votes of each."""
    for key in filter(b.__contains__, a):
        ours, theirs = _lettered(a[key]), _lettered(b[key])
        for place in filter(theirs.__contains__, ours):
            sides = ours[place], theirs[place]
            chosen = map(_majority, sides)
            answers = [[name, text] for name, text in zip(names, chosen, strict=True) if text is not None]
            if _differ(answers):
                votes = dict(zip("ab", map(_votes, sides), strict=True))
                yield {"id": key[0], "system": key[1], "subject": place[1], "answers": answers, **votes}


def _lettered(questions: Sequence[Record]) -> dict[tuple[str, str], list[Record]]:
    """By step and subject, the orders in which a question was asked."""
    found = defaultdict(list)
    for one in questions:
        if one["status"] != "alone" and any("choice" in vote for vote in one["votes"]):
            found[one["step"], ROTATION.sub("", one["subject"])].append(one)
    return found


def _chosen(question: Record) -> str | None:
    if question["status"] != "ok":
        return "No majority" if question["status"] == "tie" else None
    text: str | None = next(vote.get("choice") for vote in question["votes"] if vote.get("value") == question["value"])
    return text


def _majority(turns: Sequence[Record]) -> str | None:
    """None if failed votes leave it open."""
    texts = [_chosen(one) for one in turns]
    return next(
        (text for text in texts if texts.count(text) > len(texts) / 2), None if None in texts else "No majority"
    )


def _differ(answers: Sequence[Sequence[str]]) -> bool:
    return len({text for _, text in answers}) > 1


def _votes(turns: Sequence[Record]) -> list[Record]:
    votes = (vote for one in turns for vote in one["votes"] if vote["status"] != "skipped")
    return [
        {"model": v["model"], "status": v["status"], "value": v.get("choice"), "reason": v.get("reason")} for v in votes
    ]
