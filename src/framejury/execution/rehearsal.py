"""Running a protocol with stand-ins for the replies, to see what it asks before anything is paid for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from framejury.judges.catalog import Resolved
from framejury.judges.rows import judge_rows
from framejury.judges.steps import Steps
from framejury.models.dry_run import stand_in
from framejury.schemas.call import Identity, Question
from framejury.schemas.errors import InputError
from framejury.schemas.item import Item
from framejury.schemas.manifest import Rules
from framejury.schemas.verdict import Place, Vote


class Heard(NamedTuple):
    judge: Identity
    question: Question
    place: Place


class Rehearsal:
    def __init__(self, resolved: Resolved) -> None:
        self.heard: list[Heard] = []
        self._protocol, self._steps = resolved.protocol, Steps(resolved.protocol, resolved.prompts)

    async def run(self, items: Sequence[Item], rules: Rules) -> None:
        ask = partial(judge_rows, self._protocol, items, rules, self._steps, self, lambda row: None, workers=1)
        await ask()
        once = len(self.heard)
        await ask()  # a function that remembers replies would score real rows by the stand-ins
        if len(self.heard) < 2 * once:
            raise InputError(
                f"'{self._protocol.name}' asks fewer questions the second time that it gets a row. Do not keep replies "
                "in a variable outside the function. Ask again instead: you pay for each question only once."
            )
        del self.heard[once:]

    async def vote(self, judge: Identity, question: Question, sample: int, place: Place) -> Vote:
        self.heard.append(Heard(judge, question, place))
        answer, written = question.answer.single() if place.entries else question.answer, f"[the reply to {place.step}]"
        vote = Vote(judge.name, sample, "ok", stand_in(answer, written))
        if answer.type == "list":  # where a sentence may stand for its facts, it does
            entry = place.subject if self._protocol.writer == "optional" else written
            return replace(vote, value=[entry] * (answer.count or 1))
        if answer.type == "bool" and judge.local:
            vote = replace(vote, probability=0.0)
        return replace(vote, value=[vote] * len(place.entries)) if place.entries else vote
