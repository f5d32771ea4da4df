"""What a protocol talks to. Caching, retries, voting and recording all happen beneath `ask`."""

import asyncio
import copy
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from framejury.data.sentences import sentences
from framejury.judges.clauses import clauses
from framejury.judges.steps import Steps
from framejury.judges.vote import decide, option_orders, refer_to_each_other, still_needed, tally
from framejury.prompts.prompt import Prompt
from framejury.schemas.answers import Answer
from framejury.schemas.call import Identity, Question
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.item import Item
from framejury.schemas.manifest import Rules, system_of
from framejury.schemas.score import EMPTY
from framejury.schemas.verdict import Asked, Place, Verdict, Vote


class Voter(Protocol):
    async def vote(self, judge: Identity, question: Question, sample: int, place: Place) -> Vote:
        """For a question about many entries, the vote's `value` is a list with one vote for each."""


class Pending(Exception):
    """From a voter: the reply is not here yet, so the row is left for a later round."""


@dataclass
class RowLog:
    """All that happened on one row."""

    asked: list[Asked] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # the statuses of the verdicts that have no value
    outputs: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)  # the voter's; they stand, even if the protocol catches them
    blank: bool = False  # the system wrote nothing
    empty: bool = False  # it is blank and a metric ranks systems, so nothing is asked


