"""The closed questions that a run put to its judges, read back from its calls and votes."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any, NamedTuple

from framejury.analysis.prompt_inputs import InputFinder, Span, plain
from framejury.judges.vote import tally
from framejury.prompts.prompt import Prompt
from framejury.runs.records import Record
from framejury.runs.scrub import public_vote
from framejury.runs.stored import Damaged, StoredRun
from framejury.schemas.answers import Answer
from framejury.schemas.call import Frame
from framejury.schemas.hashing import digest
from framejury.schemas.item import Item
from framejury.schemas.verdict import Vote

NONE = "none"  # the value of a choice's `none_option`
ROTATION = re.compile(r", rotation \d+$")  # ends the subject of a question that is asked in several orders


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
    """One verdict of a run. `content` is None if no judge replied, as the run then has no call to read it from."""

    id: str
    system: str
    group: str
    subject: str  # unique within the row and step
    content: Content | None
    # For each rotation of the options, the votes by judge and sample. Most questions are asked in one order.
    votes: dict[str, dict[tuple[str, int], Vote]] = field(default_factory=dict)

    def judges(self) -> list[str]:
        return list(dict.fromkeys(judge for votes in self.votes.values() for judge, _ in votes))

    def verdict(self, answer: Answer, part: str, judge: str | None = None) -> tuple[Any, str]:
        """The value and a reason for it, from one judge or else the panel. `part` is a field, or "" for none."""
        orders = [[vote for vote in votes.values() if judge in (None, vote.model)] for votes in self.votes.values()]
        tallied = [tally(votes, answer) for votes in orders if votes]
        verdicts = [verdict.field(part) for verdict in tallied] if part else tallied
        value, count = Counter(verdict.value for verdict in verdicts).most_common(1)[0]
        value = value if count > len(verdicts) / 2 else None
        votes = [vote for verdict in verdicts for vote in verdict.votes]
        agreeing = [vote for vote in votes if vote.value == value] or votes
        return value, next((vote.reason for vote in agreeing if vote.reason), "")


def closed_steps(run: StoredRun) -> dict[str, Prompt]:
    """The steps with a closed answer on which the run has votes."""
    closed = {step: prompt for step, prompt in run.prompts().items() if prompt.answer.closed}
    voted = {vote["step"] for vote in run.records("votes.jsonl")} if closed and run.has("votes.jsonl") else set()
    return {step: prompt for step, prompt in closed.items() if step in voted}


def run_questions(run: StoredRun, step: str, ids: Collection[str] | None = None) -> list[RunQuestion]:
    """The verdicts of a closed step, on all rows or on those of `ids`.

    In a choice among a row's texts, a vote's value is its option's letter in the row's own order, or "none".
    """
    prompt, rules = run.prompts()[step], run.manifest.rules
    items = {(item.id, item.system): item for item in run.items() if ids is None or item.id in ids}
    votes = [v for v in run.records("votes.jsonl") if v["step"] == step and (v["id"], v["system"]) in items]
    calls = _Calls(run, step, prompt, {vote["call"] for vote in votes if vote["call"]})
    rotated = bool(rules and rules.rotations and prompt.answer.options_from)
    places: defaultdict[tuple[str, str, str], list[tuple[list[Record], Content | None]]] = defaultdict(list)
    for own in _together(votes):
        first = own[0]
        subject = ROTATION.sub("", first["subject"]) if rotated else first["subject"]
        places[first["id"], first["system"], subject].append(
            (own, calls.content(items[first["id"], first["system"]], own))
        )
    found: list[RunQuestion] = []
    for (row_id, system, subject), asked in places.items():
        distinct: dict[str | None, RunQuestion] = {}
        answered = next((content for _, content in asked if content), None)
        for own, content in asked:
            content = content or (answered if rotated else None)
            name = f"{subject} ({len(distinct) + 1})".lstrip() if distinct else subject
            new = RunQuestion(row_id, system, items[row_id, system].group, name, content)
            cast = distinct.setdefault(content.key if content else None, new).votes.setdefault(own[0]["subject"], {})
            for vote in own:
                voter = vote["model"], vote["sample"]
                if voter not in cast or cast[voter].status == "skipped":  # --by-judge fills in after --early-stop
                    cast[voter] = _vote(vote, content)
        found += distinct.values()
    return found


def _vote(record: Record, content: Content | None) -> Vote:
    value = record["value"]
    if value is not None and content and content.options:
        value = content.options[ascii_uppercase.index(value)][0]
    return Vote(record["model"], record["sample"], record["status"], value, public_vote(record)["reason"])


def _together(votes: list[Record]) -> Iterator[list[Record]]:
    """A question's votes are neighbours in the file. A judge that votes again begins another question."""
    own: dict[tuple[str, int], Record] = {}
    place = None
    for vote in votes:
        voter, here = (vote["model"], vote["sample"]), (vote["id"], vote["system"], vote["subject"])
        if own and (voter in own or here != place):
            yield list(own.values())
            own = {}
        own[voter], place = vote, here
    if own:
        yield list(own.values())


