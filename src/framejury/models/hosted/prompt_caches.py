"""Providers' prompt caches: finding the start that calls share, and letting one of them go first."""

import asyncio
import hashlib
import re
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from framejury.models.hosted import pricing
from framejury.schemas.call import Question
from framejury.schemas.settings import Model

_SHORTEST = 1024  # tokens that a provider caches, where litellm's table does not say
_CHARACTERS = 4  # in a token
_READ = 0.1  # of the input price
_LIFETIME = 300  # seconds that a start stays cached after its last use
_GATHERING = 0.02  # seconds for a call's siblings to turn up
_ENDS = 16  # tried of each kind


class Start(NamedTuple):
    """A question's frames, with its text up to `end`."""

    digest: bytes
    end: int
    tokens: int


class SharedStarts:
    """The starts of one model's calls. Announce each call, and later choose the start that it should cache."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._shortest = pricing.facts(model.name).get("prompt_cache_min_tokens") or _SHORTEST
        self._undecided: Counter[bytes] = Counter()
        self.chosen: dict[bytes, float] = {}  # when each was last used, the oldest first

    def announce(self, question: Question) -> list[Start]:
        """The starts of a question that are long enough to be cached."""
        text, media = question.text, pricing.of_frames(question.frames, self._model.name)
        if media + len(text) // _CHARACTERS < self._shortest:
            return []
        # Providers put the schema before the message, so calls with another schema share nothing.
        before = [pricing.schema(question.answer), *(frame.spec() for frame in question.frames)]
        running, done, starts = hashlib.sha256(repr(before).encode()), 0, []
        for end in _ends(text):
            running.update(text[done:end].encode(errors="replace"))
            done = end
            if (size := media + end // _CHARACTERS) >= self._shortest:
                starts.append(Start(running.digest()[:12], end, size))
        self._undecided.update(start.digest for start in starts)
        return starts

    def choose(self, starts: list[Start]) -> Start | None:
        """The start that saves the most, or None if no other call shares one."""
        best = max(starts, key=self._saving, default=None)
        best = best if best and self._saving(best) > 0 else None
        for start in starts:
            self._undecided[start.digest] -= 1
            if not self._undecided[start.digest]:
                del self._undecided[start.digest]
        if best:
            self.chosen.pop(best.digest, None)
            self.chosen[best.digest] = time.monotonic()
        return best

    def _saving(self, start: Start) -> float:
        """In tokens for each call: one call writes the start, at a higher price, and the others read it."""
        writing = 0 if start.digest in self.chosen else pricing.CACHE_WRITE - _READ
        return start.tokens * (1 - _READ - writing / self._undecided[start.digest])


class Turn(NamedTuple):
    """`mark` is where the call's shared start ends. `release` lets the call's siblings go."""

    mark: int | None
    release: asyncio.Event


class PromptCache:
    """A start is cached only once a call with it is answered, so its siblings wait for that. Other calls do not."""

    def __init__(self, model: Model) -> None:
        self._starts = SharedStarts(model)
        self._first: dict[bytes, asyncio.Event] = {}

    @asynccontextmanager
    async def turn(self, question: Question) -> AsyncIterator[Turn]:
        """Wait for a sibling that went first, or else be the one that does."""
        if starts := self._starts.announce(question):
            await asyncio.sleep(_GATHERING)
            self._forget_old()
        release = asyncio.Event()
        start = self._starts.choose(starts)
        if start and (first := self._first.setdefault(start.digest, release)) is not release:
            await first.wait()
        try:
            yield Turn(start.end if start else None, release)
        finally:
            release.set()

    def _forget_old(self) -> None:
        chosen = self._starts.chosen
        while chosen and chosen[oldest := next(iter(chosen))] < time.monotonic() - _LIFETIME:
            del chosen[oldest], self._first[oldest]


def marker(model: Model) -> dict[str, Any] | None:
    """What must end a shared start for this model to cache it. None for a model that finds the start by itself."""
    if "claude" in model.name:  # on other routes, litellm gives the marker other meanings
        routes = ("claude", "anthropic/", "bedrock/", "vertex_ai/", "azure_ai/", "openrouter/")
        return {"cache_control": {"type": "ephemeral"}} if model.name.startswith(routes) else None
    takes_one = pricing.facts(model.name).get("supports_prompt_cache_breakpoint")
    return {"prompt_cache_breakpoint": {"mode": "explicit"}} if takes_one else None


def with_options(model: Model, settings: dict[str, Any]) -> dict[str, Any]:
    """Unless told to cache only what is marked, a model with breakpoints charges for caching each whole prompt."""
    if "prompt_cache_breakpoint" not in (marker(model) or {}):
        return settings
    return settings | {"extra_body": {"prompt_cache_options": {"mode": "explicit"}, **settings.get("extra_body", {})}}


def _ends(text: str) -> list[int]:
    """Where a shared start may end: before the text, after it, or after one of some paragraphs, lines and sentences."""
    paragraphs = [found.end() for found in re.finditer(r"\n\n+", text)]
    lines = [found.end() for found in re.finditer(r"\n+", text)]
    sentences = [found.end() for found in re.compile(r"[.:?!] ").finditer(text, max(len(text) - 2000, 0))]
    ends = {*paragraphs[:_ENDS], *paragraphs[-_ENDS:], *lines[-4 * _ENDS :], *sentences[-_ENDS:]}
    # Anthropic refuses a part that is only white space.
    first, last = len(text) - len(text.lstrip()), len(text.rstrip())
    return sorted({0, len(text), *(end for end in ends if first < end < last)})
