"""Votes, what a panel makes of them, and the record of a question that holds both."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from framejury.schemas.answers import Value
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.item import texts_in

VoteStatus = Literal["ok", "unreadable", "refused", "cut-off", "too-long", "no-probabilities", "error", "skipped"]


class Reading(NamedTuple):
    """What one reply says. For a failure, `value` is None and `reason` gives the cause."""

    status: VoteStatus
    value: Value | None = None
    reason: str | None = None
    probability: float | None = None  # of "true", where a judge gives one


@dataclass(frozen=True, slots=True)
class Vote:
    """One sample of one model. `value` is None unless `status` is "ok"."""

    model: str
    sample: int
    status: VoteStatus
    value: Any = None
    reason: str | None = None
    probability: float | None = None
    call: str | None = None  # the key of the last reply, if any came
    attempt: int = 0
    entry: int | None = None  # its number in a call about many entries, from 1
    calls: tuple[str, ...] = ()  # the keys of all its attempts, in order
    rotation: int = 0  # which of its question's `orders` it was shown


@dataclass(frozen=True, slots=True)
class Verdict:
    """A panel's answer. `value` is None unless `status` is "ok".

    `status` is "tie" when all voted and nothing has a majority. When failed votes leave it open, it is
    their own status if every vote failed in the same way, and "no-quorum" otherwise.

    An answer with fields is the exception. Its `value` is a dict if any field is settled, with None for the
    others, and its `status` is "ok" only if all are. `field` gives the verdict on one.
    """

    value: Any
    status: str
    votes: tuple[Vote, ...]
    split: tuple[Any, ...] = ()  # of a tie, the answers given, where the votes' own values are not those

    @property
    def answers(self) -> tuple[Any, ...]:
        """What counts, in equal parts: its value or, in a tie, each vote's. There are none if it is undecided."""
        if self.status == "tie":
            return self.split or tuple(vote.value for vote in self.votes if vote.status == "ok")
        return (self.value,) if self.status == "ok" else ()

    def weight(self, answer: Any) -> float:
        """How much of it goes to this answer: 1 or 0, or in a tie the share of the votes."""
        return self.answers.count(answer) / (len(self.answers) or 1)

    def field(self, name: str) -> "Verdict":
        """The verdict on one field or dimension, with its own status, and each vote's value for it."""

        def part(value: Any) -> Any:
            if value is None:
                return None
            if not isinstance(value, dict):
                raise InputError(f"This answer has no field '{name}', as it is one value. Read the verdict's 'value'.")
            if name not in value:
                raise InputError(f"This answer has no field '{name}'. {suggest(name, value)}")
            return value[name]

        votes = tuple(replace(vote, value=part(vote.value)) for vote in self.votes)
        return Verdict(value := part(self.value), self.status if value is None else "ok", votes)


class Place(NamedTuple):
    """Where in a run a question is asked. `subject` tells apart the questions of one step."""

    id: str
    system: str
    step: str
    subject: str
    entries: tuple[str, ...] = ()  # for a call about many entries, the subject of each


class Recovered(NamedTuple):
    """How a question was put, in a folder that is older than questions.jsonl. Its inputs may not give this text."""

    key: str
    text: str
    entry: int | None  # its number, if the text also shows other entries


@dataclass(slots=True)
class Asked:
    """What a protocol asked about one row, with every vote and the verdict: a line of questions.jsonl."""

    id: str
    system: str
    step: str
    subject: str  # only for people to read
    prompt: str  # NAME.vN
    inputs: dict[str, Any]  # of a call about many entries, only this entry is in its lists
    tags: dict[str, str | int] = field(default_factory=dict)
    # From `panel.choose`: for each time that it was asked, the options' indexes as they were shown.
    orders: list[list[int]] = field(default_factory=list)
    rater: str | None = None  # under --by-judge, the judge whose own pass alone came to this question
    votes: list[Vote] = field(default_factory=list)
    verdict: Any = None  # with `orders`, an option's index, though each vote is a letter
    status: str = ""
    recovered: Recovered | None = None
    each: str | None = None  # from `panel.ask_each`: the input that holds this question's entry of the list

    @property
    def entry(self) -> str | None:
        """That entry, such as a claim."""
        return next(iter(texts_in(self.inputs.get(self.each or ""))), None)

    @property
    def place(self) -> Place:
        return Place(self.id, self.system, self.step, self.subject)

    def subject_in(self, rotation: int) -> str:
        """The subject, for people to tell the rotations of a choice apart."""
        return f"{self.subject}, rotation {rotation}" if len(self.orders) > 1 else self.subject


def failure(statuses: Iterable[str]) -> str:
    """One status for several: the one that they all share, or else "no-quorum"."""
    distinct = set(statuses)
    return distinct.pop() if len(distinct) == 1 else "no-quorum"
