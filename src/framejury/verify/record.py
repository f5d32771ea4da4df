"""Replay's first level: checking a run's record against itself. It holds whatever methods made the run."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from framejury.judges.opponents import one_sided
from framejury.judges.protocol import harmonic
from framejury.judges.vote import decide
from framejury.models.parsing.reading import PARSER_VERSION, read_stored
from framejury.prompts.prompt import Prompt
from framejury.runs.migrations import has_checksums
from framejury.runs.records import Record, images_in, score_record
from framejury.runs.stored import Damaged, StoredRun
from framejury.runs.summary import CallTotals
from framejury.schemas.answers import Answer
from framejury.schemas.call import Call, Identity, earlier_key, judge_name
from framejury.schemas.hashing import digest, normalise
from framejury.schemas.item import CATEGORY, Item
from framejury.schemas.manifest import Rules
from framejury.schemas.score import UNDEFINED, Metric, RowScore, Score
from framejury.schemas.verdict import Asked, Reading
from framejury.stats.pooling import POOLS

VOTE = ("id", "system", "step", "subject", "model", "sample")  # the fields that say which vote it is
_FILES = ("items.jsonl", "scores.jsonl", "summary.json")
_OF_JUDGES = ("calls.jsonl", "votes.jsonl")
_NOT_FROM_COUNTS = ("mean", "sacrebleu")  # sacreBLEU smooths one sentence otherwise than a corpus


@dataclass
class Findings:
    """What a replay finds."""

    checked: dict[str, int] = field(default_factory=dict)
    not_checked: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    read_differently: list[Record] = field(default_factory=list)

    def compare(self, place: str, stored: Record, ours: Record) -> None:
        # By the stored fields, since a later release may add some.
        changes = [
            f"{n} is {v!r:.300}, but recomputes as {ours.get(n)!r:.300}"
            for n, v in stored.items()
            if not same(v, ours.get(n))
        ]
        if changes:
            self.problems.append(f"{place}: {'; '.join(changes[:3])}.")

    def expect(self, place: str, stored: Record, ours: Record) -> None:
        """Compare by our fields, for when only some of the stored ones can be recomputed."""
        self.compare(place, {name: stored.get(name) for name in ours}, ours)

    def compare_all(self, place: str, stored: Iterable[Record], ours: Iterable[Record], names: tuple[str, ...]) -> None:
        for number, (then, now) in enumerate(zip_longest(stored, ours), 1):
            if then is None or now is None or any(then[name] != now[name] for name in names):
                found, due = (about(record, names) if record else "nothing" for record in (then, now))
                self.problems.append(f"{place} {number}: holds {found}, where the run gives {due}.")
                return  # all that follows is out of step too
            if then != now:
                self.compare(f"{place} {number} ({about(now, names)})", then, now)


def about(record: Record, names: Iterable[str]) -> str:
    return ", ".join(f"{name} {record[name]!r:.60}" for name in names if record[name] != "")


def same(one: Any, other: Any) -> bool:
    """Equal, but for the last digits of floats, which differ between processors."""
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-12)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[name], other[name]) for name in one)
    return bool(one == other)


def check_files(found: Findings, stored: StoredRun) -> None:
    """The files against the hashes in the manifest, and the manifest against its checksum."""
    manifest = stored.manifest
    needed = _FILES + _OF_JUDGES if manifest.rules else _FILES
    images = set(manifest.images)
    for name in dict.fromkeys([*needed, *manifest.hashes]):
        try:
            if stored.sha256(name) != manifest.hashes.get(name):
                found.problems.append(_changed(name))
            if manifest.rules and name not in needed and not name.startswith("prompts/"):
                images.update(image for row in stored.records(name) for image in images_in(row))
        except Damaged as error:
            found.problems += [] if str(error) in found.problems else [str(error)]
    _check_images(found, stored, sorted(images))
    if stored.manifest_changed:
        found.problems.append("manifest.json has changed since the run: it does not match its checksum.")
    elif not has_checksums(manifest):
        found.not_checked.append(
            "Not checked, as a manifest of format 1 has no checksum: the versions, the start and finish times, "
            "the warnings, and the settings that change no figure."
        )


def _check_images(found: Findings, stored: StoredRun, names: list[str]) -> None:
    hashed = has_checksums(stored.manifest)
    for name in names:
        try:
            content = stored.content(name)
        except Damaged as error:
            found.problems.append(str(error))
            continue
        if hashed and hashlib.sha256(content).hexdigest() != stored.manifest.images.get(name):
            found.problems.append(_changed(name))
    if names and hashed:
        found.checked["images"] = len(names)
    elif names:
        found.not_checked.append("The content of images/ is not checked, as a run of format 1 has no hashes of it.")


def _changed(name: str) -> str:
    return f"{name} has changed since the run: its hash is not the one in manifest.json."


class _Seen(NamedTuple):
    """What the checks need to know of one call."""

    who: Record
    reading: Reading  # by today's parser
    is_ambiguous: bool  # an older parser may have read it in another way
    options: dict[str, str]  # the text that each letter stands for
    messages: str  # their digest
    packed_text: str  # empty, unless it asks about many entries


class Evidence:
    """A run's calls, votes and questions, each checked against the one before."""

    def __init__(self, stored: StoredRun, found: Findings) -> None:
        self._stored, self._found = stored, found
        self._same_parser = stored.manifest.versions.get("parser") == PARSER_VERSION
        self._calls: dict[str, _Seen] = {}
        self.totals = CallTotals()
        self.questions: list[Asked] = []

    def check(self, rules: Rules, prompts: Mapping[str, Prompt], items: Sequence[Item]) -> None:
        found, rows = self._found, {(item.id, item.system) for item in items}
        self._check_calls(rules)
        number = 0
        for number, vote in enumerate(self._stored.records("votes.jsonl"), 1):
            self._check_vote(vote, f"votes.jsonl, line {number} ({about(vote, VOTE)})")
        self.questions = list(self._stored.questions())
        for asked in self.questions:
            self._check_question(asked, prompts[asked.step])
        found.checked |= {"calls": len(self._calls), "votes": number, "questions": len(self.questions)}
        for one, system in sorted({(asked.id, asked.system) for asked in self.questions} - rows):
            found.problems.append(f"votes.jsonl: items.jsonl has no id {one!r} of system {system!r}.")
        if closed := [asked for asked in self.questions if prompts[asked.step].answer.closed]:
            samples = max(vote.sample for asked in closed for vote in asked.votes) + 1
            found.compare("manifest.json, rules", {"samples": rules.samples}, {"samples": samples})

    def check_account(self, calls: dict[str, int], spent: float | None) -> None:
        """No record says which replies came from the cache, so summary.json is held to what the calls allow."""
        totals, problems = self.totals, self._found.problems
        if calls["sent"] + calls["cached"] != totals.cached or min(calls.values()) < 0:
            problems.append(f"summary.json: calls is {calls}, but calls.jsonl holds {totals.cached}.")
        # A vote that got no reply does not show whether it shared its call, so the count may not be exact.
        failed = [vote for asked in self.questions for vote in asked.votes if vote.status not in ("ok", "skipped")]
        least = len({vote.call for vote in failed if vote.call and not vote.entry})
        most = len({vote.call for vote in failed if vote.call}) + sum(not vote.call for vote in failed)
        if not least <= calls["failed"] <= most:
            problems.append(f"summary.json: its count of failed calls, {calls['failed']}, is not that of votes.jsonl.")
        if not (calls["sent"] and calls["cached"]):
            due = totals.total if calls["sent"] else 0.0
            self._found.compare("summary.json", {"cost_usd": spent}, {"cost_usd": due})
        elif totals.total is not None and (spent is None or not 0 <= spent <= totals.total + 1e-9):
            problems.append(f"summary.json: cost_usd is {spent}, but all the calls cost {totals.total}.")

    def _check_calls(self, rules: Rules) -> None:
        """Each call against its key, its checksum and the rules."""
        problems, earlier, strangers = self._found.problems, {}, dict[str, int]()
        models = [normalise(one.model_dump()) for one in filter(None, [*rules.judges, rules.decomposer])]
        for number, line in enumerate(self._stored.lines("calls.jsonl"), 1):
            try:
                call = Call.load(line)
            except ValueError as error:
                problems.append(f"calls.jsonl, line {number}: {str(error).splitlines()[0]}.")
                continue
            asked = json.loads(line)["request"]
            judge, answer = judge_name(asked["model"], asked["label"]), Answer.from_spec(asked["answer"])
            if not self.totals.add(judge, call, False):
                problems.append(f"calls.jsonl, line {number}: this call is there twice.")
            if {name: asked[name] for name in Identity.model_fields} not in models:
                strangers.setdefault(judge, number)
            self._calls[call.key] = _Seen(
                {"model": judge, "sample": asked["sample"], "attempt": asked["attempt"]},
                read_stored(call.reply, asked, rules.scoring == "weighted"),
                not (self._same_parser or (answer.closed and _follows_schema(call.reply.text, answer))),
                dict(zip(answer.options, answer.texts, strict=False)),
                digest(asked["messages"]),
                asked["messages"][0]["content"][-1]["text"] if answer.each else "",
            )
            if before := earlier_key(asked):
                earlier[before] = number
        for judge, number in strangers.items():
            problems.append(f"manifest.json: its rules have no model {judge} as calls.jsonl, line {number} asks it.")
        for key in earlier.keys() - self._calls.keys():
            problems.append(f"calls.jsonl: the attempt before line {earlier[key]} is missing (key {key[:12]}).")

    def _check_vote(self, vote: Record, place: str) -> None:
        """A vote against its reply."""
        found = self._found
        if vote["call"] is None and vote["status"] != "ok":
            found.expect(place, vote, {"value": None})
            return
        if not (call := self._calls.get(vote["call"])):
            found.problems.append(f"{place}: its call {str(vote['call'])[:12]} is missing from calls.jsonl, or edited.")
            return
        found.expect(place, vote, call.who | ({"choice": call.options.get(vote["value"])} if "choice" in vote else {}))
        reading = call.reading
        if vote.get("entry") and isinstance(reading.value, list):  # or else the whole reply failed
            reading = reading.value[vote["entry"] - 1]
        if not self._same_parser:  # it may word the reason in another way
            reading = reading._replace(reason=vote["reason"])
        if not call.is_ambiguous:
            found.expect(place, vote, reading._asdict())
        elif not same([vote["status"], vote["value"]], [reading.status, reading.value]):
            change = {"recorded": vote["value"], "recorded_status": vote["status"], "now": reading.value}
            found.read_differently.append({name: vote[name] for name in VOTE} | change | {"now_status": reading.status})

    def _check_question(self, asked: Asked, prompt: Prompt) -> None:
        """Its verdict against its votes, and its inputs against what its calls asked."""
        verdict, place = decide(asked.votes, prompt.answer, asked.orders), question_place(asked)
        stored = {"prompt": asked.prompt, "verdict": asked.verdict, "status": asked.status}
        self._found.compare(place, stored, {"prompt": prompt.ref, "verdict": verdict.value, "status": verdict.status})
        if any(key not in self._calls for vote in asked.votes for key in vote.calls):
            self._found.problems.append(f"{place}: one of its attempts is missing from calls.jsonl.")
        if asked.recovered:  # its inputs were taken from its calls
            return
        for rotation in {vote.rotation for vote in asked.votes}:
            keys = {vote.call for vote in asked.votes if vote.rotation == rotation}
            calls = [self._calls[key] for key in keys if key and key in self._calls]
            if calls and not _was_asked(prompt, _as_shown(asked, prompt.answer, rotation), calls):
                self._found.problems.append(f"{place}: its prompt and inputs do not give the text of its calls.")


