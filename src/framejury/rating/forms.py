"""What people are asked, about whole rows or a run's own questions, and the ratings that their answers become."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from framejury.analysis.questions import LIKERT, PICK, Content, RunQuestion, closed_steps, run_questions
from framejury.prompts import registry
from framejury.prompts.prompt import Prompt
from framejury.runs.records import is_frames
from framejury.runs.stored import StoredRun
from framejury.schemas.answers import Answer
from framejury.schemas.errors import InputError, counted, suggest
from framejury.schemas.hashing import digest
from framejury.schemas.item import Item

log = logging.getLogger("framejury")

Value = bool | int | str
Ratings = dict[tuple[str, str], Value]  # by system and metric
Answers = dict[int, int]  # the option chosen, by question
Items = Sequence[Item]  # of one page, in the order shown

_ANCHORS = "1 fails the criterion, 2 barely meets it, 3 meets it adequately, 4 meets it well, 5 meets it fully."
_NOT_BEST = "not-best"  # the pick of the other texts, while the rater has chosen only the best


class Option(NamedTuple):
    """One answer that a rater can give."""

    label: str
    key: str  # on the keyboard; empty if there is none
    value: Value
    none: bool = False  # it says that no other option fits, so the key 0 chooses it too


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
        return {(item.system, "pick"): ["best", "second", "other", _NOT_BEST] for item in items}

    def ratings(self, items: Items, answers: Answers) -> Ratings:
        none = len(items)
        best = answers.get(0)
        second = answers.get(1, none if best == none else None)
        if best is None or max(best, second or 0) > none or (second not in (None, none) and best in (second, none)):
            raise InputError("Give the best, and then a different second best or None.")
        places, rest = {best: "best", second: "second"}, _NOT_BEST if second is None else "other"
        return {(item.system, "pick"): places.get(at, rest) for at, item in enumerate(items)}

    def answers(self, items: Items, saved: Mapping[tuple[str, str], Value]) -> Answers:
        places = {saved.get((item.system, "pick")): at for at, item in enumerate(items)}
        asked = () if None in places else ("best",) if _NOT_BEST in places else ("best", "second")
        return {question: places.get(place, len(items)) for question, place in enumerate(asked)}


def settled(saved: Ratings) -> int:
    """How many of a page's saved ratings wait for no further answer."""
    return sum((metric, value) != ("pick", _NOT_BEST) for (_, metric), value in saved.items())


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
        letters = answer.lettered(item.get(answer.options_from, ())).options
        return [Option(one, one, one, bool(answer.none_option) and one == letters[-1]) for one in letters]
    return [
        Option(one, str(n) if n < 10 else "", one, one.lower() == "none") for n, one in enumerate(answer.options, 1)
    ]


def letter(at: int) -> str:
    """A, B, ... Z, AA, AB, ..."""
    return (letter(at // 26 - 1) if at >= 26 else "") + chr(ord("A") + at % 26)


@cache
def _scale(low: int, high: int) -> list[Option]:
    keys = {n: str(n) for n in range(10)} | ({10: "0"} if low == 1 and high == 10 else {})
    return [Option(str(n), keys.get(n, ""), n) for n in range(low, high + 1)]


# Putting a run's own questions to people: which step, which questions, and the form that asks them.


class StepForm(Form):
    """One question of a run on each page. The page's one item has the question's `subject`, `content` and `frames`."""

    def __init__(self, run: str, step: str, prompt: Prompt) -> None:
        self.run, self.name, self.identity, self._answer = run, step, prompt.sha256, prompt.answer
        self.title = "Answer the question"

    def questions(self, items: Items) -> list[Question]:
        (item,) = items
        content: Content = item.content
        about = f" for entry {content.entry}" if content.entry else ""
        if parts := self._answer.parts:
            return [
                Question(name + about, options_of(part, item), None, (item.system, name))
                for name, part in parts.items()
            ]
        lettered = [
            Option(letter(at), letter(at), value, value == "none") for at, (value, _) in enumerate(content.options)
        ]
        options = lettered or options_of(self._answer, item)
        return [Question(f"Your answer{about}", options, None, (item.system, self.name))]


def step_form(run: StoredRun, step: str | None) -> StepForm | None:
    """With no `step`, the last closed one, whose verdicts usually make the score. None if there is no such step."""
    closed = closed_steps(run)
    blind = [name for name, prompt in closed.items() if "system" not in prompt.inputs]
    if step is None:
        if not blind:
            return None
        step = blind[-1]
        if others := blind[:-1]:
            log.warning(f"People will rate the step '{step}'. Choose another with --step: {', '.join(others)}.")
    elif step not in closed:
        fix = suggest(step, closed) if closed else "It has no such step, so leave out --step."
        raise InputError(f"--step: {run.path} has no votes on a step '{step}' with a closed answer. {fix}")
    elif step not in blind:
        raise InputError(f"--step: '{step}' has the input 'system', which would show the raters who wrote the text.")
    return StepForm(run.path.resolve().name, step, closed[step])


def drawn_questions(run: StoredRun, step: str, seed: int) -> list[Item]:
    """Distinct questions, in a random order of which a smaller sample is the start."""
    asked = run_questions(run, step)
    distinct: dict[str, tuple[RunQuestion, Content]] = {}
    for question in asked:
        if question.content:
            distinct.setdefault(question.content.key, (question, question.content))
    if not distinct:
        raise InputError(f"{run.path}: no judge replied in the step '{step}'. Run its command again, or give --form.")
    if lost := sum(not question.content for question in asked):
        log.warning(f"{counted(lost, 'questions')} got no reply from any judge, so the run has no text to be rated.")
    keys = sorted(distinct, key=lambda key: digest([seed, key]))
    if run.manifest.declared.opponents:  # a rater would remember a pair, so each is shown in one of its two orders
        pairs: dict[tuple[object, ...], str] = {}
        for key in keys:
            question, content = distinct[key]
            texts = sorted(text for _, text in content.inputs)
            pairs.setdefault((question.id, *content.frames, *texts), key)
        keys = list(pairs.values())
    rows = run.items()
    paths = {frame.sha256: frame.path for row in rows for one in row.values() if is_frames(one) for frame in one}
    items = []
    for question, content in map(distinct.__getitem__, keys):
        if any(frame.sha256 not in paths for frame in content.frames):
            raise InputError(f"{run.path}, id '{question.id}': the run does not name the file of a frame. Give --form.")
        frames = [replace(frame, path=paths[frame.sha256]) for frame in content.frames]
        about = {name: getattr(question, name) for name in ("id", "system", "group", "subject")}
        items.append(Item(about | {"content": content, "frames": frames, "tags": question.asked.tags}))
    return items
