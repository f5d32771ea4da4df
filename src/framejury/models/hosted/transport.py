"""One request and its outcome: a question as a provider's message, and its response as the reply that is stored."""

import asyncio
import base64
import json
import logging
import math
import re
import threading
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any, Literal, NamedTuple
from weakref import WeakSet

from framejury.media import container
from framejury.media import frames as pixels
from framejury.models.faults import Fault, NoReply, classify
from framejury.models.hosted import prompt_caches
from framejury.models.hosted.pricing import costs_extra, price
from framejury.models.hosted.provider import connection, litellm
from framejury.models.hosted.structured import format_in_words
from framejury.models.judge_models import JudgeModel
from framejury.models.servers import Secrets
from framejury.schemas.call import Frame, Question, Reply, now
from framejury.schemas.errors import InputError
from framejury.schemas.settings import Model


def check_media(question: Question, asked: JudgeModel, judge_models: Iterable[JudgeModel]) -> None:
    """Of the whole hosted panel at once, so that no judge is paid in a run that another cannot finish."""
    for judge_model in judge_models if question.frames else ():
        if not judge_model.local and (judge_model.votes or judge_model is asked):
            _check_route(judge_model.model.name, judge_model.model.api_base, question.frames[-1].native)


@cache
def _check_route(model: str, api_base: str | None, native: str | None) -> None:
    """Some routes drop media parts without a word. For images, see what this one would put on the wire."""
    marker = base64.b64encode(b"framejury marker").decode()
    name, provider, *_ = litellm.get_llm_provider(model, api_base=api_base)
    if native and not (provider in ("gemini", "vertex_ai") and name.startswith("gemini")):
        raise InputError(f"{model} is not known to take --native {native}; Gemini is. Leave it out to send frames.")
    try:
        route = litellm.utils.ProviderConfigManager.get_provider_chat_config(name, litellm.LlmProviders(provider))
        body = route.transform_request(name, [_message("text", [f"data:image/jpeg;base64,{marker}"])], {}, {}, {})
    except Exception:  # routes that build their request elsewhere, such as Gemini's, cannot be asked
        return
    if marker not in json.dumps(body, default=str):
        raise InputError(f"{model} would not receive the frames: its route drops images. Use a vision model.")


def as_sent(
    judge_model: JudgeModel, question: Question, response_format: Any, cap: int | None, dropped: Collection[str]
) -> tuple[Question, dict[str, Any]]:
    """The question and its settings, less those that are `dropped`. With no schema, the text describes the format."""
    schema = response_format if judge_model.sends_schema else None
    wanted = {**judge_model.identity.settings, "response_format": schema, "max_tokens": cap}
    settings = {name: value for name, value in wanted.items() if value is not None and name not in dropped}
    if "response_format" not in settings:
        question = replace(question, text=f"{question.text}\n\n{format_in_words(question.answer)}")
    return question, settings


def message(question: Question, mark: int | None = None, marker: dict[str, Any] | None = None) -> dict[str, Any]:
    """With `mark`, the frames and that many characters of the text end in `marker`, for a prompt cache."""
    urls = []
    if question.frames:
        with _turn(question.frames):
            urls = _encoded(question.frames)
    if mark is None or marker is None:
        return _message(question.text, urls)
    texts = [{"type": "text", "text": text} for text in (question.text[:mark], question.text[mark:]) if text]
    parts: list[dict[str, Any]] = [*map(_media, urls), *texts]
    parts[len(urls) if mark else len(urls) - 1] |= marker
    return {"role": "user", "content": parts}


def _message(text: str, urls: list[str]) -> dict[str, Any]:
    return {"role": "user", "content": [*map(_media, urls), {"type": "text", "text": text}] if urls else text}


def _media(url: str) -> dict[str, Any]:
    if url.startswith("data:image"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"file_data": url}}


@lru_cache(maxsize=64)
def _turn(frames: tuple[Frame, ...]) -> threading.Lock:
    """Calls that show the same frames start together, and without this each thread would encode them."""
    return threading.Lock()


@lru_cache(maxsize=16)  # the judges, samples and systems of one row show the same frames
def _encoded(frames: tuple[Frame, ...]) -> list[str]:
    parts = [("image/jpeg", pixels.jpeg(image)) for image in pixels.load([f for f in frames if not f.native])]
    parts += [("audio/mp3", pixels.mp3(frame)) for frame in frames if frame.native == "audio"]
    parts += [container.native_video(frame.path) for frame in frames if frame.native == "video"]
    return [f"data:{kind};base64,{base64.b64encode(data).decode()}" for kind, data in parts]


_FINISH: dict[str, Literal["length", "refusal"]] = {"length": "length", "content_filter": "refusal"}
_BROKE_OFF = re.compile(r"abort(ed)?|cancell?ed|(\w+_)?error|insufficient_system_resource", re.IGNORECASE)


def stored_reply(response: Any, model: Model, dropped: list[str], closed: bool = False) -> Reply:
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


_in_use: WeakSet[Secrets] = WeakSet()


def _without_keys(record: logging.LogRecord) -> bool:
    """litellm logs the parts of a reply that surprise it."""
    if _in_use:
        record.msg, record.args, record.exc_info = logging.Formatter().format(record), (), None
        record.exc_text = record.stack_info = None  # they are in the message now
        for secrets in list(_in_use):
            record.msg = secrets.hide(record.msg)
    return True


logging.getLogger("LiteLLM").addFilter(_without_keys)


class Outgoing(NamedTuple):
    model: Model
    question: Question
    turns: list[Any]  # those of a re-ask
    settings: dict[str, Any]
    dropped: list[str]
    timeout: float
    mark: int | None = None  # where the start that is marked for a prompt cache ends, in the text


class Transport:
    """Keys come from the environment of the process that sends, and are hidden before anything leaves it."""

    def __init__(self, models: list[Model]) -> None:
        self.secrets = Secrets(models, _is_word)
        _in_use.add(self.secrets)
        self._connections = {(model.name, model.label): connection(model) for model in models}

    async def send(self, outgoing: Outgoing) -> Reply | Fault:
        model, question, turns, settings, dropped, timeout, mark = outgoing
        build = partial(message, question, mark, prompt_caches.marker(model))
        first = await asyncio.to_thread(build) if question.frames else build()
        arguments = self._connections[model.name, model.label] | prompt_caches.with_options(model, settings)
        try:
            async with asyncio.timeout(timeout + 1):  # litellm's own time-out restarts with each byte
                response = await litellm.acompletion(messages=[first, *turns], timeout=timeout, **arguments)
            if getattr(response, "system_fingerprint", None) == "fp_ollama":  # only its OpenAI-style API says so
                return Fault("ollama", "the server is Ollama, which may cut a prompt unseen on this route", billed=True)
            reply = stored_reply(response, model, dropped, question.answer.closed)
            return self.secrets.reply(reply, f"{model.name} {question.text}")
        except Exception as error:  # classes vary by route, so all are sorted by status and wording
            return self.fault(error)

    def fault(self, error: BaseException) -> Fault:
        fault = classify(error)
        return fault._replace(message=self.secrets.message(fault.message))


@cache
def _is_word(key: str) -> bool:
    """Whether prose could hold it. A tokenizer's vocabulary is a list of common words, and one is at hand."""
    from litellm import encoding  # only after `provider`, which sets what litellm reads as it loads

    forms = (key, f" {key}", f" {key.lower()}")
    return any(len(encoding.encode_ordinary(form)) == 1 for form in forms)
