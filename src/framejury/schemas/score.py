"""A metric, and one row's score on it."""

from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

# These rows have no score by definition, so they do not count against coverage.
NOT_FAILURES = frozenset({"ok", "undefined", "skipped"})


class Metric(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    better: Literal["higher", "lower", "neither"] = "higher"
    low: float | None = 0
    high: float | None = 1
    pooling: str = "mean"  # how rows make a system's figure; see stats/pooling.py


class Score(NamedTuple):
    """`value` is None unless `status` is "ok"."""

    value: float | None
    status: str = "ok"
    flags: tuple[str, ...] = ()
    counts: tuple[float, ...] | None = None  # sufficient statistics, for a pooled metric
    missing: tuple[int, ...] | None = None  # for each ratio in `counts`, the parts left undecided

    def flagged(self, *flags: str) -> "Score":
        return self._replace(flags=(*self.flags, *flags))


class RowScore(NamedTuple):
    """A line of scores.jsonl. `rater` is one judge of the panel, or None for the whole of it."""

    id: str
    system: str
    group: str
    rater: str | None
    metric: str
    score: Score


UNDEFINED = Score(None, "undefined")
