"""The attempts at one vote, and the rule for when another is worth buying."""

from dataclasses import replace
from typing import Any

from framejury.models.context_size import cut_prompt
from framejury.parsing.reading import entries, read
from framejury.schemas.call import Call, Identity, Question, Reply, request
from framejury.schemas.hashing import digest
from framejury.schemas.verdict import Reading, Vote
from framejury.schemas.versions import version

REASKS = 2

KeptReadings = dict[tuple[str, str], Reading]  # by a call's key and its reply's text; they overrule the parser


class Attempts:
    """The replies so far to one question. Each entry of an `each` question keeps its first clear answer."""

    def __init__(
        self, judge: Identity, question: Question, sample: int, weighted: bool, kept: KeptReadings | None = None
    ) -> None:
        self.judge, self.question, self.sample, self._weighted = judge, question, sample, weighted
        self._kept = kept
        self.calls: list[Call] = []
        self.readings: list[Reading] = []
        self.key = digest(self.next_request())  # of the next attempt
        self._forgiven, self._bought = 0, False
        self._votes: list[Vote] = []  # one for each entry, or else just one

    def next_request(self) -> dict[str, Any]:
        return request(self.judge, self.question, self.sample, len(self.calls))

    @property
    def answered(self) -> bool:
        return bool(self.readings) and all(vote.status == "ok" for vote in self._votes)

    @property
    def was_cut(self) -> bool:
        """Whether the last reply is to a prompt that the server cut."""
        return bool(self.readings) and self.readings[-1].status == "too-long" and not self.judge.local

    def add(self, call: Call, bought: bool = False) -> None:
        self.calls.append(call)
        self._bought, cut = bought, self.cut(call.reply)
        kept = self._kept.get((call.key, call.reply.text)) if self._kept else None
        reading = kept or cut or read(call.reply, self.question.text, self.question.answer, self._weighted)
        self.readings.append(reading)
        self._votes = self._with(reading, None if cut else call.key, len(self.calls) - 1)
        if not self.answered:
            self.key = digest(self.next_request())

    def forgive(self) -> None:
        """Start the allowance afresh, as --retry-failed does. The attempts so far are kept."""
        self._forgiven = len(self.calls)

    def wants_more(self, cap: int | None) -> bool:
        statuses = [reading.status for reading in self.readings[self._forgiven :]]
        if self.answered or not statuses:
            return not self.answered
        if statuses[-1] == "cut-off":
            return _has_more_room(cap, self.calls[-1].reply)
        if self.was_cut:  # each command asks once, as the server's context may have grown since the last
            return not self._bought
        return statuses[-1] == "unreadable" and not self.judge.repeats_itself and statuses.count("unreadable") <= REASKS

    def vote(self, instead: Reading | None = None) -> Vote:
        """The vote so far, with `instead` for what is unanswered. For `each`, its value is a Vote for each entry."""
        votes = self._with(instead, None, 0) if instead else self._votes
        if not self.question.answer.each:
            return votes[0]
        failed = next((vote for vote in votes if vote.status != "ok"), None)
        whole = failed or Vote(self.judge.name, self.sample, "ok")
        call = self.calls[-1].key if self.calls else None
        return replace(whole, value=votes, call=call, attempt=max(len(self.calls) - 1, 0), entry=None)

    def cut(self, reply: Reply) -> Reading | None:
        """The reading of a reply to a prompt that the server cut. A folder of version 1 stays as it was."""
        if self.judge.local or version("rows") == 1:
            return None
        cut = cut_prompt(self.question.text, reply, self.judge.model, self.judge.settings.get("num_ctx"))
        return Reading("too-long", reason=cut) if cut else None

    def _with(self, reading: Reading, call: str | None, attempt: int) -> list[Vote]:
        answer, clear = self.question.answer, {vote.entry: vote for vote in self._votes if vote.status == "ok"}
        parts = enumerate(entries(reading, answer), 1) if answer.each else [(None, reading)]
        keys = tuple(one.key for one in self.calls)
        return [clear.get(n) or Vote(self.judge.name, self.sample, *one, call, attempt, n, keys) for n, one in parts]


def _has_more_room(cap: int | None, cut: Reply) -> bool:
    if cap is None:
        return cut.max_tokens is not None
    return cap > (cut.max_tokens or cut.output_tokens or 0)
