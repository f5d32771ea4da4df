"""A run's calls and votes: each checked against the other, and then given back to its protocol."""

import json
from collections import defaultdict
from dataclasses import fields
from typing import Any

from framejury.execution.replay_findings import Findings, about, same
from framejury.parsing.reading import read_stored
from framejury.runs.call_totals import CallTotals
from framejury.runs.records import Record
from framejury.runs.stored import StoredRun
from framejury.schemas.answers import Answer
from framejury.schemas.call import Call, Identity, Question, earlier_key, judge_name, request
from framejury.schemas.hashing import digest, normalise
from framejury.schemas.manifest import Rules
from framejury.schemas.verdict import Place, Reading, Vote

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
