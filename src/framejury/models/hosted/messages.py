"""A question as the message that a provider is sent."""

import base64
import json
import threading
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

from framejury.media import audio, container
from framejury.media import frames as pixels
from framejury.models.hosted.provider import litellm
from framejury.models.judge_models import JudgeModel
from framejury.schemas.call import Frame, Question
from framejury.schemas.errors import InputError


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
    parts += [("audio/mp3", audio.mp3(frame)) for frame in frames if frame.native == "audio"]
    parts += [container.native_video(frame.path) for frame in frames if frame.native == "video"]
    return [f"data:{kind};base64,{base64.b64encode(data).decode()}" for kind, data in parts]
