"""Timing a transcript by dynamic time warping against closed captions, and finding its pauses."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

Line = dict[str, Any]  # start, end and text

MAX_CELLS = 50_000_000  # lines times captions
_SCALE = 1000  # costs are integers, so that every machine finds the same path
_CONVINCING = 3  # words in a row
_SPEAKER = re.compile(r"^[^:\[\]]{1,40}:(?=\s)")
_ASIDE = re.compile(r"\[[^\[\]]*\]|\([^()]*\)")


class Aligned(NamedTuple):
    lines: list[Line]  # "guessed" marks one that only its place on the path times, as it shares no word there
    confirmed: float  # of the lines long enough to tell, the share with three words in a row in their captions


def spoken(text: str) -> list[str]:
    """The words of a line, without its speaker's name or stage directions."""
    return re.findall(r"\w+(?:'\w+)*", _ASIDE.sub(" ", _SPEAKER.sub("", text)).casefold().replace("’", "'"))


def align(transcript: Sequence[Line], captions: Sequence[Line]) -> Aligned:
    said = {n: words for n, line in enumerate(transcript) if (words := spoken(line["text"]))}
    cues = sorted(
        (cue for cue in captions if cue["start"] is not None and spoken(cue["text"])), key=lambda c: c["start"]
    )
    lines = [dict(line) for line in transcript]
    if not said or not cues:
        return Aligned(lines, 0.0)
    heard = [spoken(cue["text"]) for cue in cues]
    runs = _longest_runs(list(said.values()), heard)
    shorter = np.minimum.outer([len(words) for words in said.values()], [len(words) for words in heard])
    confirmed = []
    for (n, words), own, path in zip(said.items(), runs, _warp(_SCALE - runs * _SCALE // shorter), strict=True):
        longest = max(own[path])
        # The path has to pass through adverts and music too, where a lone common word matches by chance.
        matched = [cues[m] for m in path if own[m] and own[m] >= min(longest, _CONVINCING, len(heard[m]))]
        timed = matched or [cues[path[0]]]
        lines[n] |= {"start": timed[0]["start"], "end": timed[-1]["end"], "guessed": not matched}
        if len(words) >= _CONVINCING:
            confirmed.append(longest >= _CONVINCING)
    return Aligned(lines, float(np.mean(confirmed)) if confirmed else 0.0)


def _longest_runs(lines: list[list[str]], captions: list[list[str]]) -> np.ndarray:
    """The longest run of words that each line has in common with each caption."""
    codes: dict[str, int] = {}
    # A slot that matches nothing stands before each caption, so that no run crosses from one into the next.
    stream = np.array([code for words in captions for code in (-1, *(codes.setdefault(w, len(codes)) for w in words))])
    starts = np.flatnonzero(stream == -1)
    runs = np.zeros((len(lines), len(captions)), np.int64)
    for row, words in zip(runs, lines, strict=True):
        run = longest = np.zeros(len(stream), np.int64)
        for word in words:
            run = (np.roll(run, 1) + 1) * (stream == codes.get(word, -2))
            longest = np.maximum(longest, run)
        row[:] = np.maximum.reduceat(longest, starts)
    return runs


def _warp(cost: np.ndarray) -> list[list[int]]:
    """For each line, the captions on the cheapest path from the first pair to the last."""
    total = cost.cumsum(axis=1)
    for n in range(1, len(cost)):
        above = np.minimum(total[n - 1], np.append(total[n - 1, 0], total[n - 1, :-1]))
        total[n] += np.minimum.accumulate(above - (total[n] - cost[n]))
    path: list[list[int]] = [[] for _ in cost]
    n, m = len(cost) - 1, cost.shape[1] - 1
    while n or m:
        path[n].append(m)
        n, m = min(
            ((a, b) for a, b in ((n - 1, m - 1), (n - 1, m), (n, m - 1)) if min(a, b) >= 0), key=total.__getitem__
        )
    path[0].append(0)
    return [captions[::-1] for captions in path]


def silent_clips(lines: list[Line], gap: float) -> Iterator[tuple[int, float, float]]:
    """Each pause between lines that is longer than `gap`: the line after it, its start and its end."""
    quiet_from: float | None = None
    has_untimed = False  # dialogue that the captions lack lies in this stretch, so it is not known to be silent
    for at, line in enumerate(lines):
        if line["start"] is None or line.get("guessed"):
            has_untimed = has_untimed or len(spoken(line["text"])) > 2
            continue
        if quiet_from is not None and not has_untimed and line["start"] - quiet_from > gap:
            yield at, quiet_from, line["start"]
        quiet_from, has_untimed = max(quiet_from or 0, line["end"]), False
