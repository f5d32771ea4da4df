"""A run's questions for the page: each row's, those whose answer changed with the order, and all rows' at once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from framejury.analysis.questions import Row, orders_by_text
from framejury.judges.vote import decide, option_index, tally
from framejury.runs.questions import option_text, vote_record
from framejury.runs.records import Record, by_content
from framejury.schemas.answers import Answer
from framejury.schemas.item import texts_in
from framejury.schemas.score import RowScore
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


# What the page needs of all a run's rows at once. It unpacks each part only when the reader asks for it.


def search_texts(fields: Iterable[Any], questions: Iterable[Sequence[Question]]) -> Record:
    """Each row's `fields` and what a model wrote about it, such as its events, as numbers in one list of texts."""
    texts: dict[str, int] = {}
    rows = [
        [texts.setdefault(text, len(texts)) for text in texts_in([own, _written(asked, "text", "list")])]
        for own, asked in zip(fields, questions, strict=True)
    ]
    return {"texts": list(texts), "rows": rows}


def other_scores(rows: Iterable[Sequence[RowScore]]) -> list[Any]:
    """Each judge's own scores, and those on one category's questions: ((metric, judge, category), [(row, value)])."""
    found = defaultdict(list)
    for number, scores in enumerate(rows):
        for row in scores:
            for category, score in [*([(None, row.score)] if row.rater else ()), *row.categories]:
                found[row.metric, row.rater, category].append((number, score.value))
    return list(found.items())


def step_questions(
    step: str, items: Sequence[Record], rows: Sequence[Sequence[Question]], in_step: Mapping[str, list[str]]
) -> list[Record]:
    """The panel's questions of one step. Those with the same `match` are one question, put to different systems."""
    own = [[one for one in row if one.asked.step == step and not one.asked.rater] for row in rows]
    written = [_written(row, "text") for row in rows]
    telling = _telling_inputs(own, written)
    matches: dict[Any, int] = {}
    listed = []
    for number, (item, questions) in enumerate(zip(items, own, strict=True)):
        repeats: Counter[str] = Counter()
        for question in questions:
            asked = question.asked
            names = [] if "frame" in asked.tags else telling[asked.tags.get("side")]
            # An old run may not have its inputs.
            about = [by_content(asked.inputs.get(name)) for name in names] if asked.inputs else asked.subject
            repeats[key := repr((asked.id, sorted(asked.tags.items()), about))] += 1
            beside = [(name, value) for name, value in asked.inputs.items() if _is_among(value, written[number])]
            listed.append(
                {"row": number, "match": matches.setdefault((key, repeats[key]), len(matches))}
                | _verdict(question)
                | {"beside": [*beside, *_given(question, item, in_step)]}
            )
    return listed


def _written(questions: Iterable[Question], *types: str) -> list[Any]:
    return [one.asked.verdict for one in questions if one.answer.type in types and one.asked.status == "ok"]


def _is_among(value: Any, answers: list[Any]) -> bool:
    """A call about many entries has this one in a list."""
    return value in answers or (isinstance(value, list) and len(value) == 1 and value[0] in answers)


def _telling_inputs(rows: Sequence[Sequence[Question]], written: Sequence[list[Any]]) -> defaultdict[Any, list[str]]:
    """For each side, the inputs that tell a row's questions apart, such as the event.

    The system's text is the same in all of a row's questions, and an answer that was written from it is left out.
    """
    varies, given = set(), set()
    for questions, answers in zip(rows, written, strict=True):
        first: dict[Any, Any] = {}
        for asked, _ in questions:
            for name, value in asked.inputs.items():
                if first.setdefault(place := (asked.tags.get("side"), name), value) != value:
                    varies.add(place)
                if not _is_among(value, answers):
                    given.add(place)
    telling = defaultdict(list)
    for side, name in varies & given:
        telling[side].append(name)
    return telling


def _verdict(question: Question) -> Record:
    asked, answer = question
    record = {"label": question.label(), "tags": asked.tags, "value": asked.verdict, "status": asked.status}
    if answer.options_from:
        return record | {"chosen": question.chosen(asked.verdict, asked.status)}
    reasons = (vote.reason for vote in asked.votes if vote.status == "ok" and vote.value == asked.verdict)
    return record | {"reason": next(reasons, None)}


def _given(question: Question, item: Record, in_step: Mapping[str, list[str]]) -> Iterator[tuple[str, Any]]:
    """If it is about one entry of a list, the same entry of the lists in step with that, such as the right answer."""
    inputs = texts_in(list(question.asked.inputs.values())) if any(in_step.values()) else []
    for name, others in in_step.items():
        places = [n for n, entry in enumerate(item.get(name) or ()) if entry in inputs] if others else []
        if len(places) == 1:
            entries = [(other, item[other][places[0]]) for other in (name, *others)]
            shown = (question.label(), question.asked.tags.get("category"))
            yield from (entry for entry in entries if entry[1] not in shown)
            return
