"""One request to one model, its raw reply, and the line of JSON that stores both."""

import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import from_json

from framejury.schemas.answers import Answer, Pair
from framejury.schemas.hashing import canonical, digest, normalise

KEY_FORMAT = 1
LINE_START = re.compile(r'{"checksum":"(\w+)","key":"(\w+)"')  # of a stored call: canonical JSON sorts these first
# The calibrations of the local models that read a premise and a hypothesis in place of the prompt.
ENTAILMENT, SIMILARITY = "entailment-probabilities", "sentence-similarity"


@dataclass(frozen=True, slots=True)
class Frame:
    """An image file (`time` is None) or one moment of a video, known by its content and not its path.

    With `native` it is no picture, but the video itself, or its sound from `time` to `end`.
    `decoder` is above 1 only for a file that the first decoder reads wrongly, so other frames keep their keys.
    """

    sha256: str
    time: float | None
    max_side: int
    path: Path = field(default=Path(), compare=False)
    native: Literal["video", "audio"] | None = None
    end: float | None = None
    decoder: int = 1

    def spec(self) -> dict[str, Any]:
        spec = {"sha256": self.sha256, "time": normalise(self.time), "max_side": self.max_side}
        if self.decoder > 1:
            spec["decoder"] = self.decoder
        return spec | {"type": self.native, "end": normalise(self.end)} if self.native else spec

    def __str__(self) -> str:
        moment = f" at {self.time:g} s" if self.time is not None else ""
        return f"the {self.native} of {self.path}" if self.native else f"{self.path}{moment}"


@dataclass(frozen=True, slots=True)
class Question:
    """A rendered prompt."""

    text: str
    frames: tuple[Frame, ...]
    answer: Answer
    pair: Pair | None = None  # what an entailment classifier reads in place of the text

    def messages(self) -> list[dict[str, Any]]:
        # Frames go first: systems share them, so a provider's prefix cache applies.
        images = [{"type": "image", **frame.spec()} for frame in self.frames]
        return [{"role": "user", "content": [*images, {"type": "text", "text": self.text}]}]


def judge_name(model: str, label: str | None) -> str:
    """How votes, signatures and tables name a judge."""
    return f"{model}@{label}" if label else model


class Identity(BaseModel):
    """All that the cache key holds about a judge."""

    model_config = ConfigDict(frozen=True)

    model: str
    label: str | None = None
    local: dict[str, str] | None = None  # revision, precision and calibration
    settings: dict[str, Any] = {}

    @property
    def name(self) -> str:
        return judge_name(self.model, self.label)

    @property
    def repeats_itself(self) -> bool:
        """A local model at temperature 0 gives the same reply to every attempt."""
        return self.local is not None and not self.settings.get("temperature")

    @property
    def reads_pairs(self) -> bool:
        """Whether it is, or includes, an entailment classifier or a sentence encoder."""
        return any(name in (self.local or {}).get("calibration", "") for name in (ENTAILMENT, SIMILARITY))

    @property
    def reads_prompts(self) -> bool:
        """False if it has only entailment classifiers and sentence encoders."""
        readings = (self.local or {}).get("calibration", "").split("+")
        return not all(reading.startswith((ENTAILMENT, SIMILARITY)) for reading in readings)

    @property
    def local_in_short(self) -> dict[str, str]:
        """`local`, with eight characters for each model's revision."""
        return {
            name: "+".join(part[:8] for part in value.split("+")) if name == "revision" else value
            for name, value in (self.local or {}).items()
        }


def request(judge: Identity, question: Question, sample: int, attempt: int) -> dict[str, Any]:
    """What is asked. Its digest is the cache key."""
    return {
        "format": KEY_FORMAT,
        "model": judge.model,
        "label": judge.label,
        "local": judge.local,
        "settings": normalise(judge.settings),
        "messages": question.messages(),
        "answer": question.answer.spec(),
        "sample": sample,
        "attempt": attempt,
        **({"pair": question.pair._asdict()} if question.pair else {}),
    }


def earlier_key(asked: dict[str, Any]) -> str | None:
    """The key of the attempt before this request, if there is one."""
    return digest(asked | {"attempt": asked["attempt"] - 1}) if asked["attempt"] else None


class Reply(BaseModel):
    """What a model sent back, unparsed."""

    text: str
    finish: Literal["stop", "length", "refusal", "too-long"] = "stop"
    served_model: str | None = None
    date: str
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int = 0  # of the input: read from the provider's prompt cache
    cache_write_tokens: int = 0  # of the input: written to it
    hidden_tokens: int = 0  # of the output: those that the provider counted only in its total
    cost_usd: float | None = None
    max_tokens: int | None = None
    dropped: list[str] = Field(default_factory=list)  # our own defaults that the model would not take
    reasoning: str | None = None
    # From a local judge: the probability of each option, under "answer" or under each dimension.
    probabilities: dict[str, dict[str, float]] | None = None
    # From a provider: each token, with the log-probabilities of its rivals where it holds a digit.
    logprobs: list[tuple[str, dict[str, float]]] | None = None


class Call(NamedTuple):
    """A stored call. `line` is how the cache, an export and calls.jsonl all hold it."""

    key: str
    reply: Reply
    line: str

    @classmethod
    def make(cls, asked: dict[str, Any], reply: Reply) -> "Call":
        key, raw = digest(asked), reply.model_dump(exclude_defaults=True) | {"finish": reply.finish}
        record = {"key": key, "request": asked, "reply": raw, "checksum": digest([key, raw])}
        return cls(key, reply, canonical(record))

    @classmethod
    def load(cls, line: str, key: str | None = None) -> "Call":
        """Read a line, or raise ValueError. A caller that computed the key itself passes it to save time."""
        try:
            record = parsed_json(line)
            if record["key"] != (key or digest(record["request"])):
                raise ValueError("its request does not match its key")
            if record["checksum"] != digest([record["key"], record["reply"]]):
                raise ValueError("its reply does not match its checksum")
        except (KeyError, TypeError, RecursionError, json.JSONDecodeError):
            raise ValueError("it is not a stored call") from None
        return cls(record["key"], Reply.model_validate(record["reply"]), line)


def key_in(line: str) -> str:
    """The key of a stored call, unchecked. Only a line that another program has laid out is parsed whole."""
    return start[2] if (start := LINE_START.match(line)) else str(parsed_json(line)["key"])


def parsed_json(line: str) -> Any:
    try:
        return from_json(line, cache_strings="keys")  # three times as fast as the standard library
    except ValueError:
        return json.loads(line)  # it also reads half of a surrogate pair, which a reply that was cut may end with


def now() -> str:
    """The time as every stored record spells it."""
    return datetime.now(UTC).isoformat(timespec="seconds")