class Panel:
    """The judges of a run, as one row sees them."""

    def __init__(self, rules: Rules, steps: Steps, voter: Voter, item: Item, log: RowLog | None = None) -> None:
        self._rules, self._steps, self._voter, self._item, self._log = rules, steps, voter, item, log or RowLog()
        self._tags: dict[str, Any] = {}
        self._each: str | None = None

    @property
    def writer(self) -> str | None:
        """The name of the model that writes lists and texts, if the run has one."""
        return self._rules.decomposer.name if self._rules.decomposer else None

    def split(self, text: str) -> list[str]:
        """A text's facts, with no model: its sentences or, under --decomposer clauses, their clauses."""
        whole = sentences(text)
        return [clause for sentence in whole for clause in clauses(sentence)] if self._rules.clauses else whole

    @property
    def gives_probabilities(self) -> bool:
        """Whether every vote on a yes-or-no question has a `probability`: all judges are local, and none is skipped."""
        return all(judge.local for judge in self._rules.judges) and not self._rules.early_stop

    @property
    def baseline(self) -> str | None:
        """The system that --baseline names, for a protocol with `opponents`."""
        return self._rules.baseline

    def meets(self, system: str) -> bool:
        """Whether this row is set against that system's. It follows --baseline, and in a probe the damaged copies."""
        own, pairs = self._item.system, self._rules.pairs
        if pairs is not None:
            return (own, system) in pairs or (system, own) in pairs
        systems = system_of(self._rules.seeds)  # the seeds of one system never meet
        own, system = systems.get(own, own), systems.get(system, system)
        return own != system and self.baseline in (None, own, system)

    async def ask(self, prompt: str | Path, subject: str = "", /, **inputs: Any) -> Verdict:
        """Put a prompt (a name, NAME.vN or a path) to the panel. `subject` labels the votes in the run folder.

        All judges vote on a closed answer. A list or a text is written by the decomposer alone.
        """
        step, found = self._find(prompt, inputs)
        if self._log.empty:
            return self._withheld()
        asked = self._record(step, subject, inputs)
        return _settled(asked, await self._ask(found, asked.place, inputs))

    async def _ask(self, prompt: Prompt, place: Place, inputs: dict[str, Any]) -> Verdict:
        if prompt.answer.each:
            raise InputError(f"{prompt.place} has an answer for each entry. Ask it with panel.ask_each.")
        question = prompt.render(inputs)

        async def cast(judge: Identity, sample: int) -> list[Vote]:
            asked = replace(question, pair=self._steps.pair(place.step, inputs)) if judge.reads_pairs else question
            return [await self._voter.vote(judge, asked, sample, place)]

        return (await self._poll(prompt, question.answer, 1, cast))[0]

    async def ask_each(self, prompt: str | Path, prefix: str = "", /, **inputs: Any) -> list[Verdict]:
        """Get one verdict for each entry of a list. The subject of a verdict is `prefix` and its entry.

        If the prompt's answer has `each`, --pack entries share a call. For a prompt about one entry, give the list as
        that entry's input: each gets its own call, unless --pack has put one of the `packed_prompts` in its place.
        Lists for further inputs go along with the first, entry by entry.
        """
        step, found = self._steps.find(prompt)
        each = found.answer.each
        lists = [n for n, v in inputs.items() if isinstance(v, list | tuple) and found.inputs.get(n, "text") == "text"]
        if each and self._steps.is_packed(step) and lists:
            names = {name: f"{name}s" if len(lists) > 1 else each for name in lists}
            inputs, lists = {names.get(name, name): value for name, value in inputs.items()}, list(names.values())
        elif each:
            lists = [each]
        self._find(prompt, inputs)
        if not lists:
            raise InputError(
                f"{found.place} has one answer. Ask it with panel.ask, or give a list for one of its text inputs."
            )
        if all(inputs.get(name) in ([], ()) for name in lists):
            return []
        if len({len(inputs.get(name) or ()) for name in lists}) > 1:
            raise InputError(f"{found.place}: {' and '.join(lists)} go entry by entry, but their lengths differ.")
        if each and self._log.empty:
            return [self._withheld() for _ in inputs.get(lists[0]) or ()]
        if each:
            return await self._ask_packs(step, found, lists, prefix, inputs)
        rows = [dict(zip(lists, row, strict=True)) for row in zip(*map(inputs.__getitem__, lists), strict=True)]
        tagged = zip(self._for_entries(len(rows), lists[0]), rows, strict=True)
        asking = (panel.ask(prompt, f"{prefix}{row[lists[0]]}", **inputs | row) for panel, row in tagged)
        return await asyncio.gather(*asking)

    async def _ask_packs(
        self, step: str, found: Prompt, lists: list[str], prefix: str, inputs: dict[str, Any]
    ) -> list[Verdict]:
        whole = found.render(inputs)
        given, single = list(zip(*(inputs.get(name) or () for name in lists), strict=True)), whole.answer.single()
        # Asked alone, a repeated entry is one question with one verdict. So it is in a pack.
        entries = list(dict.fromkeys(given)) if self._steps.is_packed(step) else given
        places = {entry: Place(self._item.id, self._item.system, step, prefix + entry[0]) for entry in entries}

        async def call(judge: Identity, sample: int, span: slice, alone: bool) -> list[Vote]:
            own = [places[entry] for entry in entries[span]]
            part = dict(zip(lists, zip(*entries[span], strict=True), strict=True))
            question = whole if len(own) == len(given) else found.render(inputs | part)
            if alone:
                pair = self._steps.pair(step, inputs | part) if judge.reads_pairs else None
                return [await self._voter.vote(judge, replace(question, answer=single, pair=pair), sample, own[0])]
            place = own[0]._replace(entries=tuple(one.subject for one in own))
            return list((await self._voter.vote(judge, question, sample, place)).value)

        async def cast(judge: Identity, sample: int) -> list[Vote]:
            # Probabilities are read at one answer's token.
            alone = bool(judge.local or self._weighed(single))
            size = 1 if alone else self._rules.pack or len(entries)
            calls = (call(judge, sample, slice(n, n + size), alone) for n in range(0, len(entries), size))
            votes = [vote for votes in await asyncio.gather(*calls) for vote in votes]
            by_entry = dict(zip(entries, votes, strict=True))
            return votes if len(votes) == len(given) else [by_entry[entry] for entry in given]

        own_inputs = (inputs | {name: [text] for name, text in zip(lists, entry, strict=True)} for entry in given)
        tagged = zip(self._for_entries(len(given), lists[0]), own_inputs, strict=True)
        asked = [panel._record(step, prefix + own[lists[0]][0], own) for panel, own in tagged]
        return list(map(_settled, asked, await self._poll(found, single, len(given), cast))) if given else []

    async def choose(self, prompt: str | Path, subject: str = "", key: int = 0, /, **inputs: Any) -> Verdict:
        """Put a prompt with `options_from`. The value is the chosen option's index, or -1 for its `none_option`.

        --shuffle and --rotations reorder the options, and rotations are settled by majority. Give each question of a
        row its own `key`, so that each is shuffled in its own way. If one refers to others, none is moved.
        """
        step, found = self._find(prompt, inputs)
        if not (listed := found.answer.options_from):
            raise InputError(f"{found.place} has no 'options_from' to choose among. Ask it with panel.ask.")
        if self._log.empty:
            return self._withheld()
        options, asked = inputs[listed], self._record(step, subject, inputs)
        orders = option_orders(self._rules, self._item.id, key, len(options))
        asked.orders = [sorted(orders[0])] if refer_to_each_other(options) else orders
        turns = await asyncio.gather(
            *(
                self._ask(found, asked.place._replace(subject=asked.subject_in(n)), inputs | {listed: shown})
                for n, shown in enumerate([options[index] for index in order] for order in asked.orders)
            )
        )
        votes = [replace(vote, rotation=n) for n, turn in enumerate(turns) for vote in turn.votes]
        if (verdict := decide(votes, found.answer, asked.orders)).status != "ok":
            self._log.failures.append(verdict.status)
        return _settled(asked, verdict)

    def alone(self, name: str) -> "Panel":
        """A panel in which one of this run's models both votes and writes. Its votes go to the same record."""
        models = {model.name: model for model in filter(None, [*self._rules.judges, self._rules.decomposer])}
        if name not in models:
            raise InputError(f"This run has no model '{name}'. {suggest(name, models)}")
        rules = self._rules.model_copy(update={"judges": (models[name],), "decomposer": models[name]})
        panel = copy.copy(self)
        panel._rules = rules
        return panel

    def with_tags(self, **tags: str | int | list[str] | list[int]) -> "Panel":
        """A panel whose questions carry these labels. Reports know `side`, `opponent`, `frame`, `category`, `right`.

        For `ask_each`, a list gives each entry its own value. An empty string is no tag.
        """
        for name, value in tags.items():
            if not all(isinstance(one, str | int) for one in (value if isinstance(value, list) else [value])):
                raise InputError(f"The tag '{name}' must be a string or a whole number, and not {value!r:.60}.")
        panel = copy.copy(self)
        panel._tags = self._tags | tags
        return panel

    def render(self, prompt: str | Path, /, **inputs: Any) -> Question:
        """The `text` and `frames` that a prompt would send. Nothing is asked."""
        return self._find(prompt, inputs)[1].render(inputs)

    def emit(self, file: str, row: dict[str, Any]) -> None:
        """Add a row to one of the protocol's `files` in the run folder."""
        self._log.outputs.append((file, row))

    def _for_entries(self, count: int, each: str) -> list["Panel"]:
        """A panel for each entry of the input `each`, with that entry's own tags."""
        panel = copy.copy(self)
        panel._each = each
        if not (lists := {name: value for name, value in self._tags.items() if isinstance(value, list)}):
            return [panel] * count
        for name, values in lists.items():
            if len(values) != count:
                raise InputError(f"The tag '{name}' has {len(values)} values for {count} entries. Give one for each.")
        return [panel.with_tags(**{name: values[n] for name, values in lists.items()}) for n in range(count)]

    def _withheld(self) -> Verdict:
        self._log.failures.append(EMPTY)
        return Verdict(None, EMPTY, ())

    def _weighed(self, answer: Answer) -> list[Answer]:
        return [one for one in answer.leaves if one.type == "scale"] if self._rules.scoring == "weighted" else []

    def _find(self, prompt: str | Path, inputs: dict[str, Any]) -> tuple[str, Prompt]:
        step, found = self._steps.find(prompt)
        if stray := inputs.keys() - found.inputs.keys():
            raise InputError(f"{found.place} has no input '{min(stray)}'. {suggest(min(stray), found.inputs)}")
        return step, found

    def _record(self, step: str, subject: str, inputs: dict[str, Any]) -> Asked:
        """Lists are copied, as the protocol may go on to change its own."""
        kept = {name: list(v) if isinstance(v, list | tuple) else v for name, v in inputs.items() if v is not None}
        tags = {name: value for name, value in self._tags.items() if value != ""}
        if lists := [name for name, value in tags.items() if isinstance(value, list)]:
            raise InputError(f"The tag '{lists[0]}' is a list, which is for panel.ask_each. Give one value.")
        about = self._item["id"], self._item["system"], step, subject
        self._log.asked.append(asked := Asked(*about, self._steps.prompts[step].ref, kept, tags, each=self._each))
        return asked

    async def _poll(
        self, prompt: Prompt, answer: Answer, questions: int, cast: Callable[..., Awaitable[list[Vote]]]
    ) -> list[Verdict]:
        """`cast(judge, sample)` gives one vote on each of the `questions`."""
        rules = self._rules
        if answer.closed:
            voters = [(judge, sample) for sample in range(rules.samples) for judge in rules.judges]
        elif rules.decomposer:
            voters = [(rules.decomposer, 0)]
        else:
            raise InputError(f"{prompt.place} needs a model that writes. Name one with --decomposer.")
        if not all(0 <= scale.min < scale.max <= 9 for scale in self._weighed(answer)):
            raise InputError(f"{prompt.place}: --scoring weighted needs a scale within 0 to 9, one token a point.")
        cast_on: list[list[Vote]] = [[] for _ in range(questions)]
        early, done = rules.early_stop and answer.closed, 0
        while count := max(still_needed(own, len(voters), answer) for own in cast_on) if early else len(voters) - done:
            asking = [cast(*voter) for voter in voters[done : done + count]]
            try:
                ballots = await asyncio.gather(*asking) if count > 1 else [await asking[0]]
            except Exception as error:
                self._log.errors.append(error)
                raise
            for own, votes in zip(cast_on, zip(*ballots, strict=True), strict=True):
                own.extend(votes)
            done += count
        skipped = [Vote(judge.name, sample, "skipped") for judge, sample in voters[done:]]
        verdicts = [tally(own + skipped, answer) for own in cast_on]
        self._log.failures += [verdict.status for verdict in verdicts if verdict.status != "ok"]
        return verdicts


def _settled(asked: Asked, verdict: Verdict) -> Verdict:
    asked.votes, asked.verdict, asked.status = list(verdict.votes), copy.copy(verdict.value), verdict.status
    return verdict
