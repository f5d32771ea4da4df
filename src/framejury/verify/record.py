"""Checking a run's record against itself: its files, calls, votes and scores."""

import hashlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from itertools import zip_longest
from typing import Any

import numpy as np

from framejury.judges.opponents import one_sided
from framejury.judges.protocol import harmonic
from framejury.metrics.catalog import Scored
from framejury.models.parsing.reading import read_stored
from framejury.runs.migrations import has_checksums
from framejury.runs.records import Record, images_in, score_record
from framejury.runs.stored import Damaged, StoredRun, checksum
from framejury.runs.summary import CallTotals
from framejury.schemas.answers import Answer
from framejury.schemas.call import Call, Identity, Question, earlier_key, judge_name, request
from framejury.schemas.hashing import digest, normalise
from framejury.schemas.item import CATEGORY, Item
from framejury.schemas.manifest import Rules
from framejury.schemas.score import UNDEFINED, Metric, RowScore, Score
from framejury.schemas.verdict import Place, Reading, Vote
from framejury.stats.pooling import POOLS

# What a replay finds, and how it compares a stored record with a recomputed one.


@dataclass
class Findings:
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


# Checking a run's files against the hashes in its manifest, and the manifest against its checksum.

_FILES = ("items.jsonl", "scores.jsonl", "summary.json")
_OF_JUDGES = ("calls.jsonl", "votes.jsonl")


def check_files(found: Findings, stored: StoredRun) -> None:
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
    raw = stored.document("manifest.json")
    if not has_checksums(manifest) and "checksum" not in raw:
        found.not_checked.append(
            "Not checked, as a manifest of format 1 has no checksum: the versions, the start and finish times, "
            "the warnings, and the settings that change no figure."
        )
    elif raw.get("checksum") != checksum(raw):
        found.problems.append("manifest.json has changed since the run: it does not match its checksum.")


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


# A run's calls and votes: each checked against the other, and then given back to its protocol.

_VOTE = ("id", "system", "step", "subject", "model", "sample")


class RecordedVotes:
    """A voter that sends nothing."""

    def __init__(self, stored: StoredRun, found: Findings, newer_parser: bool) -> None:
        self._stored, self._found, self._newer_parser = stored, found, newer_parser
        self.totals = CallTotals()
        self._calls: dict[str, tuple[Record, Reading]] = {}  # by key: who was asked, and what the reply says
        self._ambiguous: set[str] = set()  # the calls that an older parser may have read in another way
        self._closed = False  # whether any question went to the whole panel
        self._votes: defaultdict[tuple[Any, ...], list[Record]] = defaultdict(list)

    def check_calls(self, rules: Rules) -> None:
        """Check each call against its key, its checksum and the rules, and read it."""
        problems, earlier, strangers = self._found.problems, {}, dict[str, int]()
        models = [normalise(one.model_dump()) for one in filter(None, [*rules.judges, rules.decomposer])]
        for number, line in enumerate(self._stored.lines("calls.jsonl"), 1):
            try:
                call = Call.load(line)
            except ValueError as error:
                problems.append(f"calls.jsonl, line {number}: {str(error).splitlines()[0]}.")
                continue
            asked = json.loads(line)["request"]
            judge = judge_name(asked["model"], asked["label"])
            if not self.totals.add(judge, call, False):
                problems.append(f"calls.jsonl, line {number}: this call is there twice.")
            if {name: asked[name] for name in Identity.model_fields} not in models:
                strangers.setdefault(judge, number)
            who = {"model": judge, "sample": asked["sample"], "attempt": asked["attempt"]}
            self._calls[call.key] = who, read_stored(call.reply, asked, rules.scoring == "weighted")
            answer = Answer.from_spec(asked["answer"])
            self._closed = self._closed or answer.closed
            if self._newer_parser and not (answer.closed and _follows_schema(call.reply.text, answer)):
                self._ambiguous.add(call.key)
            if before := earlier_key(asked):
                earlier[before] = number
        for judge, number in strangers.items():
            problems.append(f"manifest.json: its rules have no model {judge} as calls.jsonl, line {number} asks it.")
        for key in earlier.keys() - self._calls.keys():
            problems.append(f"calls.jsonl: the attempt before line {earlier[key]} is missing (key {key[:12]}).")
        self._found.checked["calls"] = len(self._calls)

    def check_votes(self, rules: Rules) -> None:
        number = 0
        for number, vote in enumerate(self._stored.records("votes.jsonl"), 1):
            self._votes[tuple(vote[name] for name in _VOTE)].append(vote)
            if vote["call"] is not None or vote["status"] == "ok":
                self._check(vote, f"votes.jsonl, line {number} ({about(vote, _VOTE)})")
        self._found.checked["votes"] = number
        if self._closed and self._votes:
            samples = max(key[-1] for key in self._votes) + 1
            self._found.compare("manifest.json, rules", {"samples": rules.samples}, {"samples": samples})

    def rows(self) -> set[tuple[str, str]]:
        """The id and system of each row that has a vote."""
        return {(key[0], key[1]) for key in self._votes}

    def failed_calls(self) -> range:
        """A vote that got no reply does not show whether it shared its call, so the count may not be exact."""
        failed = [vote for votes in self._votes.values() for vote in votes if vote["status"] not in ("ok", "skipped")]
        least = len({vote["call"] for vote in failed if vote["call"] and not vote.get("entry")})
        most = len({vote["call"] for vote in failed if vote["call"]}) + sum(not vote["call"] for vote in failed)
        return range(least, most + 1)

    async def vote(self, judge: Identity, question: Question, sample: int, place: Place) -> Vote:
        """The recorded vote, provided that its call asks just what the stored prompt and row now ask."""
        if not place.entries:
            return self._recorded(judge, question, sample, place, None)
        places = enumerate((place._replace(subject=subject) for subject in place.entries), 1)
        return Vote(judge.name, sample, "ok", [self._recorded(judge, question, sample, one, n) for n, one in places])

    def _check(self, vote: Record, place: str) -> None:
        if vote["call"] not in self._calls:
            self._found.problems.append(
                f"{place}: its call {str(vote['call'])[:12]} is missing from calls.jsonl, or edited."
            )
            return
        who, reading = self._calls[vote["call"]]
        self._found.expect(place, vote, who)
        if vote.get("entry") and isinstance(reading.value, list):  # or else the whole reply failed
            reading = reading.value[vote["entry"] - 1]
        if not self._newer_parser:
            self._found.expect(place, vote, reading._asdict())
        elif vote["call"] not in self._ambiguous:
            self._found.expect(place, vote, {"status": reading.status, "value": reading.value})
        elif not same([vote["status"], vote["value"]], [reading.status, reading.value]):
            change = {"recorded": vote["value"], "recorded_status": vote["status"], "now": reading.value}
            self._found.read_differently.append({n: vote[n] for n in _VOTE} | change | {"now_status": reading.status})

    def _recorded(self, judge: Identity, question: Question, sample: int, place: Place, entry: int | None) -> Vote:
        # Two questions may share a subject, and a vote that got no reply does not show which it was for.
        for vote in sorted(self._votes.get((*place[:4], judge.name, sample), ()), key=lambda vote: not vote["call"]):
            asked = digest(request(judge, question, sample, vote["attempt"]))
            if vote["call"] in (None, asked) and vote.get("entry") in (None, entry):
                if "choice" in vote:
                    texts = dict(zip(question.answer.options, question.answer.texts or (), strict=False))
                    self._found.expect(
                        f"votes.jsonl ({about(vote, _VOTE)})", vote, {"choice": texts.get(vote["value"])}
                    )
                return Vote(**{field.name: vote[field.name] for field in fields(Vote) if field.name in vote})
        where = about(place._asdict() | {"model": judge.name, "sample": sample}, _VOTE)
        self._found.problems.append(f"votes.jsonl: no recorded vote answers the question for {where}.")
        return Vote(judge.name, sample, "error")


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


