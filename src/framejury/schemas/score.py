"""A metric, and one row's score on it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError

from framejury.schemas.errors import InputError, explain
from framejury.schemas.verdict import Verdict, Vote, failure

# These rows have no score by definition, so they do not count against coverage.
NOT_FAILURES = frozenset({"ok", "undefined", "skipped"})
EMPTY = "empty"  # the status of a question about an empty text, which is never asked
FEW_GROUPS = 20  # with fewer, an interval or a test says little
BRADLEY_TERRY = "bradley-terry"  # the pooling that rates all systems at once, from their games
BY_CATEGORY = "mean-of-categories"  # the pooling that averages each category's own harmonic figure
WRONG_CONTENT = ("other-video", "negation", "swapped-detail")


class Metric(BaseModel):
    """A figure that a protocol reports: `Metric("recall")` is a mean over rows, from 0 to 1, where higher is better."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    better: Literal["higher", "lower", "neither"] = "higher"
    low: float | None = 0
    high: float | None = 1
    pooling: str = "mean"  # or "pooled": the ratio of the rows' summed counts; see stats/pooling.py
    harmonic_of: tuple[str, str] | None = None  # two other metrics, whose figures give this one
    label: str = ""  # its heading in a paper's table
    percent: bool = False  # that table shows it times 100, like a share, although `high` is not 1
    auxiliary: bool = False  # it describes the run, and is left out of agreement, rankings and probes
    coverage: bool = False  # the share of questions with a verdict: shown only if under 1, and held to --min-coverage
    probability_of: str | None = None  # the metric whose yes-or-no verdicts this one gives as probabilities
    probes: tuple[str, ...] | None = None  # the perturbations that must make it worse; by default, wrong content
    level: str = ""  # set by the engine, for NAME@LEVEL

    def __init__(self, name: str, **fields: Any) -> None:
        if fields.get("harmonic_of") and fields.get("pooling") != BY_CATEGORY:
            fields["pooling"] = "harmonic"
        if fields.get("pooling") == BRADLEY_TERRY:
            fields |= {"low": None, "high": None}
        try:
            super().__init__(name=name, **fields)
        except ValidationError as error:
            raise InputError(f"Metric({name!r}): {explain(error, Metric.model_fields)}") from None

    @property
    def is_rating(self) -> bool:
        """Whether its figures are fitted to all systems' games. A row's value is then only its share of wins."""
        return self.pooling == BRADLEY_TERRY

    @property
    def ranks(self) -> bool:
        """Whether it says which system is better."""
        return self.better != "neither" and not self.auxiliary

    @property
    def worsened_by(self) -> tuple[str, ...] | None:
        """The perturbations that must make it worse; any other must not improve it. None if it is not probed."""
        if self.is_rating:
            return None
        return WRONG_CONTENT if self.probes is None and self.ranks else self.probes

    def at(self, level: str) -> "Metric":
        """This metric on the rows of one `level`."""
        if not level:
            return self
        parts = self.harmonic_of and tuple(f"{part}@{level}" for part in self.harmonic_of)
        return self.model_copy(update={"name": f"{self.name}@{level}", "level": level, "harmonic_of": parts})


@dataclass(frozen=True, slots=True)
class How:
    """For people, how a score came about. Two scores that differ only in this are equal."""

    text: str = field(default="", compare=False)
    value: float | None = field(default=None, compare=False)  # the one that it explains


