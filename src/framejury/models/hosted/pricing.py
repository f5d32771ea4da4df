"""A call's tokens and cost: an estimate, and the most that they can be."""

import json
import math
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from framejury.media import frames as pixels
from framejury.models.hosted.provider import litellm
from framejury.models.judge_models import JudgeModel
from framejury.schemas.answers import Answer
from framejury.schemas.call import Frame, Question
from framejury.schemas.errors import InputError
from framejury.schemas.settings import Model, Settings

_SCHEMA = 60  # tokens of a usual schema
_OTHER_TOKENIZERS = 1.6  # tokens for each one of ours, at most
_PER_SECOND = {"video": 300, "audio": 32}  # Gemini's tokens
CACHE_WRITE = 1.25  # of the input price, for a model with prices of its own
ROOM_TO_THINK = 8192
_DEARER_TIERS = {"priority": "priority", "fast": "priority", "ultrafast": "ultrafast"}  # as the table names them
_SHORTEST_OUTPUT = 128
_LONGEST_OUTPUT = 131072  # of a model that litellm's table lacks


def input_tokens(question: Question, model: str = "") -> int:
    """An estimate, with frames taken as 16:9. Providers' tokenizers differ."""
    return count(question.text) + _SCHEMA + of_frames(question.frames, model)


