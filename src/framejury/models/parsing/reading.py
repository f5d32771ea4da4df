"""From a raw reply to what it says. Every run, cold, warm or replayed, reads replies here."""

import json
import math
import re
from itertools import accumulate
from typing import Any

from framejury.data.markers import THINKING_TAG
from framejury.models.parsing.parse import parse
from framejury.models.parsing.prose import MARK, unmarked
from framejury.schemas.answers import Answer
from framejury.schemas.call import Reply
from framejury.schemas.verdict import Reading

# Raise it whenever some reply would be read differently, so that replay can tell a newer parser from an edited folder.
PARSER_VERSION = "3"

_FAILURES = {
    "length": Reading("cut-off", reason="the reply reached the token cap"),
    "refusal": Reading("refused", reason="the model or its provider declined to answer"),
    "too-long": Reading("too-long", reason="the input is beyond the model's context"),
}
_ECHO = Reading("unreadable", reason="the reply only repeats the text that it was to judge")
_TAGGED = re.compile(r"^<([\w-]+)>\n(.*?)\n</\1>$", re.DOTALL | re.MULTILINE)
_SCORE_TAG = re.compile(r"<(?!answer>)([\w-]++)>([^<\n]{1,40}+)</\1>")
_DICTIONARY = re.compile(r"\{[^{}]*+\}")
_BARE_VERDICT = 5  # words, as in "Score: 4 out of 5"


def read(reply: Reply, asked: str, answer: Answer, weighted: bool) -> Reading:
    """What a reply says. `asked` is the text of the question. For an `each` answer, see `entries`."""
    if reply.finish in _FAILURES:
        return _FAILURES[reply.finish]
    reading = parse(reply.text, answer, _listings(asked, answer.count) if answer.each else ())
    if reading.value is None:
        return reading
    if answer.closed and not answer.texts and _repeats(reply.text, asked):
        return _ECHO
    if answer.closed and not answer.each and _borrows(reply.text, asked, answer, reading):
        return _ECHO
    scales = weighted and any(one.type == "scale" for one in answer.leaves)
    if answer.each and scales:
        return Reading("no-probabilities", reason="probabilities are read for one entry at a time")
    if answer.each:
        shown = set() if "{" in reply.text else set(asked.splitlines())  # in JSON, a reason may well quote its entry
        own: Any = [
            _ECHO if f"{n}. {one.reason}" in shown else one for n, one in enumerate(entries(reading, answer), 1)
        ]
        failed = next((f"entry {n}: {one.reason}" for n, one in enumerate(own, 1) if one.status != "ok"), None)
        return Reading("unreadable" if failed else "ok", own, failed)
    if isinstance(reading.value, list) and answer.count not in (None, len(reading.value)):
        return Reading("unreadable", reason=f"the reply lists {len(reading.value)} entries, not {answer.count}")
    if answer.type == "bool" and reply.probabilities:
        return reading._replace(probability=reply.probabilities["answer"]["true"])
    return _weigh(reading, reply, answer) if scales else reading


def read_stored(reply: Reply, request: dict[str, Any], weighted: bool) -> Reading:
    """`read`, for a request as a stored call holds it."""
    return read(reply, request["messages"][0]["content"][-1]["text"], Answer.from_spec(request["answer"]), weighted)


def entries(reading: Reading, answer: Answer) -> list[Reading]:
    """A Reading for each entry of an `each` answer. A reply that fails whole fails every entry."""
    own: Any = reading.value
    return [reading] * (answer.count or 0) if own is None else list(own)


def _repeats(text: str, asked: str) -> bool:
    """Whether a prose reply is copied from a tagged text. A bare verdict is the judge's own, whoever suggested it."""
    if text.lstrip().startswith("{") or len(words := text.split()) <= _BARE_VERDICT:
        return False
    return any(" ".join(words) in " ".join(tagged.split()) for _, tagged in _TAGGED.findall(asked))


