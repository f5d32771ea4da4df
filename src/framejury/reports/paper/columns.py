"""Runs as columns of figures. Systems share a column only if they share that metric's part of the signature."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations

from framejury.analysis.differences import Rows, Table, difference, ids_by_system, on_ids, scored
from framejury.metrics.catalog import ALIASES, FAMILIES, OF_VIDEOS
from framejury.runs import signature
from framejury.runs.stored import StoredRun, kept_for
from framejury.runs.summary import LOW_COVERAGE, Result, by_category, fully_covered, stored_results
from framejury.schemas.errors import InputError
from framejury.schemas.item import Needs
from framejury.schemas.score import Metric, RowScore, Score
from framejury.schemas.signature import Computing, Signature
from framejury.stats.paired import MANY_TESTS

_CIDERS = ("cider-d", "cider-plain")
_ROUGES = ("rouge-1", "rouge-2", "rouge-l", "rouge-lsum")
_TEXTS = Needs("score", {"candidate": "text", "references": "texts", "level": "text"}, ("references", "level"))
_SPELT = {
    word.lower(): word
    for word in "BLEU sacreBLEU ROUGE L Lsum METEOR CIDEr D BERTScore FactVC EMScore VideoScore SODA F".split()  # noqa: SIM905
}


def own_signatures(run: StoredRun) -> dict[str, str]:
    """By metric, the line of the facts that bear on it. All the metrics of a judged run rest on all its signature."""
    manifest, facts = run.manifest, run.manifest.facts
    if manifest.kind != "score":
        return {metric.name: manifest.signature for metric in manifest.metrics}
    # Where some metric reads frames, the hash of the ground truth covers them too.
    of_texts = signature.truth(run.items(), _TEXTS) if facts.frames else facts.truth
    return {metric.name: _own_facts(facts, metric, of_texts).line() for metric in manifest.metrics}


def _own_facts(facts: Signature, metric: Metric, of_texts: str) -> Signature:
    """What the signature would be if the run had only this metric. One that was asked for may report several."""
    plain = metric.name.partition("@")[0]
    plain = ALIASES.get(plain, plain)
    asked = max((name for name in facts.metrics if f"{plain}-".startswith(f"{name}-")), key=len, default="")
    family = next((one for one in facts.families if asked in one.tokenizers | one.details), None)
    entry = next((one for one in FAMILIES if asked in one.names), None)
    if not (family and entry):
        return facts
    own = Computing(
        tokenizers={name: tokenizer for name, tokenizer in family.tokenizers.items() if name == asked},
        stem=family.stem if asked in _ROUGES else None,
        details={name: details for name, details in family.details.items() if name == asked},
        library=family.library,
        dense=family.dense.model_copy(update={"tiou": ()}) if family.dense and asked in OF_VIDEOS else family.dense,
        version=family.version if family.dense or asked in _CIDERS else 1,
        idf=family.idf if asked in _CIDERS else None,
    )
    sentences = facts.sentences if "by_sentence" in entry.options else 1
    facts = facts.model_copy(update={"metrics": (asked,), "families": (own,), "sentences": sentences})
    return facts if entry.visual else facts.model_copy(update={"frames": None, "truth": of_texts})


@dataclass
class Alike:
    """Runs that are read as one, by a short name for each."""

    runs: dict[str, StoredRun]
    labels: Mapping[tuple[str, str], str]  # what each run's systems are called

    @cached_property
    def results(self) -> dict[tuple[str, str], dict[str, Result]]:
        """The panel's stored figures, by metric and category, then by system. Overall figures have no category."""
        found: defaultdict[tuple[str, str], dict[str, Result]] = defaultdict(dict)
        for name, run in self.runs.items():
            for result in _panel_results(run):
                system = self.labels[name, result["system"]]
                found[result["metric"], result.get("category") or ""][system] = result | {"system": system}
        return dict(found)

    @cached_property
    def homes(self) -> dict[tuple[str, str, str], tuple[StoredRun, str]]:
        """By metric, category and system: the run that each of the `results` is from, and its name for the system."""
        return {
            (one["metric"], one.get("category") or "", self.labels[name, one["system"]]): (run, one["system"])
            for name, run in self.runs.items()
            for one in _panel_results(run)
        }

    @cached_property
    def scores(self) -> list[RowScore]:
        """The panel's scores of each row."""
        return [
            self._labelled(name, row)
            for name, run in self.runs.items()
            for row in run.system_scores()
            if row.rater is None
        ]

    @cached_property
    def rows(self) -> dict[str, Table]:
        """The scored rows of each category, and under no name, all of them."""
        return {name: scored(own) for name, own in (by_category(self.scores) | {"": self.scores}).items()}

    @cached_property
    def ids(self) -> dict[str, set[str]]:
        """The ids for which each system has a row, scored or not."""
        return ids_by_system(self.scores)

    @cached_property
    def parts(self) -> dict[str, str]:
        """How much of the test set each system has, for those that lack some."""
        recorded = (run.manifest.test_set or 0 for run in self.runs.values())
        total = max([len({row.id for row in self.scores}), *recorded])
        return {system: f"{len(ids):,} of {total:,}" for system, ids in sorted(self.ids.items()) if len(ids) < total}

    def skipped(self, names: Mapping[str, str]) -> list[str]:
        """The `parts` in words, under the systems' printed `names`."""
        if len(self.parts) == len(self.ids) > 2 and len(same := set(self.parts.values())) == 1:
            return [f"each system has {same.pop()}"]
        return [f"{names.get(system) or system} has {part}" for system, part in self.parts.items()]

    @cached_property
    def agree_on_categories(self) -> bool:
        """Whether no item is in two categories."""
        placed = {(row.id, row.category) for row in self.scores if row.category is not None}
        return len(placed) == len(dict(placed))

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """By name."""
        return {metric.name: metric for run in self.runs.values() for metric in run.manifest.metrics}

    @cached_property
    def fully_covered(self) -> list[str]:
        """The coverage metrics that need a sentence and no column."""
        overall = [result for (_, category), own in self.results.items() if not category for result in own.values()]
        return fully_covered(overall, self.metrics.values())

    def title(self, metric: str) -> str:
        """A metric's own label; or, for one of `score`, its name as papers spell it."""
        if (known := self.metrics.get(metric)) and known.label:
            return f"{known.label}@{known.level}" if known.level else known.label
        if any(run.manifest.kind != "score" for run in self.runs.values()):
            return metric
        name, at, level = metric.replace("rouge-l-coco", "COCO rouge-l").partition("@")
        return re.sub(r"[a-z]+", lambda word: _SPELT.get(word[0], word[0]), name) + at + level

    def _labelled(self, run: str, row: RowScore) -> RowScore:
        if row.seeds:
            row = row._replace(seeds={self.labels[run, s]: self._seeds(run, own) for s, own in row.seeds.items()})
        if games := row.score.games:
            row = row._replace(score=row.score._replace(games=tuple((self.labels[run, s], won) for s, won in games)))
        return row._replace(system=self.labels.get((run, row.system), row.system))

    def _seeds(self, run: str, rows: Mapping[str, RowScore]) -> dict[str, RowScore]:
        return {seed: self._labelled(run, row) for seed, row in rows.items()}


