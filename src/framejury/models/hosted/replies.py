"""A provider's response as the reply that is stored."""

import math
import re
from typing import Any, Literal

from framejury.models.faults import NoReply
from framejury.models.hosted.pricing import costs_extra, price
from framejury.schemas.call import Reply
from framejury.schemas.clock import now
from framejury.schemas.settings import Model

_FINISH: dict[str, Literal["length", "refusal"]] = {"length": "length", "content_filter": "refusal"}
_BROKE_OFF = re.compile(r"abort(ed)?|cancell?ed|(\w+_)?error|insufficient_system_resource", re.IGNORECASE)


def reply(response: Any, model: Model, dropped: list[str], closed: bool = False) -> Reply:
    """`closed` says that the question has a fixed set of answers."""
    if not response.choices:
        raise NoReply("the reply has no choices")
    choice, usage = response.choices[0], getattr(response, "usage", None)
    # litellm reports an aborted generation as a normal stop.
    native = (getattr(choice, "provider_specific_fields", None) or {}).get("native_finish_reason")
    extras = getattr(choice.message, "provider_specific_fields", None) or {}
    refusal = getattr(choice.message, "refusal", None) or extras.get("refusal")
    text = choice.message.content or refusal or ""
    finish = "refusal" if refusal else _FINISH.get(choice.finish_reason, "stop")
    tokens = (usage.prompt_tokens, usage.completion_tokens) if usage and usage.total_tokens else (None, None)
    reasoning = getattr(choice.message, "reasoning_content", None)
    # Some servers file the whole reply as reasoning. Prose there is not taken for a text or a list, as any would pass.
    ended = finish == "stop" and not (model.max_tokens and (tokens[1] or 0) >= model.max_tokens)
    if ended and not text.strip() and reasoning and (closed or reasoning.lstrip().startswith(("{", "```"))):
        text, reasoning = reasoning, None
    if _BROKE_OFF.fullmatch(native or "") or (finish == "stop" and not text and not tokens[1]):
        raise NoReply(f"the generation ended with nothing ({native or 'empty reply'})")
    cost = response._hidden_params.get("response_cost") or None  # litellm also gives 0.0 for "unknown"
    details = getattr(usage, "prompt_tokens_details", None)
    cached = getattr(details, "cached_tokens", None) or 0
    written = getattr(usage, "cache_creation_input_tokens", None) or getattr(details, "cache_write_tokens", None) or 0
    hidden = 0
    if usage and tokens[0] is not None:
        # Some services count thinking only in the total. Others count their cached input only there.
        hidden = max(usage.total_tokens - tokens[0] - (tokens[1] or 0), 0)
        hidden = 0 if hidden == cached + written else hidden
        tokens = tokens[0], (tokens[1] or 0) + hidden
        ours = price(model, tokens[0] or 0, tokens[1] or 0, cached, written)
        if model.input_price is not None or cost is None:
            cost = ours
        elif hidden or (costs_extra(model) and getattr(response, "service_tier", None) != "default"):
            # litellm may not know of these.
            cost = max(cost, ours or 0)
    return Reply(
        text=text.encode(errors="replace").decode(),
        finish=finish,
        served_model=response.model,
        date=now(),
        input_tokens=tokens[0],
        output_tokens=tokens[1],
        cached_tokens=cached,
        cache_write_tokens=written,
        hidden_tokens=hidden,
        cost_usd=cost,
        max_tokens=model.max_tokens,
        dropped=dropped,
        reasoning=reasoning,
        logprobs=_logprobs(getattr(choice, "logprobs", None)),
    )


def _logprobs(logprobs: Any) -> list[tuple[str, dict[str, float]]] | None:
    tokens = []
    for entry in (logprobs and logprobs.content) or []:
        rivals = [*(entry.top_logprobs or []), entry] if any(map(str.isdigit, entry.token)) else []
        # NaN fails both comparisons. Minus infinity is a chance of 0, which only the chosen token cannot have.
        numbers = all(isinstance(one.logprob, int | float) and one.logprob < math.inf for one in rivals)
        if not (rivals and numbers and entry.logprob > -math.inf):
            rivals = []  # the reply is kept, and reads as "no-probabilities"
        # With no rivals listed, the token alone would pass for certainty.
        tokens.append((entry.token, {one.token: max(one.logprob, -9999) for one in rivals if len(rivals) > 1}))
    return tokens or None
