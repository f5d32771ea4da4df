"""What the page needs of all a run's rows at once. It unpacks each part only when the reader asks for it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from framejury.reports.html.questions import Question
from framejury.runs.records import Record, by_content
from framejury.schemas.item import texts_in
from framejury.schemas.score import RowScore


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
