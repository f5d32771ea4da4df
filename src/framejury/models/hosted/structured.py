"""Structured output through instructor: it writes the schema and the re-ask, and our parser says when to stop."""

import json
import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

import instructor
from instructor.core import InstructorRetryException, ResponseParsingError
from tenacity import AsyncRetrying, retry_if_exception_type

from framejury.models.attempts import REASKS, Attempts
from framejury.models.hosted.provider import litellm
from framejury.schemas.answers import BRIEF, Answer

# Buys one attempt, given the turns that follow the question and the response format.
Request = Callable[[list[dict[str, Any]], dict[str, Any]], Awaitable[None]]


@dataclass
class _Exchange:
    attempts: Attempts
    cap: int | None
    request: Request
    cached: list[int]  # unreadable attempts of an earlier command, which the re-ask must follow
    latest: int = -1  # the attempt that instructor has in hand


# Not instructor's `context=`, which would render the messages as Jinja.
_exchange: ContextVar[_Exchange] = ContextVar("exchange")
# It logs each error that passes through it. Ours are reported once, and without keys, by whoever catches them.
logging.getLogger("instructor.v2.retry").addFilter(lambda _: _exchange.get(None) is None)


async def converse(attempts: Attempts, cap: int | None, request: Request) -> None:
    """Buy attempts until the vote is settled."""
    unreadable = [n for n, reading in enumerate(attempts.readings) if reading.status == "unreadable"]
    token = _exchange.set(_Exchange(attempts, cap, request, unreadable[-REASKS:]))
    try:
        while attempts.wants_more(cap):  # a reply that was cut off is asked for afresh
            await _CLIENT.create(
                response_model=_read_by_our_parser(attempts.question.answer.response_model()),
                # A stand-in: the question and its frames are built only while a call is in flight.
                messages=[{"role": "user", "content": "question"}],
                max_retries=AsyncRetrying(retry=retry_if_exception_type(ResponseParsingError)),
            )
    except InstructorRetryException as wrapper:
        raise wrapper.__cause__ or wrapper from None
    finally:
        _exchange.reset(token)


async def _completion(*, messages: list[Any], response_format: Any, **_: Any) -> Any:
    """The model's next reply, from the cache or else bought, as litellm gives one."""
    exchange = _exchange.get()
    exchange.latest = exchange.cached.pop(0) if exchange.cached else len(exchange.attempts.calls)
    if exchange.latest == len(exchange.attempts.calls):
        await exchange.request([{"role": m["role"], "content": m["content"]} for m in messages[1:]], response_format)
    text = exchange.attempts.calls[exchange.latest].reply.text.strip() or "(no reply)"
    # Without a usage, instructor would import all of the anthropic package to look for one, which takes seconds.
    return litellm.ModelResponse(choices=[{"message": {"role": "assistant", "content": text}}], usage=litellm.Usage())


@cache
def _read_by_our_parser(model: Any) -> Any:
    """The response model, with a validation that fails just when a reply is worth asking for again."""
    prepared = instructor.response_schema(model)
    schema = json.dumps(prepared.model_json_schema())  # or instructor writes it anew for every call

    def validate(_text: str, **_: Any) -> None:
        exchange = _exchange.get()
        attempts, reading = exchange.attempts, exchange.attempts.readings[exchange.latest]
        if reading.status == "unreadable" and attempts.wants_more(exchange.cap):
            raise ResponseParsingError(f"{reading.reason}.\n{format_in_words(attempts.question.answer)}")

    prepared.model_json_schema = staticmethod(lambda: json.loads(schema))
    prepared.model_validate_json = staticmethod(validate)
    return prepared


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


# JSON_SCHEMA mode leaves the messages alone; the other JSON modes add a system prompt.
_CLIENT = instructor.from_litellm(_completion, mode=instructor.Mode.JSON_SCHEMA)