@dataclass
class Column:
    """One metric's figures under one signature, overall or in one category."""

    name: str  # as printed
    metric: Metric
    runs: Alike
    dataset: str = ""
    category: str = ""
    note: str = ""  # names its runs, where others have a column of this name
    renamed: str = ""  # a whole heading that the user gave
    group: str = ""  # the data set, as printed

    @property
    def key(self) -> str:
        """What the user calls it."""
        return "/".join(filter(None, [self.dataset, self.metric.name, self.category]))

    @property
    def title(self) -> str:
        """Its heading, below that of its data set."""
        return (self.renamed or (f"{self.name} ({self.category})" if self.category else self.name)) + self.note

    @property
    def full_title(self) -> str:
        """Its heading, with its data set."""
        return f"{self.group} {self.title}" if self.group else self.title

    @property
    def failed(self) -> bool:
        """Whether it holds the place of a run that failed."""
        return not self.runs.runs

    @property
    def usual(self) -> bool:
        """Whether it is shown without being asked for."""
        return self.metric.name not in self.runs.fully_covered

    @property
    def results(self) -> dict[str, Result]:
        """By system."""
        return self.runs.results.get((self.metric.name, self.category), {})

    @property
    def rows(self) -> Mapping[str, Rows]:
        """What its figures rest on, by system."""
        return self.runs.rows[self.category][self.metric.name]

    def on_shared_ids(self, systems: Sequence[str]) -> dict[str, float]:
        """The figures to rank by, so that no system gains by leaving out hard rows. Ratings allow for that."""
        held = [self.runs.ids[system] for system in systems]
        if self.metric.is_rating or all(ids == held[0] for ids in held):
            return {system: self.results[system]["value"] for system in systems}
        return on_ids({system: self.rows[system] for system in systems}, set.intersection(*held), self.metric)

    def difference(self, a: str, b: str, seed: int, tests: int) -> Result:
        """System B minus system A, with no interval. `tests` is how many will be corrected together."""
        runs = list(self.runs.runs.values())
        name = ["difference", runs[0].path.name, self.metric.name, self.category, a, b, seed, tests > MANY_TESTS]
        compute = partial(difference, self.rows[a], self.rows[b], self.metric, seed, tests, interval=False)
        labels = [list(self.runs.runs), sorted(self.runs.labels.items()), self.metric.model_dump(mode="json")]
        return kept_for(runs, name, compute, labels)

    @cached_property
    def factor(self) -> int:
        """Papers print shares, and CIDEr, times 100."""
        computed = any(run.manifest.kind == "score" for run in self.runs.runs.values())
        share = self.metric.high == 1 or self.metric.percent
        return 100 if share or (computed and self.metric.name.startswith("cider")) else 1

    def printed(self, value: float) -> str:
        """A figure on the metric's own scale, as this column shows it."""
        if self.failed:  # its scale is not known
            return f"{value:g}"
        if self.metric.is_rating:
            return f"{value:z.0f}"
        small = all(abs(result["value"] or 0) < 1 for result in self.results.values())
        return f"{value * self.factor:z.{1 if self.factor > 1 else 3 if small else 2}f}"

    def coverage(self, system: str) -> str:
        """Rows scored of all rows, where that is not the same full count for every system, and any mark."""
        result = self.results[system]
        whole = result["scored"] == result["total"] and len({r["total"] for r in self.results.values()}) == 1
        fraction = "" if whole else f"{result['scored']:,}/{result['total']:,}"
        return ", ".join(filter(None, [fraction, result.get("under_floor") and LOW_COVERAGE]))


