"""What a protocol talks to. Caching, retries, voting and recording all happen beneath `ask`."""

import asyncio
import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from framejury.judges.vote import still_needed, tally
from framejury.prompts import registry
from framejury.prompts.audit import find_checked
from framejury.prompts.prompt import Prompt
from framejury.schemas.call import Identity, Question
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.item import Item
from framejury.schemas.manifest import Rules
from framejury.schemas.verdict import Place, Verdict, Vote


class Voter(Protocol):
    async def vote(self, judge: Identity, question: Question, sample: int, place: Place) -> Vote: ...


class Asked(NamedTuple):
    place: Place
    texts: dict[str, str]  # what each letter of a lettered choice stands for
    votes: list[Vote]


class Steps:
    """The prompt behind each step: the pinned one, or else the one found on first use."""

    def __init__(self, pinned: Mapping[str, Prompt]) -> None:
        self.prompts = dict(pinned)
        self._paths: dict[str | Path, str] = {}

    def find(self, ref: str | Path) -> tuple[str, Prompt]:
        step = ref if isinstance(ref, str) and ref in self.prompts else self._paths.get(ref)
        if step is None:
            prompt = self.load(ref)
            step = self._paths[ref] = prompt.ref if registry.is_path(ref) else str(ref)
            if any(p.file_name == prompt.file_name and p.source != prompt.source for p in self.prompts.values()):
                raise InputError(f"Two different prompts are named {prompt.file_name}. Rename one of them.")
            self.prompts.setdefault(step, prompt)
        return step, self.prompts[step]

    def load(self, ref: str | Path) -> Prompt:
        return find_checked(ref)


class Panel:
    """The judges of a run, as one row sees them."""

    def __init__(self, rules: Rules, steps: Steps, voter: Voter, item: Item) -> None:
        self._rules, self._steps, self._voter, self._item = rules, steps, voter, item
        self._asked: list[Asked] = []
        self._failures: list[str] = []
        self._outputs: list[tuple[str, dict[str, Any]]] = []

    async def ask(self, prompt: str | Path, subject: str = "", /, **inputs: Any) -> Verdict:
        """Put a prompt (a name, NAME.vN or a path) to the panel. `subject` labels the votes in the run folder.

        All judges vote on a closed answer. A list or a text is written by the decomposer alone.
        """
        step, found = self._steps.find(prompt)
        if stray := inputs.keys() - found.inputs.keys():
            raise InputError(f"{found.place} has no input '{min(stray)}'. {suggest(min(stray), found.inputs)}")
        question, rules = found.render(inputs), self._rules
        answer, place = question.answer, Place(self._item.id, self._item.system, step, subject)
        if answer.closed:
            seats = [(judge, sample) for sample in range(rules.samples) for judge in rules.judges]
        elif rules.decomposer:
            seats = [(rules.decomposer, 0)]
        else:
            raise InputError(f"{found.place} needs a model that writes. Name one with --decomposer.")
        if rules.scoring == "weighted" and answer.type == "scale" and not 0 <= answer.min < answer.max <= 9:
            raise InputError(f"{found.place}: --scoring weighted needs a scale within 0 to 9, one token a point.")
        votes: list[Vote] = []
        self._asked.append(Asked(place, dict(zip(answer.options, answer.texts, strict=False)), votes))
        early = rules.early_stop and answer.closed
        while count := still_needed(votes, len(seats), answer) if early else len(seats) - len(votes):
            asking = [self._voter.vote(j, question, n, place) for j, n in seats[len(votes) : len(votes) + count]]
            votes += await asyncio.gather(*asking) if count > 1 else [await asking[0]]
        votes += [Vote(judge.name, sample, "skipped") for judge, sample in seats[len(votes) :]]
        verdict = tally(votes, answer)
        if verdict.status != "ok":
            self._failures.append(verdict.status)
        return verdict

    # What follows is for the shipped pipelines, and is not public.

    def _alone(self, model: Identity) -> "Panel":
        """This panel with one model for both voting and writing. Its votes go to the same record."""
        alone = copy.copy(self)
        alone._rules = self._rules.model_copy(update={"judges": (model,), "decomposer": model})
        return alone

    def _render(self, step: str, **inputs: Any) -> Question:
        return self._steps.find(step)[1].render(inputs)

    def _emit(self, file: str, row: dict[str, Any]) -> None:
        self._outputs.append((file, row))
