"""What the parts of a reliability report write to, and the table form that they share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from framejury.analysis.reliability.halves import Part
from framejury.schemas.score import FEW_GROUPS
from framejury.stats.agreement import Level
from framejury.stats.pooling import Floats
from framejury.stats.resample import Estimate

EPSILON = 0.2  # the judge's head start in the alternative annotator test


@dataclass
class Scorer:
    """A judge, a panel or a metric, on the rows that people rated too."""

    about: str
    rater: str
    against: str
    # By id and system: its `number` and `label`, the people's `mean` and `majority`, the `group` and the `text`.
    rows: pd.DataFrame
    numbers: bool  # correlations apply
    labels: bool  # accuracy applies
    run: str = ""
    sign: int = 1  # -1 if lower is better for only one of it and the people


@dataclass
class Findings:
    """The settings of one reliability report, and all that it has found so far."""

    level: Level | None = None
    epsilon: float = EPSILON
    seed: int = 0
    part: Part | None = None
    scorers: list[Scorer] = field(default_factory=list)
    results: list[dict[str, Any]] = field(default_factory=list)
    scale_use: list[dict[str, Any]] = field(default_factory=list)
    confusion: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, section: str, metric: str, estimate: Estimate, why: str, **about: Any) -> None:
        """`why` is the reason to give if the figure is undefined."""
        row = {"section": section, "metric": metric, "about": "", "rater": None, "system": None, **about}
        status = "undefined" if estimate.value is None else "ok"
        self.results.append(row | estimate._asdict() | {"status": status, "reason": estimate.reason(why)})

    @contextmanager
    def about_run(self, name: str) -> Iterator[None]:
        """Put the run's name on all that is found inside the block. A run that is alone has the name ""."""
        tables, sentences = [self.results, self.scale_use, self.confusion], [self.notes, self.warnings]
        rows_before, sentences_before = [*map(len, tables)], [*map(len, sentences)]
        scorers_before = len(self.scorers)
        yield
        if name:
            for table, start in zip(tables, rows_before, strict=True):
                table[start:] = [row | {"run": name} for row in table[start:]]
            for texts, start in zip(sentences, sentences_before, strict=True):
                texts[start:] = [f"{name}: {text}" for text in texts[start:]]
            for scorer in self.scorers[scorers_before:]:
                scorer.run = name

    def mind_the_size(self, groups: "pd.Series[Any] | pd.Index[Any]", what: str) -> None:
        """Warn if `what` rests on too few groups."""
        if 0 < (count := groups.nunique()) < FEW_GROUPS:
            self.warnings.append(f"{what} rests on {count} group{'s' if count > 1 else ''}, too few to tell much.")


class Sheet(NamedTuple):
    """Long ratings as an item to a row and a rater to a column."""

    values: Floats  # NaN where missing; labels are numbered
    raters: list[str]
    items: pd.DataFrame  # id, system and group
    labels: list[str] | None  # None where the values are numbers

    def name(self, value: float) -> str:
        return self.labels[int(value)] if self.labels else f"{value:g}"


def sheet(ratings: pd.DataFrame, keys: list[str]) -> Sheet:
    """`keys` are the columns that identify an item."""
    item = ratings.groupby(keys, sort=False).ngroup().to_numpy()
    rater, raters = pd.factorize(ratings["rater"])
    given = ratings["value"].dropna()
    labels = sorted(given.unique()) if len(given) and isinstance(given.iloc[0], str) else None
    cells = ratings["value"].map({label: n for n, label in enumerate(labels)}) if labels else ratings["value"]
    values = np.full((item.max(initial=-1) + 1, len(raters)), np.nan)
    values[item, rater] = cells.to_numpy(dtype=float, na_value=np.nan)
    items = ratings.iloc[np.unique(item, return_index=True)[1]][["id", "system", "group"]]
    return Sheet(values, list(raters), items.reset_index(drop=True), labels)


def natural_level(values: Floats, labels: list[str] | None) -> Level:
    """Labels and yes/no are nominal, whole numbers on a short scale ordinal, and other numbers interval."""
    distinct = np.unique(values[~np.isnan(values)])
    if labels or set(distinct) <= {0, 1}:
        return "nominal"
    return "ordinal" if len(distinct) <= 11 and (distinct == distinct.round()).all() else "interval"


def shown(estimate: Estimate) -> str:
    """A figure with its interval, for a sentence."""
    ends = "" if estimate.ci_low is None else f" [{estimate.ci_low:.2f}, {estimate.ci_high:.2f}]"
    return f"{estimate.value:.2f}{ends}"
