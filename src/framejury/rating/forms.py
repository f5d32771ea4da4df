"""What people are asked, and the ratings that their answers become."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from framejury.analysis.pages import LIKERT, PICK
from framejury.prompts import registry
from framejury.prompts.prompt import Prompt
from framejury.schemas.answers import Answer
from framejury.schemas.errors import InputError
from framejury.schemas.item import Item

Value = bool | int | str
Ratings = dict[tuple[str, str], Value]  # by system and metric
Answers = dict[int, int]  # the option chosen, by question
Items = Sequence[Item]  # of one page, in the order shown

_ANCHORS = "1 fails the criterion, 2 barely meets it, 3 meets it adequately, 4 meets it well, 5 meets it fully."


class Option(NamedTuple):
    """One answer that a rater can give."""

    label: str
    key: str  # on the keyboard; empty if there is none
    value: Value


class Question(NamedTuple):
    """One row of options on a page."""

    label: str
    options: list[Option]
    card: int | None = None  # the text that it stands under; None for one about the whole page
    cell: tuple[str, str] = ("", "")  # the system and metric that it rates, which stay on the server


class Form:
    """By default each question gives one rating."""

    name: str
    title: str
    guidelines: Sequence[str] = ()
    identity: str  # changes whenever the meaning of an answer does

    def questions(self, items: Items) -> list[Question]:
        raise NotImplementedError

    def cells(self, items: Items) -> dict[tuple[str, str], list[Value]]:
        """The ratings that a finished page has, and the values that each can take."""
        return {question.cell: [option.value for option in question.options] for question in self.questions(items)}

    def ratings(self, items: Items, answers: Answers) -> Ratings:
        questions = self.questions(items)
        return {questions[at].cell: questions[at].options[option].value for at, option in answers.items()}

    def answers(self, items: Items, saved: Mapping[tuple[str, str], Value]) -> Answers:
        return {
            at: [option.value for option in question.options].index(saved[question.cell])
            for at, question in enumerate(self.questions(items))
            if question.cell in saved
        }


class Likert(Form):
    """Five criteria for each text, and a rank among the texts."""

    name, title, identity = "likert", "Grade each text", LIKERT

    def __init__(self) -> None:
        # People read the criteria in the words that the judge gets.
        criteria = dict(re.findall(r"^- (\w+): (.*)$", registry.find(self.identity).body, re.MULTILINE))
        self._criteria = list(criteria)
        self.guidelines = [
            "Judge each criterion on its own, against the video and not against what you know of the subject.",
            *(f"{name.capitalize()}: {meaning}" for name, meaning in criteria.items()),
            f"The scale: {_ANCHORS}",
            "If there are several texts, also rank them overall. 1 is the best, and equal texts may share a rank.",
        ]

    def questions(self, items: Items) -> list[Question]:
        grades = [
            Question(name.capitalize(), _scale(1, 5), at, (item.system, name))
            for at, item in enumerate(items)
            for name in self._criteria
        ]
        ranks = [
            Question(f"Rank of {letter(at)} (1 is best)", _scale(1, len(items)), None, (item.system, "rank"))
            for at, item in enumerate(items)
        ]
        return grades + ranks if len(items) > 1 else grades


class Pick(Form):
    """Two questions give one rating for each system, so they are saved together."""

    name, title, identity = "pick", "Pick the best and the second best", PICK
    guidelines = (
        "Pick the text that describes what is shown most accurately, and then the next best.",
        "Choose None if no text, or no other text, is acceptable. Length and style earn nothing by themselves.",
    )

    def questions(self, items: Items) -> list[Question]:
        options = [Option(letter(at), letter(at) if at < 26 else "", at) for at in range(len(items))]
        return [Question(label, [*options, Option("None", "0", -1)]) for label in ("Best", "Second best")]

    def cells(self, items: Items) -> dict[tuple[str, str], list[Value]]:
        return {(item.system, "pick"): ["best", "second", "other"] for item in items}

    def ratings(self, items: Items, answers: Answers) -> Ratings:
        none = len(items)
        best, second = answers.get(0), answers.get(1)
        if best is None or second is None or max(best, second) > none or (second != none and best in (second, none)):
            raise InputError("Give both the best and a different second best, or None.")
        places = {best: "best", second: "second"}
        return {(item.system, "pick"): places.get(at, "other") for at, item in enumerate(items)}

    def answers(self, items: Items, saved: Mapping[tuple[str, str], Value]) -> Answers:
        places = {saved.get((item.system, "pick")): at for at, item in enumerate(items)}
        return {} if None in places else {0: places.get("best", len(items)), 1: places.get("second", len(items))}


class Asked(Form):
    """A closed prompt, put to people as it is put to a judge: one system's row on each page."""

    def __init__(self, prompt: Prompt, metric: str | None = None) -> None:
        if not prompt.answer.closed:
            raise InputError(
                f"{prompt.place} asks for a {prompt.answer.type}, which is not a rating. "
                "Give --form a prompt whose answer is a bool, a choice, a scale or fields."
            )
        if "system" in prompt.inputs:
            raise InputError(
                f"{prompt.place} has the input 'system', which would show the raters who wrote the text. Remove it."
            )
        self.prompt, self.name, self.identity = prompt, metric or prompt.name, prompt.sha256
        if taken := {"rank", "pick"} & set(prompt.answer.parts or [self.name]):
            raise InputError(f"{prompt.place}: 'reliability' reads '{min(taken)}' as a preference. Use another name.")
        self.title = prompt.header.description or "Answer the question"

    def questions(self, items: Items) -> list[Question]:
        answer, first = self.prompt.answer, items[0]
        each = [
            Question(name, options_of(one, first), None, (first.system, name)) for name, one in answer.parts.items()
        ]
        return each or [Question("Your answer", options_of(answer, first), None, (first.system, self.name))]


def options_of(answer: Answer, item: Item) -> list[Option]:
    """The options of an answer with one value."""
    if answer.type == "bool":
        return [Option("Yes (true)", "Y", True), Option("No (false)", "N", False)]
    if answer.type == "scale":
        return _scale(answer.min, answer.max)
    if answer.options_from:
        return [Option(one, one, one) for one in answer.lettered(item.get(answer.options_from, ())).options]
    return [Option(one, str(n) if n < 10 else "", one) for n, one in enumerate(answer.options, 1)]


def letter(at: int) -> str:
    """A, B, ... Z, AA, AB, ..."""
    return (letter(at // 26 - 1) if at >= 26 else "") + chr(ord("A") + at % 26)


@cache
def _scale(low: int, high: int) -> list[Option]:
    keys = {n: str(n) for n in range(10)} | ({10: "0"} if low == 1 and high == 10 else {})
    return [Option(str(n), keys.get(n, ""), n) for n in range(low, high + 1)]
