"""A row's questions for the page, and the answers that changed with the order of the options."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from framejury.analysis.questions import Row, orders_by_text
from framejury.judges.vote import decide, option_index, tally
from framejury.runs.questions import option_text, vote_record
from framejury.runs.records import Record
from framejury.schemas.answers import Answer
from framejury.schemas.verdict import Asked, Verdict, Vote

_SAID = ("model", "sample", "value", "choice", "reason", "status", "probability", "call", "entry")


class Question(NamedTuple):
    """A question of a run, with the form of its answer."""

    asked: Asked
    answer: Answer

    def in_each_order(self) -> list[Verdict]:
        """One verdict, unless it is a choice. Then there is a letter for each order of its options."""
        asked = self.asked
        if not asked.orders:
            return [Verdict(asked.verdict, asked.status, tuple(asked.votes))]
        return [
            tally([vote for vote in asked.votes if vote.rotation == n], self.answer) for n in range(len(asked.orders))
        ]

    def label(self) -> str:
        """Under its side's heading, a question about an entry of a list needs only that entry."""
        return ("side" in self.asked.tags and self.asked.entry) or self.asked.subject

    def said(self, vote: Vote) -> Record:
        record = vote_record(self.asked, vote, self.answer)
        return {name: record[name] for name in _SAID if record.get(name) is not None}

    def chosen(self, index: int | None, status: str) -> str | None:
        """A choice's outcome in words. None if failed votes leave it open."""
        return "No majority" if status == "tie" else option_text(self.asked, self.answer, index)


def for_page(questions: Sequence[Question]) -> Record:
    """A row's `questions`, one for each order; and its `matches`, each with the option chosen over all its orders."""
    listed: list[Record] = []
    matches: list[Record] = []
    for question in questions:
        asked, start = question.asked, len(listed)
        listed += [_in_one_order(question, n, verdict) for n, verdict in enumerate(question.in_each_order())]
        if asked.orders and not asked.rater:
            match = {"frame": asked.tags.get("frame", len(matches)), "pick": asked.verdict, "status": asked.status}
            matches.append(match | {"questions": list(range(start, len(listed)))})
    return {"questions": listed, "matches": matches}


def _in_one_order(question: Question, rotation: int, verdict: Verdict) -> Record:
    """A question that only --by-judge asked, of one judge alone, has the status "alone" and no verdict."""
    asked, answer = question
    alone = asked.rater is not None and answer.closed
    fields = {} if alone else {name: verdict.field(name) for name, _ in answer.fields}
    return {
        "step": asked.step,
        "subject": asked.subject,
        "label": question.label(),
        "about": asked.entry or asked.subject,
        **({"order": rotation + 1} if len(asked.orders) > 1 else {}),
        "tags": asked.tags,
        "value": None if alone else verdict.value,
        "status": "alone" if alone else verdict.status,
        "fields": [{"name": name, "value": own.value, "status": own.status} for name, own in fields.items()],
        "split": answer.closed and len({_rounded(vote.value) for vote in verdict.votes if vote.status == "ok"}) > 1,
        "votes": [question.said(vote) | {"calls": vote.calls} for vote in verdict.votes],
    }


def _rounded(value: Any) -> Any:
    """Weighted scores always differ a little. Judges disagree when they are nearest to different points."""
    if isinstance(value, dict):
        return tuple(_rounded(value[name]) for name in sorted(value))
    return round(value) if isinstance(value, float) else value


# Answers that changed with the order of the options. They are compared by the option's text, never by its letter.

ByRow = Mapping[Row, Sequence[Question]]


def flips_within(rows: ByRow) -> Iterator[Record]:
    """The questions that one run asked in several orders, with different verdicts."""
    pairs: defaultdict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for question in (one for own in rows.values() for one in own if not one.asked.rater):
        asked, answers = question.asked, []
        for n, (order, verdict) in enumerate(zip(asked.orders, question.in_each_order(), strict=False), 1):
            index = option_index(verdict.value, order) if verdict.status == "ok" else None
            if (text := question.chosen(index, verdict.status)) is not None:
                answers.append([f"Order {n}", text])
        if _differ(answers):
            yield {"id": asked.id, "system": asked.system, "subject": asked.subject, "answers": answers}
        if "opponent" in asked.tags:
            other = str(asked.tags["opponent"])
            if winner := {"first": asked.system, "second": other, "tie": "a draw"}.get(str(asked.verdict)):
                pair = pairs[asked.id, asked.step, *sorted([asked.system, other])]
                pair.append([f"{asked.system} first, {other} second", winner])
    for (item_id, _, *systems), answers in pairs.items():
        for system in systems if _differ(answers) else ():
            yield {"id": item_id, "system": system, "subject": " against ".join(systems), "answers": answers}


def flips_between(a: ByRow, b: ByRow, names: Sequence[str]) -> Iterator[Record]:
    """The choices on which two runs chose different options, with the votes of each."""
    ours, theirs = (
        {
            one.asked.place: one
            for own in rows.values()
            for one in own
            if one.answer.options_from and not one.asked.rater
        }
        for rows in (a, b)
    )
    for place in filter(theirs.__contains__, ours):
        answers, votes = [], {}
        for side, name, question in zip("ab", names, (ours[place], theirs[place]), strict=True):
            verdict = decide(question.asked.votes, question.answer, orders_by_text(*question))
            if (text := question.chosen(verdict.value, verdict.status)) is not None:
                answers.append([name, text])
            votes[side] = [question.said(vote) for vote in verdict.votes if vote.status != "skipped"]
        if _differ(answers):
            yield {"id": place.id, "system": place.system, "subject": place.subject, "answers": answers, **votes}


def _differ(answers: Sequence[Sequence[str]]) -> bool:
    return len({text for _, text in answers}) > 1