def of_frames(frames: Sequence[Frame], model: str) -> int:
    """The likely count of the frames alone."""
    return sum(_clip(f) if f.native else _image(model, f.max_side, f.max_side * 9 // 16) for f in frames)


def at_most(question: Question, turns: Sequence[dict[str, Any]], model: str) -> int:
    """A count that errs upward, with the schema and the turns of a re-ask."""
    texts = [question.text, schema(question.answer), *(str(turn["content"]) for turn in turns)]
    media = sum(_clip(f) * 5 // 4 + 300 if f.native else _image_at_most(model, f.max_side) for f in question.frames)
    # Anthropic adds a system prompt of its own to a request with a schema.
    wrapping = (800 if "claude" in model else 100) + 10 * len(turns)
    return sum(map(_text_at_most, texts)) + media + wrapping


@lru_cache(maxsize=256)  # judges, samples and retries count the same text
def count(text: str) -> int:
    """By the one tokenizer that is at hand."""
    return int(litellm.token_counter(text=text))


def _text_at_most(text: str) -> int:
    """Some tokenizers give each digit and line break a token. None makes more tokens than there are bytes."""
    size = len(text.encode(errors="replace"))
    singles = sum(map(text.count, "0123456789\n"))
    return min(size, math.ceil(max(count(text) * _OTHER_TOKENIZERS, size / 3)) + singles)


@lru_cache(maxsize=256)
def schema(answer: Answer) -> str:
    """As it is sent."""
    return json.dumps(answer.response_model().model_json_schema())


@lru_cache(maxsize=256)  # it opens the file
def _clip(clip: Frame) -> int:
    seconds = (clip.end or pixels.duration(clip.path)) - (clip.time or 0)
    return int(seconds * _PER_SECOND[clip.native or "video"])


def _image(model: str, long: int, short: int) -> int:
    """By the rules that providers publish. Anthropic's serves for a model that has none."""
    if "gpt-4o-mini" in model:
        return 2833 + 5667 * _tiles(long, short)
    if re.search(r"gpt-[\d.]+-(mini|nano)|o4-mini", model):
        patches = min(math.ceil(long / 32) * math.ceil(short / 32), 1536)
        return math.ceil(patches * (2.46 if "nano" in model else 1.72))
    if re.search(r"gpt-4(o|\.1)", model):
        return 85 + 170 * _tiles(long, short)
    if re.search(r"gemini-[3-9]", model):
        return 1120
    return long * short // 750


def _image_at_most(model: str, side: int) -> int:
    """A frame's shape is not known until it is decoded, so it is taken as square."""
    square = _image(model, side, side)
    if re.search(r"gpt-|claude|\bo\d\b", model):
        return max(square, 85 + 170 * _tiles(side, side), math.ceil(side / 28) ** 2) + 20
    # Gemini 2 cuts a picture into as many as 13 crops, and Pixtral into patches of 16 pixels.
    return max(square, 13 * 258, 0 if "gemini" in model else math.ceil(side / 16 + 1) ** 2)


def _tiles(long: int, short: int) -> int:
    """OpenAI shrinks an image to fit 2048 by 768 pixels, and counts its squares of 512."""
    return math.ceil(min(long, 2048) / 512) * math.ceil(min(short, 768) / 512)


def price(
    model: Model, input_tokens: int, output_tokens: int, cached_tokens: int = 0, cache_write_tokens: int = 0
) -> float | None:
    """In USD, from the model's own prices or else litellm's table. None if neither has it.

    `input_tokens` is the whole input, with those read from the provider's prompt cache and those written to it.
    """
    if model.input_price is not None and model.output_price is not None:
        weighted = input_tokens + cache_write_tokens * (CACHE_WRITE - 1)  # no discount for reading is known
        return (weighted * model.input_price + output_tokens * model.output_price) / 1e6
    known, tier, factor = facts(model.name), _setting(model, "service_tier"), _surcharge(model)
    if factor is None or (tier in _DEARER_TIERS and not known.get(f"output_cost_per_token_{_DEARER_TIERS[tier]}")):
        return None  # litellm would give the standard price
    try:
        costs = litellm.cost_per_token(
            model.name,
            prompt_tokens=input_tokens,
            completion_tokens=output_tokens,
            # Where the table has no price for these, litellm could count them as free.
            cache_read_input_tokens=cached_tokens if known.get("cache_read_input_token_cost") else 0,
            cache_creation_input_tokens=cache_write_tokens if known.get("cache_creation_input_token_cost") else 0,
            service_tier=tier,
        )
    except Exception:  # an unknown model raises a bare Exception
        return None
    return float(sum(costs)) * factor or None


def costs_extra(model: Model) -> bool:
    """Whether its settings ask for a service that is dearer than the standard one."""
    return _surcharge(model) != 1 or _setting(model, "service_tier") in _DEARER_TIERS


def _surcharge(model: Model) -> float | None:
    """The factor on the table's prices for `speed` and `inference_geo`. None if it is not known."""
    factors = facts(model.name).get("provider_specific_entry") or {}
    speed = factors.get("fast") if _setting(model, "speed") == "fast" else 1
    return None if speed is None else float(speed * factors.get(_setting(model, "inference_geo"), 1))


def _setting(model: Model, name: str) -> str | None:
    """A word that `params` give, also under `extra_body`."""
    extra = model.params.get("extra_body")
    value = extra[name] if isinstance(extra, dict) and name in extra else model.params.get(name)
    return value.lower() if isinstance(value, str) else None


def worst_case(
    judge_model: JudgeModel, question: Question, turns: Sequence[dict[str, Any]], cap: int | None, miscount: float = 1
) -> float:
    """The most that one call can cost, in USD. `turns` are those of a re-ask, and `cap` is the token cap sent.

    `miscount` scales the input, for a server that is seen to count more of it.
    """
    model, known = judge_model.model, facts(judge_model.model.name)
    tokens, output = int(at_most(question, turns, model.name) * miscount), cap or output_limit(model)
    # All the input may be written to a prompt cache, and all the output may be reasoning.
    writes = "claude" in model.name or known.get("cache_creation_input_token_cost")
    most = max(price(model, tokens, output, 0, written) or 0 for written in {0, tokens if writes else 0})

    def dearer(kind: str, than: str) -> float:
        return max((known.get(kind) or 0) - (known.get(than) or 0), 0) if model.input_price is None else 0

    most += output * dearer("output_cost_per_reasoning_token", than="output_cost_per_token")
    if any(frame.native for frame in question.frames):
        sound = at_most(question, (), model.name) - count(question.text)
        most += sound * dearer("input_cost_per_audio_token", than="input_cost_per_token")
    return most


def output_cap(judge_model: JudgeModel, question: Question, settings: Settings) -> int | None:
    """The token cap to send: the user's, or under --max-cost one with room for the reply. Else None."""
    model, answer = judge_model.model, question.answer
    if model.max_tokens or settings.max_cost is None or model.output_price == 0:
        return model.max_tokens
    room = (1024 if answer.closed else 2048) + 192 * (answer.count or 0)
    return min(
        room + (thinking_budget(model) or (ROOM_TO_THINK if _thinks(model) else 0)), longest_output(model, question)
    )


def output_limit(model: Model) -> int:
    """The longest reply that the model can give, with its thinking."""
    return int(facts(model.name).get("max_output_tokens") or _LONGEST_OUTPUT)


def thinks_past_cap(model: Model) -> bool:
    """At xAI, and at Alibaba unless thinking is turned off, the token cap bounds only the answer."""
    name = model.name.lower()
    if "grok" in name:  # the table leaves some that reason unmarked
        return not re.search(r"non-reasoning|grok-2|grok-3(?!-mini)", name)
    if "dashscope" in f"{name} {model.api_base}":
        return '"enable_thinking": false' not in json.dumps(model.params)
    return False


def longest_output(model: Model, question: Question) -> int:
    """The highest token cap that the model takes. In a small context, the question leaves less."""
    known = facts(model.name)
    left = (known.get("max_input_tokens") or math.inf) - input_tokens(question, model.name) * 1.1
    return int(min(output_limit(model), left if left > _SHORTEST_OUTPUT else math.inf))


def thinking_budget(model: Model) -> int:
    """The tokens of thought that `params` ask for. litellm would lower them, in silence, to fit a smaller cap."""
    thinking, effort = model.params.get("thinking"), model.params.get("reasoning_effort")
    if isinstance(thinking, dict) and isinstance(budget := thinking.get("budget_tokens"), int):
        return max(budget, 0)
    if "claude" in model.name and effort:
        return int(getattr(litellm.constants, f"DEFAULT_REASONING_EFFORT_{effort}_THINKING_BUDGET".upper(), 0))
    return 0


def _thinks(model: Model) -> bool:
    known = facts(model.name)
    effort = model.params.get("reasoning_effort") or known.get("default_reasoning_effort")
    if known.get("thinking_always_on"):
        return True
    if effort or model.params.get("thinking"):
        return effort != "none"
    if "claude" in model.name:  # the older ones think only when asked to
        return bool(known.get("thinking_on_by_default"))
    return bool(known.get("supports_reasoning"))


@cache
def facts(name: str) -> dict[str, Any]:
    """The model's entry in litellm's table, or an empty one."""
    try:
        _, provider, *_ = litellm.get_llm_provider(name)
        # For these, litellm would ask the model's server.
        return {} if provider.startswith(("ollama", "huggingface", "lemonade")) else dict(litellm.get_model_info(name))
    except Exception:  # an unknown model raises a bare Exception
        return {}


def check_priced(judge_models: list[JudgeModel]) -> None:
    """Refuse a budget that could not be kept."""
    for judge_model in judge_models:
        if price(judge_model.model, 1, 1) is None:
            raise InputError(
                f"--max-cost needs a price for {judge_model.model.name}, and none is known for it with these settings. "
                "In a TOML file, give that model input_price and output_price, in USD for a million tokens."
            )