def question_place(asked: Asked) -> str:
    return f"The question for {about(asked.place._asdict(), VOTE[:4])}"


def _as_shown(asked: Asked, answer: Answer, rotation: int) -> Record:
    """A question's inputs, with its options in the order of one rotation."""
    if not (asked.orders and answer.options_from):
        return asked.inputs
    options = asked.inputs[answer.options_from]
    return asked.inputs | {answer.options_from: [options[index] for index in asked.orders[rotation]]}


def _was_asked(prompt: Prompt, inputs: Record, calls: Iterable[_Seen]) -> bool:
    """A call about many entries shows the others too, so it need only hold each of this one's texts."""
    question = prompt.render(inputs)
    texts = [text for value in inputs.values() for text in (value if isinstance(value, list) else [value])]
    printed = (text for text in texts if isinstance(text, str) and text in question.text)
    messages, wanted = digest(question.messages()), list(printed) if prompt.answer.each else []
    return all(
        all(text in call.packed_text for text in wanted) if call.packed_text else call.messages == messages
        for call in calls
    )


def _follows_schema(text: str, answer: Answer) -> bool:
    """Every parser reads such a reply alike, so a vote that differs from it was edited."""
    try:
        reply = json.loads(text)
        if answer.each and isinstance(reply, dict):
            reply.pop("reason", None)  # the entries have their own, and no parser reads one for the whole list
        answer.response_model().model_validate_json(json.dumps(reply), strict=True)
    except (ValueError, RecursionError):
        return False
    return True


