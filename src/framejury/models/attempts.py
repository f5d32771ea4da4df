"""The attempts at one vote, and the rule for when another is worth buying, as when a server has cut the prompt."""

import re
from dataclasses import replace
from typing import Any

from framejury.models.parsing.reading import entries, read
from framejury.schemas.call import Call, Identity, Question, Reply, request
from framejury.schemas.hashing import digest
from framejury.schemas.verdict import Reading, Vote

REASKS = 2

_SMALLEST_ASKED = 8192
_REPLY_ROOM = 2048  # tokens, without --max-tokens
_FRAME_ROOM = 1024
_SMALLEST_CONTEXT = 512
_NEAR = 16  # tokens that a server may keep back, or add, when it cuts
_BEYOND_DOUBT = 2000  # a smaller count may be a server's constant, or only what followed a cached start

# A word, a mark, or a few characters of another script. No tokenizer in use joins many of these.
_PIECE = re.compile(r"[\u3040-\u9fff]{1,3}|[!-~]?[A-Za-z0-9'_]+|[^\s!-~]{1,12}|[!-~][^\w\s]*")
_ACCENTED = re.compile(r"[\u00c0-\u024f\u0300-\u036f\u1e00-\u1eff\u2019]")


def is_ollama(model: str) -> bool:
    """Whether the model is asked through Ollama's own API, where a request may choose its context."""
    return model.startswith(("ollama/", "ollama_chat/"))


def size_for(question: Question, turns: list[Any], cap: int | None) -> int:
    """A context with room to spare. It is a power of two, as Ollama loads the model again for each new size."""
    text = question.text + "".join(str(turn["content"]) for turn in turns)
    light = len(re.findall(r"[A-Za-z ]", text))  # any other byte may be a token of its own
    tokens = light // 3 + len(text.encode(errors="replace")) - light
    tokens += len(question.frames) * _FRAME_ROOM + (cap or _REPLY_ROOM)
    return max(1 << tokens.bit_length(), _SMALLEST_ASKED)


def with_context(settings: dict[str, Any], size: int) -> dict[str, Any]:
    """Ollama's settings, where the user's own stay. A recent server then refuses what it would have cut."""
    return {"num_ctx": size, **settings, "extra_body": {"truncate": False, **settings.get("extra_body", {})}}


def cut_prompt(text: str, reply: Reply, model: str, context: int | None = None) -> str | None:
    """What to tell the user, if the tokens that a server reports show that it read only a part of `text`.

    `context` is the size that was asked for. It needs no tokenizer, so a cached reply can be checked too.
    """
    count, cap = reply.input_tokens or 0, reply.max_tokens or 0  # some servers keep room for the reply
    if count < _SMALLEST_CONTEXT - _NEAR // 2 or (reply.cached_tokens or 0) > count:  # some count the cached part apart
        return None
    # Ollama fills its context to the last token, which shows even a cut that is too slight for an estimate.
    full = is_ollama(model) and (count == context or (count >= 2048 and count.bit_count() == 1))
    at_a_limit = _is_a_context(count, context) or (count > 1024 and _is_a_context(count + cap, context))
    if not (full or (at_a_limit and count < _fewest_tokens(text)) or _BEYOND_DOUBT <= count < _fewest_tokens(text) / 2):
        return None
    setting = (
        "Raise num_ctx in the model's params, if the model can hold more"
        if is_ollama(model)
        else "Raise the server's context: OLLAMA_CONTEXT_LENGTH or num_ctx for Ollama, --ctx-size for llama.cpp, "
        "--max-model-len for vLLM"
    )
    return f"the server cut the prompt to {count:,} tokens to fit its context. {setting}"


def _fewest_tokens(text: str) -> float:
    """Fewer than any tokenizer would make of it. Frames only add to the count."""
    return 0.95 * len(_PIECE.findall(_ACCENTED.sub("a", text)))


def _is_a_context(count: int, asked: int | None) -> bool:
    """Whether it is near a size that contexts have, or half of one, which is what some servers keep."""
    sizes = [_SMALLEST_CONTEXT, round(count / 1024) * 1024, max(round(count, -3), _BEYOND_DOUBT)]
    return any(abs(count - size) <= _NEAR for size in [*sizes, *([asked, asked // 2] if asked else [])])


class Attempts:
    """The replies so far to one question. Each entry of an `each` question keeps its first clear answer."""

    def __init__(self, judge: Identity, question: Question, sample: int, weighted: bool) -> None:
        self.judge, self.question, self.sample, self._weighted = judge, question, sample, weighted
        self.calls: list[Call] = []
        self.readings: list[Reading] = []
        self.key = digest(self.next_request())  # of the next attempt
        self.answered = False
        self._forgiven, self._bought = 0, False
        self._votes: list[Vote] = []  # one for each entry, or else just one

    def next_request(self) -> dict[str, Any]:
        return request(self.judge, self.question, self.sample, len(self.calls))

    @property
    def was_cut(self) -> bool:
        """Whether the last reply is to a prompt that the server cut."""
        return bool(self.readings) and self.readings[-1].status == "too-long" and not self.judge.local

    def add(self, call: Call, bought: bool = False) -> None:
        self.calls.append(call)
        self._bought, cut = bought, self.cut(call.reply)
        reading = cut or read(call.reply, self.question.text, self.question.answer, self._weighted)
        self.readings.append(reading)
        self._votes = self._with(reading, None if cut else call.key, len(self.calls) - 1)
        self.answered = all(vote.status == "ok" for vote in self._votes)
        if not self.answered:
            self.key = digest(self.next_request())

    def forgive(self) -> None:
        """Start the allowance afresh, as --retry-failed does. The attempts so far are kept."""
        self._forgiven = len(self.calls)

    def wants_more(self, cap: int | None) -> bool:
        if self.answered or not (statuses := [reading.status for reading in self.readings[self._forgiven :]]):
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
        """The reading of a reply to a prompt that the server cut."""
        if self.judge.local:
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