class Dataset:
    """The runs on one data set. It has no name if the user named none."""

    def __init__(self, name: str, runs: Sequence[StoredRun]) -> None:
        self.name = name
        distinct = {run.path.resolve(): run for run in runs}.values()
        times = Counter(run.path.name for run in distinct)
        self._runs = {
            run.path.name if times[run.path.name] == 1 else f"{run.path.name} {number}": run
            for number, run in enumerate(distinct, 1)
        }
        self._sharing: defaultdict[tuple[str, str], list[str]] = defaultdict(list)  # runs, by metric and signature
        by_signature = defaultdict(list)
        for short, run in self._runs.items():
            by_signature[run.manifest.signature].append(short)
        for short in (short for own in by_signature.values() for short in own):
            for key in own_signatures(self._runs[short]).items():
                self._sharing[key].append(short)
        self._labels = self._label_systems()
        self._read: dict[tuple[str, ...], Alike] = {}
        self.sets = [self._together(own) for own in by_signature.values()]  # the runs with one whole signature
        self.columns = self._columns()  # the overall ones first

    def _together(self, names: list[str]) -> Alike:
        return self._read.setdefault(tuple(names), Alike({name: self._runs[name] for name in names}, self._labels))

    def _label_systems(self) -> dict[tuple[str, str], str]:
        """A system that is twice in a column is named after each run, unless one run only adds metrics to the other."""
        held = {name: {r["system"] for r in _panel_results(run)} for name, run in self._runs.items()}
        shared = defaultdict(set)
        for (metric, _), names in self._sharing.items():
            for pair in combinations(names, 2):
                shared[pair].add(metric)
        twice = set()
        for (a, b), metrics in shared.items():
            both, runs = held[a] & held[b], (self._runs[a], self._runs[b])
            if both and runs[0].manifest.signature != runs[1].manifest.signature:
                ours, theirs = (_by_system(run, metrics) for run in runs)
                both = {system for system in both if ours[system] != theirs[system]}
            twice |= {(name, system) for name in (a, b) for system in both}
        return {(name, s): f"{s} ({name})" if (name, s) in twice else s for name, own in held.items() for s in own}

    def _columns(self) -> list[Column]:
        joined = [(metric, self._together(names)) for (metric, _), names in self._sharing.items()]
        found = [Column(own.title(name), own.metrics[name], own, self.name, group=self.name) for name, own in joined]
        if repeated := [name for name, count in Counter(one.name for one in found if one.usual).items() if count > 1]:
            logging.getLogger("framejury").warning(
                f"The runs' signatures differ, so each has its own column for {', '.join(repeated)}. "
                "'framejury compare RUN_A RUN_B' shows how they differ."
            )
        for column in found:
            if column.name in repeated:
                column.note = f" ({', '.join(column.runs.runs)})"
        return found + [
            replace(part, category=category)
            for column in found
            for part in self._by_breakdown(column)
            for metric, category in part.runs.results
            if category and metric == column.metric.name
        ]

    def _by_breakdown(self, column: Column) -> list[Column]:
        """The signature leaves out --breakdown, so two runs may mean different rows by one category's name."""
        runs = column.runs
        if len(runs.runs) == 1 or not any(category for _, category in runs.results) or runs.agree_on_categories:
            return [column]
        return [replace(column, runs=self._together([name]), note=f" ({name})") for name in runs.runs]


