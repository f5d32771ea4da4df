"""What the parts of a reliability report write to, and the tables that they work on."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from framejury.data.rating_columns import STRATA, TRUTHS
from framejury.runs.questions import chosen, option_text
from framejury.runs.stored import StoredRun
from framejury.schemas.errors import InputError, Notice, counted
from framejury.schemas.score import FEW_GROUPS
from framejury.schemas.verdict import Place
from framejury.stats.agreement import Level
from framejury.stats.pooling import Floats
from framejury.stats.resample import Estimate

# Two fixed halves of the groups: one to choose a judge or a prompt on, and one to report it on.

Part = Literal["tune", "test"]


def part_of(group: str) -> Part:
    """It depends on the name alone, and must never change: a group that moved would leak from tuning into testing."""
    return "tune" if hashlib.sha256(group.encode("utf-8", "surrogatepass")).digest()[0] < 128 else "test"


def within(table: pd.DataFrame, part: Part | None, groups: Mapping[str, str] | None = None) -> pd.DataFrame:
    """The rows of `part`. `groups` gives an id's group, where the table's own may not be the run's."""
    if part is None or table.empty:
        return table
    named = regrouped(table, groups or {})["group"]
    return table[named.isin([group for group in named.unique() if part_of(group) == part])]


def regrouped(table: pd.DataFrame, groups: Mapping[str, str]) -> pd.DataFrame:
    """The table, with the ids of `groups` in those groups."""
    return table.assign(group=table["id"].map(groups).fillna(table["group"])) if groups and len(table) else table


def shared_groups(rows: Iterable[tuple[str, str]], part: Part) -> dict[str, str]:
    """Each id's group, from the (id, group) of every row of every run."""
    groups: dict[str, str] = {}
    for one, group in rows:
        if groups.setdefault(one, group) != group:
            raise InputError(
                f"--part: id '{one}' is in group '{groups[one]}' and also in group '{group}', so it could be in both "
                "halves. Give it one group in all the runs."
            )
    if part not in map(part_of, groups.values()):
        raise InputError(f"--part {part}: none of the {len(set(groups.values()))} groups is in it. Leave out --part.")
    return groups


# A run's votes and scores as long ratings.

_COLUMNS = ["id", "system", "group", "metric", "rater", "value"]
_OF_QUESTION = ["question", "subject", "options", "opponent"]
_OF_VOTE = ["order", "sample", "status", "call", "entry", "choice"]
PANEL = "panel"


def votes(run: StoredRun, groups: dict[tuple[str, str], str]) -> pd.DataFrame:
    """Votes on closed questions. `metric` is the step, the dimension or the field. A failed vote's value is None.

    `question` is its number, and `options` the number of orders in which it was asked.
    """
    answers = {step: prompt.answer for step, prompt in run.prompts().items()}
    rows: list[tuple[Any, ...]] = []
    alone: dict[tuple[Place, str], int] = {}
    for number, asked in enumerate(run.questions()):
        answer, row = answers[asked.step], (asked.id, asked.system, groups[asked.id, asked.system])
        # Under --by-judge, several judges may each come to the same question alone.
        question = alone.setdefault((asked.place, repr(asked.inputs)), number) if asked.rater else number
        about = question, asked.subject, len(asked.orders), asked.tags.get("opponent")
        for vote in asked.votes if answer.closed else ():
            choice = option_text(asked, answer, chosen(asked, vote, answer)) if asked.orders else None
            cast = vote.rotation, vote.sample, vote.status, vote.call, vote.entry, choice
            for name in answer.parts or [None]:
                value = vote.value and vote.value[name] if name else vote.value
                value = value if value is None or isinstance(value, str) else float(value)
                rows.append((*row, name or asked.step, vote.model, value, *about, *cast))
    return pd.DataFrame(rows, columns=[*_COLUMNS, *_OF_QUESTION, *_OF_VOTE], dtype=object)


def distinct(votes: pd.DataFrame) -> pd.DataFrame:
    """The votes, in which a call that an id's systems share counts once. Each entry and each order is its own."""
    asking = votes.groupby(["question", "order"], sort=False)
    numbered = votes.assign(question=asking.ngroup(), call=asking["call"].transform("first"))
    first = numbered.drop_duplicates("question")
    kept = first[first["call"].isna() | ~first.duplicated(["id", "metric", "subject", "order", "call", "entry"])]
    return numbered[numbered["question"].isin(kept["question"])].drop_duplicates(
        ["question", "metric", "rater", "sample"]
    )


