"""Structured output through instructor: it writes the schema and the re-ask, and our parser says when to stop."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import instructor
from instructor.core import IncompleteOutputException
from openai.types import CompletionUsage
from openai.types.chat import ChatCompletion

from framejury.models.attempts import REASKS, Attempts, CutPrompt
from framejury.models.faults import Unanswered
from framejury.schemas.answers import BRIEF, Answer

# Buys one attempt, given the turns that follow the question and the response format.
Request = Callable[[list[dict[str, Any]], dict[str, Any]], Awaitable[None]]


@dataclass
class _Exchange:
    attempts: Attempts
    cap: int | None
    request: Request
    history: list[str]  # unreadable replies from the cache, retold so that the re-ask follows them
    error: Exception | None = None


async def converse(attempts: Attempts, cap: int | None, request: Request) -> None:
    """Buy attempts until the vote is settled."""
    told = zip(attempts.calls, attempts.readings, strict=True)
    history = [call.reply.text for call, reading in told if reading.status == "unreadable"][-REASKS:]
    exchange = _Exchange(attempts, cap, request, history)
    # instructor ends early if it accepts JSON that our parser finds ambiguous; the loop then asks afresh.
    while attempts.wants_more(cap):
        try:
            await _CLIENT.create(
                response_model=_prepared(attempts.question.answer.response_model()),
                # A stand-in: the question and its frames are built only while a call is in flight.
                messages=[{"role": "user", "content": "question"}],
                max_retries=100,
                strict=True,
                exchange=exchange,
            )
        except IncompleteOutputException:
            if exchange.error:
                raise exchange.error from None


def format_in_words(answer: Answer) -> str:
    """What the schema would have said. It follows the question, after a blank line, in a request that has no schema."""
    one = answer.single()
    reason = '"reason": <a short explanation, as a string>, ' if one.reason else ""
    shape = f'{{{reason}"answer": {_value_in_words(one)}}}'
    if not answer.each:
        return f"Reply with one JSON object and nothing else, in this form:\n{shape}"
    keys = '"1"' if answer.count == 1 else f'each number from "1" to "{answer.count}"'
    return (
        f'Reply with one JSON object and nothing else. Its only key is "answer", which holds an object with {keys} '
        f"as a key. Under each number, answer for the entry of that number, in this form:\n{shape}"
        + (f"\nThe length of a reason: {BRIEF}" if one.reason else "")
    )


def _value_in_words(answer: Answer) -> str:
    def quoted(name: str) -> str:
        return json.dumps(name, ensure_ascii=False)

    if parts := answer.parts:
        return "{" + ", ".join(f"{quoted(name)}: {_value_in_words(part)}" for name, part in parts.items()) + "}"
    return {
        "bool": "<true or false>",
        "choice": f"<one of {', '.join(map(quoted, answer.spellings))}>",
        "scale": f"<a whole number from {answer.min} to {answer.max}>",
        "list": "<a list of strings>" if answer.count is None else f"<a list of strings, exactly {answer.count} long>",
        "text": "<your text, as a string>",
    }[answer.type]


@cache
def _prepared(model: Any) -> Any:
    """Left to itself, instructor derives a class and writes its schema anew for every call."""
    prepared = instructor.response_schema(model)
    schema = json.dumps(prepared.model_json_schema())
    prepared.model_json_schema = staticmethod(lambda: json.loads(schema))
    return prepared


async def _completion(*, exchange: _Exchange, messages: list[Any], response_format: Any, **_: Any) -> Any:
    attempts = exchange.attempts
    if exchange.history:
        return _as_completion(exchange.history.pop(0))
    try:
        await exchange.request([{"role": m["role"], "content": m["content"]} for m in messages[1:]], response_format)
    except Exception as error:  # instructor would log and wrap it
        exchange.error = Unanswered("too-long", str(error)) if isinstance(error, CutPrompt) else error
        raise IncompleteOutputException from None
    reading = attempts.readings[-1]
    if reading.status == "ok" and not (attempts.judge.settings.get("logprobs") or attempts.question.answer.each):
        reason = {"reason": reading.reason or ""} if attempts.question.answer.reason else {}
        return _as_completion(json.dumps({**reason, "answer": reading.value}))
    if reading.status == "unreadable" and attempts.wants_more(exchange.cap):
        return _as_completion(attempts.calls[-1].reply.text)
    raise IncompleteOutputException  # the one exception that instructor takes as "stop", in silence


def _as_completion(text: str) -> Any:
    message = {"role": "assistant", "content": text.strip() or "(no reply)"}
    choice = {"index": 0, "finish_reason": "stop", "message": message}
    # Without a usage, instructor would import all of the anthropic package to look for one, which takes seconds.
    usage = CompletionUsage(prompt_tokens=0, completion_tokens=0, total_tokens=0)
    return ChatCompletion(id="", object="chat.completion", created=0, model="", choices=[choice], usage=usage)


# JSON_SCHEMA mode leaves the messages alone; the other JSON modes add a system prompt.
_CLIENT = instructor.from_litellm(_completion, mode=instructor.Mode.JSON_SCHEMA)