def check_range(system: str, key: str, metric: Metric, value: float) -> None:
    """A quoted figure that was copied as its paper printed it would be multiplied by 100 again."""
    if (metric.low is not None and value < metric.low) or (metric.high is not None and value > metric.high):
        percent = metric.high == 1 or metric.percent or metric.name.startswith("cider")
        hint = f", such as {value / 100:g} for {value:g}" if percent and value > 0 else ""
        raise InputError(
            f"The quoted row '{system}': {value:g} is outside the range of {key}. "
            f"Give it on the metric's own scale{hint}."
        )


def check_mean(name: str, parts: Sequence[tuple[str, Metric]]) -> None:
    """`parts` are the columns' keys and metrics. Their mean says nothing unless they share a scale and a direction."""
    if "/" in name or not name.strip():
        raise InputError(f"The mean '{name}': its name cannot be blank or hold '/'. Rename it.")
    if len(parts) < 2 or len(dict(parts)) < len(parts):
        raise InputError(f"The mean '{name}' needs two or more columns, each named once and with one set of settings.")
    if rated := [key for key, metric in parts if metric.is_rating]:
        raise InputError(f"The mean '{name}': each run's ratings have their own scale. Leave out {rated[0]}.")
    (first, due), *others = parts
    for key, metric in others:
        if _scale(metric) != _scale(due):
            raise InputError(
                f"The mean '{name}': {first} {_scale(due)}, but {key} {_scale(metric)}. "
                "Average only columns with the same scale and direction."
            )


def _scale(metric: Metric) -> str:
    low, high = ("no limit" if end is None else f"{end:g}" for end in (metric.low, metric.high))
    return f"goes from {low} to {high} ({metric.better} is better)"


def overall(columns: Iterable[Column]) -> list[Column]:
    """The columns of a main table or a plot, if the user chose none."""
    if found := [column for column in columns if column.usual and not column.category]:
        return found
    raise InputError("These runs have no figures to show. Give a run of 'run' or 'score'.")


def systems(found: Iterable[Column]) -> list[str]:
    """The systems of these columns, in order."""
    return list(dict.fromkeys(system for column in found for system in column.results))


def _panel_results(run: StoredRun) -> list[Result]:
    return [result for result in stored_results(run) if result["rater"] is None]


def _by_system(run: StoredRun, metrics: set[str]) -> Mapping[str, dict[tuple[str, str, str], Score]]:
    found: defaultdict[str, dict[tuple[str, str, str], Score]] = defaultdict(dict)
    for row in run.system_scores():
        if row.metric in metrics:
            found[row.system][row.metric, row.id, row.group] = row.score
    return found