def scores(run: StoredRun, votes: pd.DataFrame) -> pd.DataFrame:
    """Each row's score from the panel, and from each judge where the run shows what it would have given alone."""
    manifest = run.manifest
    kept = {m.name for m in manifest.metrics if not m.auxiliary}
    judged = manifest.rules and manifest.rules.judges
    rows = [
        (row.id, row.system, row.group, row.metric, row.rater or (PANEL if judged else row.metric), row.score.value)
        for row in run.scores()
        if row.metric in kept
    ]
    table = pd.DataFrame(rows, columns=_COLUMNS, dtype=object)
    if not manifest.declared.direct:
        return table
    # A tie counts by its votes in a figure, but it is no label that a person's could match.
    tied = {(asked.id, asked.system) for asked in run.questions() if asked.status == "tie"}
    shares = {metric.name for metric in manifest.metrics if metric.high == 1}
    split = [row[:2] in tied and row[3] in shares and row[5] not in (0, 1) for row in rows]
    table.loc[split, "value"] = None
    choice = any(prompt.answer.type == "choice" for prompt in run.prompts().values())
    if choice and all(name.startswith(f"{manifest.protocol}-") for name in kept):  # a share for each option
        picked = table[table["value"] == 1]
        labels = picked["metric"].str.removeprefix(f"{manifest.protocol}-").str.casefold()
        if labels.isin(TRUTHS).all():  # as a ratings file reads them
            labels = labels.map(TRUTHS)
        tied_or_failed = table[table["value"].isna()].drop_duplicates(["id", "system", "rater"])
        return pd.concat([picked.assign(value=labels.astype(object)), tied_or_failed]).assign(metric=manifest.protocol)
    rules = manifest.rules
    if rules and len(rules.judges) > 1 and not rules.by_judge and not choice:
        direct = votes[votes["metric"].isin(kept)].astype({"value": float})
        alone = direct.groupby(_COLUMNS[:-1], sort=False)["value"].median().reset_index()
        return pd.concat([table, alone.astype(object)], ignore_index=True)
    return table


EPSILON = 0.2  # the judge's head start in the alternative annotator test


@dataclass
class Scorer:
    """A judge, a panel or a metric, on the rows that people rated too."""

    about: str
    rater: str
    against: str
    # By id and system: its `number` and `label`, the people's `mean` and `majority`, `group`, `text` and `weight`.
    rows: pd.DataFrame
    numbers: bool  # correlations apply
    labels: bool  # accuracy applies
    same_scale: bool = False  # as the people's
    run: str = ""
    sign: int = 1  # -1 if lower is better for only one of it and the people


@dataclass
class Findings:
    """The settings of one reliability report, and all that it has found so far."""

    level: Level | None = None
    epsilon: float = EPSILON
    seed: int = 0
    part: Part | None = None
    margin: float | None = None
    # The run as only some of its judges would have made it, on some ids. None if its votes do not tell.
    rescore: Callable[[StoredRun, list[str], set[str]], StoredRun | None] = lambda *_: None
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
            self.warnings.append(Notice(f"{what} rests on {counted(count, 'groups')}, too few to tell much."))


class Sheet(NamedTuple):
    """Long ratings as an item to a row and a rater to a column."""

    values: Floats  # NaN where missing; labels are numbered
    raters: list[str]
    items: pd.DataFrame  # id, system and group, and the STRATA if the ratings have them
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
    items = items.reset_index(drop=True)
    if "stratum" in ratings:  # a judge's rating has none, and the people's of the same item does
        items = items.join(ratings[STRATA].groupby(item).first())
    return Sheet(values, list(raters), items, labels)


def natural_level(values: Floats, labels: list[str] | None) -> Level:
    """Labels and yes/no are nominal, whole numbers on a short scale ordinal, and other numbers interval."""
    distinct = np.unique(values[~np.isnan(values)])
    if labels or set(distinct) <= {0, 1}:
        return "nominal"
    return "ordinal" if len(distinct) <= 11 and (distinct == distinct.round()).all() else "interval"


def shown(figure: Estimate | Mapping[str, Any]) -> str:
    """A figure with its interval, for a sentence."""
    value, low, high = figure if isinstance(figure, Estimate) else map(figure.__getitem__, Estimate._fields)
    return f"{value:.2f}" + ("" if low is None else f" [{low:.2f}, {high:.2f}]")
