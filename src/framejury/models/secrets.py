"""Keeping keys, and secrets inside URLs, out of everything that is stored or shown."""

import os
import re
from collections.abc import Iterable
from urllib.parse import parse_qsl, unquote, urlsplit

from framejury.schemas.settings import Model

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)S?(_|$)")
_URL = re.compile(r"(https?://)(?:[^\s/]*@)?([^\s/?#'\"]*)[^\s'\"]*")
_KEY = re.compile(r"(?=.*[\d_-])\S{16,}")
_SHORTEST = 8  # anything shorter is a placeholder such as EMPTY, and hiding it would garble ordinary words


def origins_only(text: str) -> str:
    """Cut each URL to its scheme and host, as a token can sit in the user, path or query."""
    return _URL.sub(r"\1\2", text)


class Secrets:
    def __init__(self, models: Iterable[Model]) -> None:
        found = {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
        for model in models:
            url = urlsplit(model.api_base or "")
            found |= {os.environ.get(model.api_key_env or "", ""), unquote(url.password or "")}
            found |= {value for _, value in parse_qsl(url.query)}
            found |= {part for part in url.path.split("/") if len(part) >= 2 * _SHORTEST}
        self._values = sorted((value.strip() for value in found if len(value.strip()) >= _SHORTEST), key=len)[::-1]

    def message(self, text: str) -> str:
        return origins_only(_hidden(text, self._values))[:400]

    def reply(self, text: str) -> str:
        """A reply is evidence, so it loses only what is surely a key, and not a password that is also a word."""
        return _hidden(text, [value for value in self._values if _KEY.fullmatch(value)])


def _hidden(text: str, values: list[str]) -> str:
    for value in values:
        text = text.replace(value, "[hidden]")
    return text
