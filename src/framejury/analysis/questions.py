"""What people are shown of a run, and the hashes by which their ratings are matched to it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from framejury.analysis.differences import written
from framejury.judges.vote import NONE, decide, option_index
from framejury.prompts.prompt import Prompt
from framejury.runs.questions import option_letter, option_text, question_key, shown_order
from framejury.runs.records import by_content, is_frames
from framejury.runs.stored import StoredRun
from framejury.schemas.answers import Answer
from framejury.schemas.call import Frame
from framejury.schemas.hashing import digest
from framejury.schemas.item import Item, Kind, texts_in
from framejury.schemas.verdict import Asked, Vote

Row = tuple[str, str]  # id and system


def questions_by_row(run: StoredRun) -> defaultdict[Row, list[Asked]]:
    rows: defaultdict[Row, list[Asked]] = defaultdict(list)
    for asked in run.questions():
        rows[asked.id, asked.system].append(asked)
    return rows


def orders_by_text(asked: Asked, answer: Answer) -> list[list[int]]:
    """A choice's orders, in which options with the same text are one option, as no reader can tell them apart."""
    options = asked.inputs.get(answer.options_from or "", [])
    orders = asked.orders or [list(range(len(options)))]
    return [[options.index(options[n]) for n in order] for order in orders]


class Content(NamedTuple):
    """What a judge was given for one verdict."""

    key: str  # a hash of the id, inputs, frames and answer scale; wording, packing and shuffling do not change it
    text: str  # of a call about many entries, only this entry is left in it
    frames: list[Frame]  # they have no paths
    inputs: list[tuple[str, str]]  # each name and text
    options: list[tuple[str, str]]  # for a choice among a row's texts: each value and text, in the judge's order
    entry: int | None  # its number, if the text still shows the other entries


@dataclass
class RunQuestion:
    """One verdict of a run. `content` is None only in an old folder, if no judge replied."""

    id: str
    system: str
    group: str
    subject: str  # unique within the row and step
    content: Content | None
    asked: Asked
    votes: list[Vote]  # with those that --by-judge added

    def judges(self) -> list[str]:
        return list(dict.fromkeys(vote.model for vote in self.votes))

    def verdict(self, answer: Answer, part: str, judge: str | None = None) -> tuple[Any, str]:
        """The value and a reason for it, from one judge or else the panel. `part` is a field, or "" for none.

        In a choice among a row's texts, the value is the option's letter in the row's own order, or "none".
        """
        votes = [vote for vote in self.votes if judge in (None, vote.model)]
        if answer.options_from:
            orders = orders_by_text(self.asked, answer)
            index = decide(votes, answer, orders).value
            value = None if index is None else option_letter(self.asked.inputs[answer.options_from], index)
            agreeing = [v for v in votes if v.value and option_index(v.value, orders[v.rotation]) == index]
        else:
            verdict = decide(votes, answer).field(part) if part else decide(votes, answer)
            value, agreeing = verdict.value, [vote for vote in verdict.votes if vote.value == verdict.value]
        return value, next((vote.reason for vote in agreeing or votes if vote.reason and vote.call), "")


def closed_steps(run: StoredRun) -> dict[str, Prompt]:
    """The steps with a closed answer on which the run has votes."""
    closed = {step: prompt for step, prompt in run.prompts().items() if prompt.answer.closed}
    voted = {asked.step for asked in run.questions()} if closed else set()
    return {step: prompt for step, prompt in closed.items() if step in voted}


def run_questions(run: StoredRun, step: str, ids: Collection[str] | None = None) -> list[RunQuestion]:
    """The distinct questions of a closed step, on all rows or on those of `ids`."""
    prompt, groups = run.prompts()[step], {(item.id, item.system): item.group for item in run.items()}
    found: dict[tuple[Any, ...], RunQuestion] = {}
    earlier: Counter[tuple[str, ...]] = Counter()
    for asked in run.questions():
        if asked.step != step or (ids is not None and asked.id not in ids):
            continue
        content, place = _content(asked, prompt), asked.place[:4]
        if not (question := found.get((*place, content and content.key))):
            earlier[place] += 1
            subject = f"{asked.subject} ({earlier[place]})".lstrip() if earlier[place] > 1 else asked.subject
            question = RunQuestion(asked.id, asked.system, groups[asked.id, asked.system], subject, content, asked, [])
            found[*place, content and content.key] = question
        voted = question.judges()
        question.votes += [vote for vote in asked.votes if vote.model not in voted]
    return list(found.values())


def _content(asked: Asked, prompt: Prompt) -> Content | None:
    if not asked.recovered and not any(asked.inputs.values()):
        return None
    answer, listed = prompt.answer, prompt.answer.options_from or ""
    own, order = asked.inputs.get(listed, []), shown_order(asked, answer)
    given = {name: asked.inputs[name] for name in prompt.inputs if asked.inputs.get(name) and name != listed}
    frames = [frame for value in given.values() if is_frames(value) for frame in value]
    texts = [(name, " ".join(texts_in(value))) for name, value in given.items() if not is_frames(value)]
    shown = [*order, NONE] if answer.none_option else order
    options = [(option_letter(own, n), option_text(asked, answer, n) or "") for n in shown]
    if asked.recovered:
        key, text, entry = asked.recovered
    else:
        key, entry = question_key(asked.id, texts, frames, own, answer), None
        text = prompt.render(asked.inputs | ({listed: [own[n] for n in order]} if listed else {})).text
    return Content(key, text, frames, texts, options, entry)


# The hash of a rating page for whole rows. Ratings files hold it as `shown`, so it must never change.

LIKERT, PICK = "likert.v1", "pick.v1"
SHOWN: dict[str, Kind] = {
    "candidate": "text",
    "captions": "texts",
    "frames": "images",
    "transcript": "text",
    "references": "texts",
    "action": "text",
}


def page_hash(form: str | Prompt, items: Sequence[Item]) -> str:
    """`form` is LIKERT or PICK, for the rows of one id; or a prompt, for one row."""
    if isinstance(form, Prompt):
        question = form.render(items[0])
        shown: Any = [items[0].system, question.text, by_content(list(question.frames))]
    else:
        shown = {item.system: [by_content(item.get(name)) for name in SHOWN] for item in items}
    # It starts with a letter, or a spreadsheet would take some hashes for numbers.
    return "s" + digest([form.sha256 if isinstance(form, Prompt) else form, items[0].id, shown])[:15]


def by_role(item: Item, candidate: Sequence[str]) -> Item:
    """The row under the names that a page shows: a system's texts as `candidate`, and the truth's as `references`."""
    if any(name in candidate and name in item for name in ("candidate", "captions")) or not set(candidate) & set(item):
        return item
    truth = [value for name, value in item.items() if name not in (*candidate, "id", "system", "group", "level")]
    return Item({"references": texts_in(truth), **item, "candidate": "\n".join(written(item, candidate))})