# Checking row scores that no protocol recomputes: those of overlap metrics, and any that are taken as stored.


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
            found.problems.append(f"{_place(number, row)}: items.jsonl has no such row in group {row.group!r}.")
        elif (category := categories[row.id, row.system]) != row.category:
            found.problems.append(f"{_place(number, row)}: items.jsonl has it in the category {category!r:.60}.")
        elif row.metric not in names:
            found.problems.append(f"{_place(number, row)}: manifest.json has no such metric.")
        elif seen[key] > 1:
            found.problems.append(f"{_place(number, row)}: this score is there twice.")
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
            found.problems.append(f"{_place(number, row)}: the value {score.value} has the status {score.status!r}.")
        elif metric.harmonic_of:
            due = harmonic(*(by_place.get((row.id, row.system, row.rater, n), UNDEFINED) for n in metric.harmonic_of))
        elif score.games:
            due = score._replace(value=Score.against(dict(score.games)).value)
        elif score.value is not None and score.counts and metric.pooling in ("pooled", "meteor"):
            counts = np.array(score.counts, dtype=np.float64)
            if metric.pooling == "pooled" and counts[1::2].any():  # a row's rate leaves out a class that it lacks
                counts = counts.reshape(-1, 2)[counts[1::2] != 0].ravel()
            due = score._replace(value=float(POOLS[metric.pooling](counts)))
        if due != score:
            ours = row._replace(score=due._replace(flags=score.flags))
            found.compare(_place(number, row), score_record(row), score_record(ours))


def check_recomputed(
    found: Findings, scores: Sequence[RowScore], items: Sequence[Item], scored: Scored
) -> list[Metric]:
    """Compare the stored scores with those of a family of metrics. Returns its metrics, at each level."""
    rows = {(item.id, item.system): n for n, item in enumerate(items)}
    levels = dict.fromkeys(item.get("level", "").strip() for item in items)
    metrics = {metric.at(level): column for level in levels for metric, column in scored.scores.items()}
    columns = {metric.name: column for metric, column in metrics.items()}
    found.checked["scores"] = 0
    for number, row in enumerate(scores, 1):
        if row.metric in columns and (row.id, row.system) in rows:
            found.checked["scores"] += 1
            if (due := columns[row.metric][rows[row.id, row.system]]) != row.score:
                found.compare(_place(number, row), score_record(row), score_record(row._replace(score=due)))
    return list(metrics)


def _place(number: int, row: RowScore) -> str:
    return f"scores.jsonl, line {number} (id {row.id!r:.60}, system {row.system!r:.60}, metric {row.metric!r:.60})"