def check_rows(
    found: Findings, scores: Sequence[RowScore], items: Sequence[Item], metrics: Sequence[Metric], complete: bool
) -> None:
    """Each score is of a row of items.jsonl. If `complete`, each row has a score on each metric of its level."""
    groups = {(item.id, item.system): item.group for item in items}
    categories = {(item.id, item.system): item.get(CATEGORY) for item in items}
    if len(groups) < len(items):
        found.problems.append("items.jsonl holds a row twice.")
    names, seen = {metric.name for metric in metrics}, Counter[tuple[str, str, str | None, str]]()
    for number, row in enumerate(scores, 1):
        seen[key := (row.id, row.system, row.rater, row.metric)] += 1
        if groups.get((row.id, row.system)) != row.group:
            found.problems.append(f"{score_place(number, row)}: items.jsonl has no such row in group {row.group!r}.")
        elif (category := categories[row.id, row.system]) != ([name for name, _ in row.categories] or row.category):
            found.problems.append(f"{score_place(number, row)}: items.jsonl has it in the category {category!r:.60}.")
        elif row.metric not in names:
            found.problems.append(f"{score_place(number, row)}: manifest.json has no such metric.")
        elif seen[key] > 1:
            found.problems.append(f"{score_place(number, row)}: this score is there twice.")
    levels = any(metric.level for metric in metrics)
    for item in items if complete else ():
        level = str(item.get("level", "")).strip() if levels else ""
        due = [metric.name for metric in metrics if metric.level == level and not metric.probability_of]
        if lacking := [name for name in due if (item.id, item.system, None, name) not in seen]:
            found.problems.append(f"scores.jsonl has no {lacking[0]} for id {item.id!r} of system {item.system!r}.")