class _Calls:
    """The requests of one step."""

    def __init__(self, run: StoredRun, step: str, prompt: Prompt, keys: set[str]) -> None:
        self._prompt, self._finder = prompt, InputFinder(prompt)
        # Only a prompt that --pack put in another's place has lists that go along with the entries.
        self._packed = step not in (prompt.name, prompt.ref)
        self._requests = {c["key"]: c["request"] for c in run.records("calls.jsonl") if c.get("key") in keys}
        if lost := keys - self._requests.keys():
            raise Damaged(f"{run.path}, calls.jsonl: the call {min(lost)[:12]} is missing. Get the run again.")

    def content(self, item: Item, votes: list[Record]) -> Content | None:
        replied = [vote for vote in votes if vote["call"]]
        if not replied:
            return None
        vote = next((vote for vote in replied if vote.get("entry")), replied[0])
        request, answer = self._requests[vote["call"]], self._prompt.answer
        *images, last = request["messages"][0]["content"]
        text, frames, entry = last["text"], list(map(_frame, images)), None
        spans = self._finder.spans(text)
        if answer.each:
            text, entry = self._one_entry(text, spans, request["answer"].get("count", 1), vote)
            spans = self._finder.spans(text)
        printed = {
            # A packed prompt names its lists by adding an s.
            (name.removesuffix("s"), plain(text[slice(*span)], self._prompt.inputs.get(name) == "texts"))
            for name, own in spans.items()
            for span in own
            if name != answer.options_from
        }
        inputs = sorted(pair for pair in printed if pair[1])
        options = _options(item, request["answer"])
        listed = sorted((value, one) for value, one in options if value != NONE)
        shown = [[frame.sha256, frame.time, frame.native, frame.end] for frame in frames]
        # It starts with a letter, or a spreadsheet would take some hashes for numbers.
        key = "q" + digest([item.id, inputs, shown, listed, entry, _scale(answer)])[:15]
        return Content(key, text, frames, inputs, options, entry)

    def _one_entry(self, text: str, spans: dict[str, list[Span]], count: int, vote: Record) -> tuple[str, int | None]:
        """The text without the other entries; or, if they are not one to a line, all of it and the entry's number."""
        prompt, each = self._prompt, self._prompt.answer.each or ""
        along = [name for name, kind in prompt.inputs.items() if kind == "texts" and name != prompt.answer.options_from]
        lists = {
            span: lines
            for name in (along if self._packed else [each])
            for span in spans.get(name, ())
            if len(lines := text[slice(*span)].strip().split("\n")) == count
            and (name == each or lines[0].startswith("1. "))
        }
        entries = next((lists[span] for span in spans.get(each, ()) if span in lists), [])
        number = vote.get("entry")
        if not number:  # the whole reply failed, or the entry was asked alone
            subject = " ".join(vote["subject"].split())
            texts = [plain(line, is_list=True) for line in entries]
            fitting = [(len(one), -n) for n, one in enumerate(texts, 1) if subject.endswith(one)]
            number = -max(fitting)[1] if fitting else 1
        if count == 1 or not entries:
            return text, number if count > 1 else None
        for (start, end), lines in sorted(lists.items(), reverse=True):
            text = text[:start] + text[start:end].replace("\n".join(lines), lines[number - 1]) + text[end:]
        return text, None


def _frame(spec: Record) -> Frame:
    native = None if spec["type"] == "image" else spec["type"]
    kept = {name: spec[name] for name in ("sha256", "time", "max_side", "end", "decoder") if name in spec}
    return Frame(**kept, native=native)


def _options(item: Item, answer: Record) -> list[tuple[str, str]]:
    """Options with the same text have the same value, since no one can tell them apart."""
    texts = answer.get("texts", [])
    own = texts[:-1] if answer.get("none_option") else texts
    lists = (one for one in item.values() if isinstance(one, list) and all(isinstance(text, str) for text in one))
    order = next((one for one in lists if sorted(one) == sorted(own)), sorted(own))
    return [(ascii_uppercase[order.index(text)], text) for text in own] + [(NONE, text) for text in texts[len(own) :]]


def _scale(answer: Answer) -> Any:
    parts = {name: _scale(part) for name, part in answer.parts.items()}
    return parts or [answer.type, sorted(answer.options), answer.min, answer.max, bool(answer.none_option)]
