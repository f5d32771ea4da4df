"""What reading one video gives."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

Fault = Literal["unreadable", "no-audio", "no-picture", "unknown-language"]


class Line(NamedTuple):
    start: float  # seconds, on a player's clock
    end: float
    text: str


class Transcript(NamedTuple):
    lines: list[Line]
    language: str | None = None
    language_probability: float | None = None  # None if the language was given
    doubtful: Sequence[float] = ()  # the starts of the pieces that the model could not read with confidence


class NotTranscribed(Exception):
    """This video gets a status in place of a transcript, and the others go on."""

    def __init__(self, status: Fault, reason: str) -> None:
        super().__init__(reason)
        self.status = status
