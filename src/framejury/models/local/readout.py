"""A question as a local model's job: the texts that it scores, and the reply that their scores give."""

import json
import math
import random
import re
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from framejury.models.faults import Unanswered
from framejury.models.local.encoding import Tokens, Unreadable
from framejury.schemas.answers import Answer, Value
from framejury.schemas.call import ENTAILMENT, SIMILARITY, Question, Reply, now
from framejury.schemas.errors import InputError

# In every cache key and signature. Raise it when this package changes a reply by more than rounding error.
CALIBRATION = "option-probabilities.v1"
DUAL_CALIBRATION = "image-text-similarity.v1"  # the same, for a dual encoder
ENTAILMENT_CALIBRATION = f"{ENTAILMENT}.v1"  # for an entailment classifier
SIMILARITY_CALIBRATION = f"{SIMILARITY}.v1"  # for a sentence encoder
# SmolVLM-256M rates "none" up to 13 times above a caption that is right.
NONE_DISCOUNT = 50.0


@dataclass
class Job:
    question: Question
    temperature: float
    max_tokens: int | None
    seed: int
    served_model: str
    future: Future[Reply] = field(default_factory=Future)

    @property
    def wanted(self) -> bool:
        return not self.future.done()

    def settle(self, **fields: Any) -> None:
        with suppress(InvalidStateError):  # cancelled meanwhile
            self.future.set_result(Reply(**fields, served_model=self.served_model, date=now(), cost_usd=0.0))

    def answer(self, chances: dict[str, dict[str, float]], tokens: int) -> None:
        """Settle a closed question from its options' probabilities."""
        text = json.dumps({"answer": choose(self.question.answer, chances, self.temperature, self.seed)})
        self.settle(text=text, probabilities=chances, input_tokens=tokens)

    def fail(self, error: BaseException) -> None:
        with suppress(InvalidStateError):
            self.future.set_exception(error)


@contextmanager
def failing_only(*jobs: Job) -> Iterator[None]:
    """What goes wrong with these jobs' input or scores leaves the other jobs alone."""
    try:
        yield
    except Unreadable as error:
        for job in jobs:
            job.settle(text=str(error), finish="refusal")
    except (InputError, Unanswered) as error:
        for job in jobs:
            job.fail(error)


class Probe(NamedTuple):
    """One text to put to the model, and the ways in which it may spell each option."""

    field: str  # "answer", a dimension or a field
    text: str
    spellings: dict[str, tuple[str, ...]]


def probes(question: Question) -> list[Probe]:
    """A hosted judge learns the form of the answer from a schema; here a last line states it."""
    text, answer = question.text, question.answer
    if answer.texts:
        return _rotations(text, answer)
    lead = 'Give only the answer for "{}". ' if answer.fields else "Rate only {}. "
    each = [_probe(name, f"{text}\n\n{lead.format(name)}", part) for name, part in answer.parts.items()]
    return each or [_probe("answer", f"{text}\n\n", answer)]


def _probe(field: str, text: str, answer: Answer) -> Probe:
    if answer.type == "bool":
        return Probe(field, f"{text}Answer yes or no.", {"true": _cased("true", "yes"), "false": _cased("false", "no")})
    if answer.type == "scale":
        points: dict[str, tuple[str, ...]] = {str(n): (str(n),) for n in range(answer.min, answer.max + 1)}
        return Probe(field, f"{text}Answer with one whole number from {answer.min} to {answer.max}.", points)
    listed = "".join(f"\n- {name}" for name in answer.options)
    words = {name: _cased(name, *(word for word, one in answer.synonyms if one == name)) for name in answer.options}
    return Probe(field, f"{text}Options:{listed}", words)


def _cased(*words: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(form for word in words for form in (word, word[0].upper() + word[1:])))


def _rotations(text: str, answer: Answer) -> list[Probe]:
    """Every option takes every letter once, which cancels a liking for a letter. "None" stays last."""
    letters, meanings = answer.options, [" ".join(meaning.split()) for meaning in answer.texts]
    moving = len(letters) - bool(answer.none_option)

    def listing(order: Sequence[int]) -> str:
        return "\n".join(f"{letter}. {meanings[n]}" for letter, n in zip(letters, order, strict=True))

    original = listing(range(len(letters)))
    if original not in text:  # the template has a layout of its own, which cannot be rearranged safely
        return [Probe("answer", f"{text}\n\nAnswer with one letter.", {one: (one,) for one in letters})]
    found = []
    for shift in range(moving):
        order = [*range(shift, moving), *range(shift), *range(moving, len(letters))]
        shown: dict[str, tuple[str, ...]] = {letters[n]: (letters[order.index(n)],) for n in range(len(order))}
        found.append(Probe("answer", text.replace(original, listing(order)), shown))
    return found