def check_values(found: Findings, scores: Sequence[RowScore], metrics: Sequence[Metric]) -> None:
    """A value fits its status and its counts, and a harmonic mean its two parts."""
    found.problems += (f"scores.jsonl, {problem}" for problem in one_sided(scores))
    by_name = {metric.name: metric for metric in metrics}
    parts = {part for metric in metrics for part in metric.harmonic_of or ()}
    by_place = {(row.id, row.system, row.rater, row.metric): row.score for row in scores if row.metric in parts}
    for number, row in enumerate(scores, 1):
        score = due = row.score
        if not (metric := by_name.get(row.metric)):
            continue
        if (score.value is None) == (score.status == "ok"):
            found.problems.append(
                f"{score_place(number, row)}: the value {score.value} has the status {score.status!r}."
            )
        elif metric.harmonic_of:
            due = harmonic(*(by_place.get((row.id, row.system, row.rater, n), UNDEFINED) for n in metric.harmonic_of))
            due = due._replace(parts=score.parts)
        elif score.games:
            due = score._replace(value=Score.against(dict(score.games)).value)
        elif score.value is not None and score.counts and metric.pooling not in _NOT_FROM_COUNTS:
            counts = np.array(score.counts, dtype=np.float64)
            if metric.pooling == "pooled" and counts[1::2].any():  # a row's rate leaves out a class that it lacks
                counts = counts.reshape(-1, 2)[counts[1::2] != 0].ravel()
            due = score._replace(value=float(POOLS[metric.pooling](counts)))
        if due != score:
            ours = row._replace(score=due._replace(flags=score.flags))
            found.compare(score_place(number, row), score_record(row), score_record(ours))


def score_place(number: int, row: RowScore) -> str:
    return f"scores.jsonl, line {number} (id {row.id!r:.60}, system {row.system!r:.60}, metric {row.metric!r:.60})"
