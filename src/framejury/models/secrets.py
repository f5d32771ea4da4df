"""Keeping keys, and secrets inside URLs, out of everything that is stored or shown."""

import os
import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import parse_qsl, unquote, urlsplit

from framejury.schemas.call import Reply
from framejury.schemas.settings import Model

HIDDEN = "[hidden]"
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)S?(_|$)")
_KEY_VARIABLE = re.compile(r"(API_?KEY|(API|AUTH|AD)_TOKEN)$")
KEY_PARAMETER = re.compile(r"key|token|secret|pass|auth|code|sig", re.IGNORECASE)
_URL = re.compile(r"(https?://)(?:[^\s/]*@)?([^\s/?#'\"]*)[^\s'\"]*")
_UNMISTAKABLE = re.compile(r"(?=.*[\d_-])\S{16,}|\S{24,}")
# What stands before a key that a server repeats, and seldom before a word in prose.
_INTRODUCED = re.compile(
    r"(bearer|authorization|api.?key|(your|invalid|incorrect|unknown) (key|token))( is| was| provided)?\W{1,5}$"
    r"|(key|token|password)[\\\"']*(:\s*[\\\"']+|=)$",
    re.IGNORECASE,
)
_WORD_START, _WORD_END = r"(?:(?<![A-Za-z0-9])(?<!\d\.)|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))", r"(?![A-Za-z0-9])"

Span = tuple[int, int]


def origins_only(text: str) -> str:
    """Cut each URL to its scheme and host, as a token can sit in the user, path or query."""
    return _URL.sub(r"\1\2", text)


class Secrets:
    """Hides the keys of these models. A reply is evidence, so a key that `is_word` goes only where it is called one."""

    def __init__(self, models: Iterable[Model], is_word: Callable[[str], bool]) -> None:
        keys = {value for name, value in os.environ.items() if _KEY_VARIABLE.search(name)}
        possible = {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
        for model in models:
            url = urlsplit(model.api_base or "")
            user, password = unquote(url.username or ""), unquote(url.password or "")
            keys |= {os.environ.get(model.api_key_env or "", ""), password or user}
            if login := user or password:
                keys.add(b64encode(f"{user}:{password}".encode()).decode())  # as HTTP sends it
                possible.add(login)
            for name, value in parse_qsl(url.query.replace("+", "%2B")):
                (keys if KEY_PARAMETER.search(name) else possible).add(value)
            parts = re.sub(r"/(deployments|models)/[^/]*", "", url.path).split("/")  # those name the served model
            keys |= {unquote(part) for part in parts if re.fullmatch(r"(?!v\d)(?=.*\d).{6,}|.{16,}", part)}
        keys |= {value for value in possible if _UNMISTAKABLE.fullmatch(value.strip())}
        self._keys = _patterns(keys)
        self._in_errors = _patterns(keys | {value for value in possible if len(value.strip()) >= 8})
        self._is_word = is_word

    def message(self, text: str) -> str:
        """A server's own words, such as an error. Only the shortest words are spared there."""
        return origins_only(self.hide(text))[:400]

    def hide(self, text: str) -> str:
        """As `message`, at full length."""
        return _hidden(text, _spans(text, self._in_errors, lambda key: len(key) < 6 and self._is_word(key)))

    def reply(self, reply: Reply, asked: str) -> Reply:
        """`asked` is the request's own text. A short key that it holds is a word of the user's, and no echo."""

        def spans(text: str) -> list[Span]:
            return _spans(text, self._keys, lambda key: len(key) < 16 and (key in asked or self._is_word(key)))

        def clean(text: str) -> str:
            return _hidden(text, spans(text))

        reply.text, reply.reasoning = clean(reply.text), reply.reasoning and clean(reply.reasoning)
        if served := reply.served_model:
            reply.served_model = HIDDEN if served in self._keys and served not in asked else clean(served)
        if reply.logprobs:
            tokens = _tokens_hidden(reply.logprobs, spans("".join(token for token, _ in reply.logprobs)))
            reply.logprobs = [(token, {clean(one): p for one, p in rivals.items()}) for token, rivals in tokens]
        return reply


def _patterns(keys: set[str]) -> dict[str, re.Pattern[str]]:
    """Each finds its key as it is, or escaped as in JSON or a URL. A short key is not looked for inside a word."""

    def character(one: str) -> str:
        plain = re.escape(one) if one.isalnum() else rf"\\{{0,3}}{re.escape(one)}"
        return rf"(?:{plain}|(?i:\\{{1,2}}u{ord(one):04x}|%{ord(one):02x}))"

    patterns = {}
    for key in filter(None, map(str.strip, keys)):
        body, short = "".join(map(character, key)), len(key) < (12 if key.isalpha() or key.isdigit() else 8)
        patterns[key] = re.compile(f"{_WORD_START}{body}{_WORD_END}" if short else body)
    return patterns


def _spans(text: str, keys: dict[str, re.Pattern[str]], is_ordinary: Callable[[str], bool]) -> list[Span]:
    """Where keys are, in order, with overlaps joined."""
    escaped = "\\" in text or "%" in text
    found = [
        match.span()
        for key, pattern in keys.items()
        if escaped or key in text
        for match in pattern.finditer(text)
        if not is_ordinary(key) or _INTRODUCED.search(text[max(match.start() - 40, 0) : match.start()])
    ]
    spans: list[Span] = []
    for start, end in sorted(found):
        if spans and start < spans[-1][1]:
            start, end = spans[-1][0], max(end, spans.pop()[1])
        spans.append((start, end))
    return spans


def _hidden(text: str, spans: list[Span]) -> str:
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return HIDDEN.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def _tokens_hidden(
    tokens: list[tuple[str, dict[str, float]]], spans: list[Span]
) -> Iterator[tuple[str, dict[str, float]]]:
    """They still join into the reply's text. Those of a key lose their rivals, which would spell it out."""
    instead = {place: HIDDEN if place == start else "" for start, end in spans for place in range(start, end)}
    at = 0
    for token, rivals in tokens:
        kept = "".join(instead.get(place, one) for place, one in enumerate(token, at)) if instead else token
        at += len(token)
        if kept == token:
            yield token, rivals
        elif kept:
            yield kept, {}