def option_logs(options: dict[str, set[Tokens]], begins: dict[Tokens, float]) -> dict[str, float]:
    """Each option's log-probability. A reply that begins "10" also begins "1", and counts for "10" alone."""
    own: dict[Tokens, float] = {}
    for ending in sorted(begins, key=len, reverse=True):
        longer = sum(math.exp(own[other] - begins[ending]) for other in own if other[: len(ending)] == ending)
        own[ending] = begins[ending] + math.log(max(1 - longer, 1e-9))
    return {name: _log_sum([own[ending] for ending in endings]) for name, endings in options.items()}


def _log_sum(logs: Collection[float]) -> float:
    top = max(logs)
    return top + math.log(math.fsum(math.exp(value - top) for value in logs))


def probabilities(
    answer: Answer, asked: Sequence[Probe], scores: Sequence[dict[str, float]], blind: Sequence[dict[str, float]] = ()
) -> dict[str, dict[str, float]]:
    """Each field's options, by the mean of their log-probabilities over its probes, summing to 1.

    `blind` holds the scores of a lettered choice with its images greyed out.
    """
    result = {}
    for name in dict.fromkeys(probe.field for probe in asked):
        mine = [score for probe, score in zip(asked, scores, strict=True) if probe.field == name]
        logs = _means(mine)
        if blind:
            logs |= _beyond(_means(blind), logs, answer.options[: -1 if answer.none_option else None])
        if answer.none_option:
            logs[answer.options[-1]] -= math.log(NONE_DISCOUNT)
        total = _log_sum(logs.values())
        result[name] = {option: round(math.exp(value - total), 6) for option, value in logs.items()}
    return result


def _means(scores: Sequence[dict[str, float]]) -> dict[str, float]:
    return {option: math.fsum(score[option] for score in scores) / len(scores) for option in scores[0]}


def _beyond(blind: dict[str, float], seen: dict[str, float], options: Sequence[str]) -> dict[str, float]:
    """Share out the options' total by what the image adds to each, cancelling a liking for a wording.

    "None" is left out: it is the right answer for a grey image, so dividing by that would silence it.
    """
    gains = {option: seen[option] - blind[option] for option in options}
    shift = _log_sum([seen[option] for option in options]) - _log_sum(gains.values())
    return {option: gain + shift for option, gain in gains.items()}


def choose(answer: Answer, chances: dict[str, dict[str, float]], temperature: float, seed: int) -> Value:
    """The likeliest option or, above temperature 0, one drawn by `seed`."""
    dice = random.Random(seed)

    def pick(options: dict[str, float]) -> str:
        best = max(options, key=options.__getitem__)
        if not temperature:
            return best
        weights = [(chance / options[best]) ** (1 / temperature) for chance in options.values()]
        return dice.choices(list(options), weights)[0]

    def value(field: str, kind: Answer) -> Value:
        option = pick(chances[field])
        return option == "true" if kind.type == "bool" else int(option) if kind.type == "scale" else option

    return {name: value(name, part) for name, part in answer.parts.items()} or value("answer", answer)


_ENTRY = re.compile(r"^\d+\.(.*)\n", re.MULTILINE)


def opening(question: Question) -> str:
    """How the reply is begun. Any other list is left free, since it may have to be empty, or JSON."""
    asked = "numbered list" in question.text.rstrip().rpartition("\n")[2]
    return "1." if question.answer.type == "list" and (question.answer.count or asked) else ""


def complete(text: str, count: int | None) -> str | None:
    """The list, once it is whole: at entry `count` or, with no count, where the model starts to repeat itself.

    A list that is short is never padded.
    """
    seen = set()
    for entry in _ENTRY.finditer(text):
        if count is None and entry[1] in seen:
            return text[: entry.start()]
        if entry[0].startswith(f"{count}.") and entry[1].strip():
            return text[: entry.end()]
        seen.add(entry[1])
    return None


SENTENCE_END = re.compile(r"""[.!?]["”')]*\s|[\n。！？]""")


def windows(text: str, starts: Sequence[int], size: int) -> Iterator[str]:
    """Parts of `text` of at most `size` tokens, which begin at the characters `starts`.

    Each overlaps the last by a quarter or more. It begins and ends with a sentence where one is near, as half a
    sentence can say the opposite of the whole.
    """

    def edge(furthest: int, nearest: int) -> int:
        after_sentence = (n for n in range(furthest, nearest, -1) if _ends_sentence(text, starts[n - 1], starts[n]))
        return next(after_sentence, furthest)

    first = 0
    while first + size < len(starts):
        end = edge(first + size, first + size * 3 // 4)
        yield text[starts[first] : starts[end]].strip()
        first = edge(end - size // 4, first + size // 4)
    yield text[starts[first] :].strip()


def _ends_sentence(text: str, start: int, end: int) -> bool:
    """A tokenizer may count a space with the token before it or with the one after it."""
    return bool(SENTENCE_END.search(text, start, end + 1))
