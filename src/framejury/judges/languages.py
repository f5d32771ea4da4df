"""The warning for text that a default judge answers on, but cannot understand."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from framejury.judges.facts import CLAIM_JUDGE, CLASSIFIER
from framejury.judges.protocol import Protocol
from framejury.models.local import MATCHING_DEFAULT
from framejury.schemas.item import Item, texts_in
from framejury.schemas.manifest import Rules

# Without "local/", as a model may be joined to another by +.
_ENGLISH_ONLY = [name.removeprefix("local/") for name in (CLASSIFIER, CLAIM_JUDGE, MATCHING_DEFAULT)]
_NOT_LATIN = re.compile(r"[^\W\d_\u0000-\u02ff\u1e00-\u1eff]")
_FEWEST_WORDS, _MOST_CHARACTERS = 3, 500  # a name or a cry has no language, and a long text shows its own early
_LEAST_ENGLISH = 0.003  # probability; short English sentences that are mostly names get about 0.005


def other_languages(protocol: Protocol, items: Sequence[Item], rules: Rules) -> Iterator[str]:
    fields = [name for name, kind in protocol.needs.fields.items() if kind in ("text", "texts")]
    for judge in (one for one in rules.judges if any(name in one.model for name in _ENGLISH_ONLY)):
        foreign = cache(_is_foreign)  # systems share their references
        if rows := [item for item in items if any(map(foreign, texts_in([item.get(name) for name in fields])))]:
            yield (
                f"{judge.name} was trained on English, and {len(rows):,} of {len(items):,} rows have a text in another "
                "script or language. Its answers on those mean little. Name another judge with -m. "
                f"One is id '{rows[0].id}'."
            )


def _is_foreign(text: str) -> bool:
    if not text.isascii() and 2 * len(_NOT_LATIN.findall(text)) > sum(map(str.isalpha, text)):
        return True
    start = text[:_MOST_CHARACTERS]
    words = sum(word[0].isalpha() for word in start.split())
    return words >= _FEWEST_WORDS and bool(dict(_identifier().rank(start))["en"] < _LEAST_ENGLISH)


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
