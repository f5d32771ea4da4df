"""The errors and warnings that a user is meant to read. Each message gives the place, the cause and the fix."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # --help imports this module, and pydantic is slow to load
    from pydantic import ValidationError

_SINGULAR = {"have": "has", "are": "is", "do": "does", "show": "shows", "seem": "seems", "were": "was", "give": "gives"}


class FramejuryError(Exception):
    """Base of every error that framejury raises on purpose."""

    exit_status = 1


class InputError(FramejuryError):
    """Bad usage or input."""

    exit_status = 2

    def __str__(self) -> str:
        return "\n".join(map(shortened, super().__str__().split("\n")))


class RunStopped(FramejuryError):
    """The run ended early. Every reply received is cached, and the same command resumes it."""

    exit_status = 3


class Notice(str):
    """A warning that says what it is about, so that a command with many runs can print one for them all.

    One with no `problem` needs no action. Such a command leaves it to the run's summary.
    """

    problem: str | None

    def __new__(cls, text: str, problem: str | None = None) -> "Notice":
        notice = super().__new__(cls, text)
        notice.problem = problem
        return notice


def log_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        logging.getLogger("framejury").warning(warning)


@contextmanager
def each_warning_once() -> Iterator[None]:
    """Within this, no warning is given again, as it would be for each output of the same runs."""
    log, seen = logging.getLogger("framejury"), set[str]()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in seen
        seen.add(record.getMessage())
        return new

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    names = list(known)
    close = get_close_matches(name, names, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {listing(names, 60)}."


def listing(names: Iterable[str], most: int = 15) -> str:
    names = list(names)
    return ", ".join(f"{name:.60}" for name in names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def shortened(line: str) -> str:
    """A message may quote a value of any length. Its place comes first and its fix last, so the middle goes."""
    return line if len(line) <= 1_000 else f"{line[:500]} [...] {line[-400:]}"


def counted(count: int, words: str) -> str:
    """A count before plural words, which may go on with a verb: "2 rows have", but "1 row has"."""
    if count != 1:
        return f"{count:,} {words}"
    noun, *rest = words.split(" ")
    verb = [_SINGULAR.get(word, word) for word in rest[:1]]
    return " ".join(["1", noun.removesuffix("s"), *verb, *rest[1:]])


def explain(error: "ValidationError", known: Iterable[str] = (), inner: Iterable[str] = ()) -> str:
    """Pydantic's complaints on one line, without the offending values, which may be secrets.

    `known` are the keys to offer for an unknown one, and `inner` those for one in a nested table.
    """
    lines = []
    for problem in error.errors():
        where = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "extra_forbidden":
            keys = inner if inner and len(problem["loc"]) > 1 else known
            lines.append(f"unknown key '{where}'. {suggest(str(problem['loc'][-1]), keys)}")
        else:
            cause = problem["msg"].removeprefix("Value error, ")
            lines.append(f"'{where}': {cause}" if where else cause)
    return "; ".join(lines)


def missing_extra(what: str, extra: str) -> InputError:
    return InputError(f"{what} needs the '{extra}' extra. In a clone of framejury, run: pip install '.[{extra}]'")