class Score(NamedTuple):
    """One row's score, with the reason if there is none. `value` is None unless `status` is "ok"."""

    value: float | None
    status: str = "ok"
    flags: tuple[str, ...] = ()
    counts: tuple[float, ...] | None = None  # sufficient statistics, for a pooled metric
    missing: tuple[int, ...] | None = None  # for each ratio in `counts`, the parts left undecided
    games: tuple[tuple[str, float], ...] | None = None  # each opponent, and this row's result against it
    undecided: float = 0  # the share of the row's questions that got no verdict
    bounds: tuple[float, ...] | None = None  # the least and the most that those could have made its value
    parts: "tuple[tuple[str, Score], ...]" = ()  # its score in each category, for a figure that is a mean over those
    how: How = How()

    @classmethod
    def against(cls, results: "Mapping[str, Score | float]") -> "Score":
        """A row's games, by the opponent's system: 1 for a win, 0 for a loss, or anything between.

        Its value is their mean. A game with no result is given as `Score.failed(...)`: it is left out, with a flag.
        """
        values = {other: won.value if isinstance(won, Score) else won for other, won in results.items()}
        games = tuple(sorted((other, float(won)) for other, won in values.items() if won is not None))
        for other, won in games:
            if not 0 <= won <= 1:
                raise InputError(f"Score.against: the result against '{other}' is {won:g}. Give one from 0 to 1.")
        if not games:
            return cls.failed(won for won in results.values() if isinstance(won, Score))._replace(games=())
        lost = sum(isinstance(won, Score) and won.status not in NOT_FAILURES for won in results.values())
        flags = ("partial",) if len(games) < len(results) else ()
        mean = sum(won for _, won in games) / len(games)
        return cls(mean, "ok", flags, games=games, undecided=lost / (lost + len(games)))

    @classmethod
    def failed(cls, parts: "Iterable[Verdict | Vote | Score]") -> "Score":
        """No score, for the reason that these verdicts, votes or scores have none."""
        statuses = {part.status for part in parts} - {"ok", "undefined"}
        return cls(None, failure(statuses) if statuses else "undefined")

    @classmethod
    def rate(cls, *classes: Sequence[tuple[Verdict, bool]]) -> "Score":
        """The rate of hits among (verdict, hit) pairs. Two classes of pairs give balanced accuracy.

        Unlike `share`, it does not split a tie, but takes it as a full vote that named no answer.
        """
        voted = [[hit for verdict, hit in pairs if verdict.status in ("ok", "tie")] for pairs in classes]
        counts = tuple(count for hits in voted for count in (sum(hits), len(hits)))
        missing = tuple(len(pairs) - len(hits) for pairs, hits in zip(classes, voted, strict=True))
        if rates := [sum(hits) / len(hits) for hits in voted if hits]:
            flags, undecided = ("partial",) if any(missing) else (), sum(missing) / sum(map(len, classes))
            score = cls(sum(rates) / len(rates), "ok", flags, counts, missing, undecided=undecided)
            said = " and ".join(f"{sum(hits)} of {len(hits)}" for hits in voted if hits)
            said = f"The mean of each class's rate: {said}" if len(rates) > 1 else f"{said} verdicts count toward it"
            ties = sum(verdict.status == "tie" for pairs in classes for verdict, _ in pairs)
            tied = f"; {ties} with no majority named no answer" if ties else ""
            return score.explained(said + tied + left_out(sum(missing)))
        unscored = cls.failed(verdict for pairs in classes for verdict, _ in pairs)
        return unscored._replace(missing=missing) if any(missing) else unscored

    @classmethod
    def over(cls, total: float, decided: float, lost: Sequence[Verdict | Vote], words: str = "") -> "Score":
        """`total` divided by the number of `decided` questions. The `lost` ones widen the figure's bounds.

        In a report, `words` follow the two numbers, as in "2 of 3 answers are right".
        """
        score = _over(float(total), float(decided), len(lost), words) if decided else cls.failed(lost)
        if lost and decided:
            score = score.flagged("partial")._replace(undecided=len(lost) / (len(lost) + decided))
        return score._replace(missing=(len(lost),)) if lost else score

    @property
    def counted(self) -> bool:
        """Whether it adds to its system's figure. For a harmonic mean, a row with one of the two parts does."""
        return self.status == "ok" or self.counts is not None

    def flagged(self, *flags: str) -> "Score":
        """The same score with these flags, which the run counts in a warning."""
        return self._replace(flags=(*self.flags, *flags)) if flags else self

    def explained(self, text: str) -> "Score":
        """The same score with a sentence, which a report shows beside it, on how it follows from the verdicts."""
        return self._replace(how=How(text, self.value))

    @property
    def explanation(self) -> str:
        """That sentence, unless the value has changed since."""
        return self.how.text if self.how.value == self.value else ""


@lru_cache(maxsize=1024)
def _over(total: float, decided: float, lost: int, words: str) -> Score:
    """A run's rows have few different counts."""
    counts = tuple(int(count) if count == int(count) else count for count in (total, decided))
    above, below = (f"{round(float(count), 3):g}" for count in counts)
    said = f"{above} of {below} {words}" if words else f"A total of {above}, divided by {below}"
    return Score(total / decided, counts=counts).explained(said + left_out(lost))


def left_out(undecided: int) -> str:
    """The end of an explanation."""
    return f"; {undecided} undecided {'is' if undecided == 1 else 'are'} left out" if undecided else ""


class RowScore(NamedTuple):
    """A line of scores.jsonl. `rater` is one judge of the panel, or None for the whole of it."""

    id: str
    system: str
    group: str
    rater: str | None
    metric: str
    score: Score
    category: str | None = None  # the id's value of --breakdown
    categories: tuple[tuple[str, Score], ...] = ()  # or, if that is by question, the row's score in each
    # Never stored. In a mean over seeds: by system and then by seed, the row as it is with that seed alone.
    seeds: "Mapping[str, Mapping[str, RowScore]] | None" = None

    def in_categories(self) -> "list[RowScore]":
        """The row as each of its categories sees it."""
        return [self._in_category(name) for name, _ in self.categories] if self.category is None else [self]

    def _in_category(self, name: str) -> "RowScore":
        seeds = self.seeds and {
            system: {seed: row._in_category(name) for seed, row in own.items()} for system, own in self.seeds.items()
        }
        score = dict(self.categories).get(name, UNDEFINED)
        return self._replace(score=score, category=name, categories=(), seeds=seeds)


UNDEFINED = Score(None, "undefined")


@cache
def undeclared(name: str) -> Metric:
    """A metric of a plain function, which says nothing of its range or direction."""
    verdicts = name.removesuffix("-probability") if name.endswith("-probability") else None
    return Metric(name, better="neither", low=None, high=None, probes=WRONG_CONTENT, probability_of=verdicts)
