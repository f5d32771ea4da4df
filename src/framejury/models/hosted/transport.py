"""One request and its outcome. It runs in this process, or on a Dask worker."""

import asyncio
import logging
from functools import cache, partial
from typing import Any, NamedTuple
from weakref import WeakSet

from framejury.models.faults import Fault, classify
from framejury.models.hosted import messages, prompt_caches, provider, replies
from framejury.models.hosted.connection import connection
from framejury.models.secrets import Secrets
from framejury.schemas.call import Question, Reply
from framejury.schemas.settings import Model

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
        build = partial(messages.message, question, mark, prompt_caches.marker(model))
        first = await asyncio.to_thread(build) if question.frames else build()
        arguments = self._connections[model.name, model.label] | prompt_caches.with_options(model, settings)
        try:
            async with asyncio.timeout(timeout + 1):  # litellm's own time-out restarts with each byte
                response = await provider.complete(messages=[first, *turns], timeout=timeout, **arguments)
            if getattr(response, "system_fingerprint", None) == "fp_ollama":  # only its OpenAI-style API says so
                return Fault("ollama", "the server is Ollama, which may cut a prompt unseen on this route", billed=True)
            reply = replies.reply(response, model, dropped, question.answer.closed)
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