def _borrows(text: str, asked: str, answer: Answer, reading: Reading) -> bool:
    """Whether the answer rests on a mark or a dictionary that a tagged text holds too.

    After a label of the judge's own, as in "Rating: [[5]]", it does not. Nor does the schema's own form.
    """
    if ('"answer"' in text and text.lstrip().startswith("{")) or not re.search(r"[\[{<]", text):
        return False
    judged = "\n".join(tagged for _, tagged in _TAGGED.findall(asked))
    copied = {_squeezed(found[0]) for form in (MARK, _SCORE_TAG, _DICTIONARY) for found in form.finditer(judged)}
    if not copied:
        return False
    if _squeezed(text) in _squeezed(judged):
        return bool(MARK.search(text) or _SCORE_TAG.search(text) or "{" in text) and '"answer"' not in text
    own = MARK.sub(lambda mark: unmarked(mark) if _squeezed(mark[0]) in copied else mark[0], text)
    own = _SCORE_TAG.sub(lambda tag: tag[2] if _squeezed(tag[0]) in copied else tag[0], own)
    own = _DICTIONARY.sub(lambda d: "" if _squeezed(d[0]) in copied and '"answer"' not in d[0] else d[0], own)
    return own != text and parse(own, answer).value != reading.value


def _squeezed(text: str) -> str:
    return "".join(text.split()).replace("'", '"')


def _listings(asked: str, count: int | None) -> list[list[str]]:
    """Each run of lines in the question that is numbered from 1 to `count`."""
    runs: list[list[str]] = [[]]
    for line in asked.splitlines():
        number, _, text = line.partition(". ")
        if number == "1":
            runs.append([text])
        elif number == str(len(runs[-1]) + 1):
            runs[-1].append(text)
        elif runs[-1]:
            runs.append([])
    return [run for run in runs if len(run) == count]


def _weigh(reading: Reading, reply: Reply, answer: Answer) -> Reading:
    """Each score as its expectation over the scale's points. There is no falling back to the plain score."""
    stated: dict[str, Any] = reading.value if isinstance(reading.value, dict) else {"answer": reading.value}
    expected = dict(stated)
    for name, part in (answer.parts or {"answer": answer}).items():
        if part.type != "scale":
            continue
        odds = (reply.probabilities or {}).get(name) or _token_odds(reply, name, str(stated[name]), part)
        if not odds or not 0 <= part.min < part.max <= 9:  # one token a point
            return Reading("no-probabilities", reason=f"the reply gives no probabilities for its '{name}'")
        expected[name] = sum(int(point) * share for point, share in odds.items()) / sum(odds.values())
    return reading._replace(value=expected if answer.parts else expected["answer"])


def _token_odds(reply: Reply, name: str, point: str, answer: Answer) -> dict[str, float]:
    """The probabilities at the answer's own token, and never at a digit in the explanation."""
    tokens = reply.logprobs or []
    text = "".join(token for token, _ in tokens)
    # Inside a JSON string the quotes are escaped, so a reason that quotes the key does not match.
    key = re.escape(json.dumps(name, ensure_ascii=False))
    start = max((tag.start() for tag in re.finditer(THINKING_TAG, text) if tag["close"]), default=0)
    places = list(re.compile(rf'(?<!\\){key}\s*:\s*"?(\d+)').finditer(text, start))
    place = places[-1] if places else re.fullmatch(r"\s*(\d)\s*", text)
    if place is None or place[1] != point:
        return {}
    ends = accumulate(len(token) for token, _ in tokens)
    token, rivals = next(entry for entry, end in zip(tokens, ends, strict=True) if end > place.start(1))
    points = {str(n) for n in range(answer.min, answer.max + 1)}
    odds: dict[str, float] = {}
    for rival, logprob in rivals.items():
        if (digits := rival.strip(' \n":,}')) in points:
            odds[digits] = odds.get(digits, 0) + math.exp(min(logprob, 0))
    numbers = all(logprob < math.inf for logprob in rivals.values())  # neither NaN nor infinity
    return odds if numbers and token in rivals and sum(odds.values()) > 0 else {}
