"""Comparing systems under one judge, or judges on the same systems."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations, product
from os import PathLike
from pathlib import Path
from typing import Any

from framejury.analysis.differences import (
    NOT_TESTED,
    SIGNIFICANT,
    Figures,
    Rows,
    Table,
    as_tests,
    best_and_worst,
    categories_of,
    category_notes,
    difference,
    pairs_among,
    rating_gaps,
    scored,
    shared_categories,
    split,
    under_floor,
)
from framejury.analysis.judge_change import judge_change
from framejury.runs.records import by_content
from framejury.runs.result import Outcome
from framejury.runs.signature import warn_of_corrections
from framejury.runs.stored import StoredRun, kept_for
from framejury.runs.summary import Result, by_category, few_groups, overall, part_of_test_set, stored_results
from framejury.schemas.errors import InputError, Notice, counted, log_warnings
from framejury.schemas.hashing import digest
from framejury.schemas.manifest import system_of
from framejury.schemas.score import Metric


def within_run(run: StoredRun, baseline: str | None, seed: int = 0) -> dict[str, Any]:
    """Tests between a run's systems: of each against `baseline`, or else of every pair."""
    table = scored(scores := run.system_scores())
    names = list(dict.fromkeys(system for column in table.values() for system in column))
    if len(names) < 2:
        raise InputError(f"{run.path} has one system. Give a second run, or judge several systems in one run.")
    pairs, categories = list(combinations(names, 2)), categories_of(scores)
    document = _systems(run, table, categories, run.manifest.metrics, pairs, baseline, seed, under_floor(run), True)
    document["notes"] += _skipped(run)
    return _warned(document)


def _skipped(run: StoredRun, whose: str = "") -> Iterator[str]:
    held = {result["system"]: part_of_test_set(result) for result in stored_results(run)}
    if short := [f"{system} has {part} ids" for system, part in sorted(held.items()) if part]:
        yield f"Systems are compared only on the ids that they share: {whose}{', '.join(short)}."


def _warned(document: dict[str, Any]) -> dict[str, Any]:
    differences = [result for result in overall(document["results"]) if "p_value" in result]
    if unpaired := max((result["unpaired"] for result in differences), default=0):
        document["warnings"].append(f"Up to {counted(unpaired, 'rows are')} scored on one side only, and left out.")
    pairs = [(" against ".join(dict.fromkeys(f"'{r[s]}'" for s in ("system", "baseline"))), r) for r in differences]
    if few := few_groups((pair, result["groups"]) for pair, result in pairs):
        document["warnings"].append(Notice(f"Some tests have too few groups to find a small difference: {few}."))
    if few := few_groups((f"'{r['category']}'", r["groups"]) for r in document["results"] if r["category"] is not None):
        document["warnings"].append(Notice(f"Some categories have too few groups to find a small difference: {few}."))
    log_warnings(document["warnings"])
    return document


def between_runs(a: StoredRun, b: StoredRun, baseline: str | None = None, seed: int = 0) -> dict[str, Any]:
    """B against A: as judges if they hold the same systems' texts, and else as systems."""
    differs = a.manifest.facts.differences(b.manifest.facts)
    metrics, names = _shared_metrics(a, b)
    scores_a, scores_b = a.system_scores(), b.system_scores()
    categories, disputed = shared_categories(categories_of(scores_a), categories_of(scores_b))
    table_a, table_b = scored(scores_a), scored(scores_b)
    table_b = {metric.name: table_b[names[metric.name]] for metric in metrics}
    ours = {theirs: name for name, theirs in names.items()}
    low_b = {(ours[metric], system, category) for metric, system, category in under_floor(b) if metric in ours}
    texts_a, texts_b = texts_by_system(a), texts_by_system(b)
    same = [
        system
        for system, texts in texts_a.items()
        if (ids := texts.keys() & texts_b.get(system, {}).keys()) and all(texts[i] == texts_b[system][i] for i in ids)
    ]
    if a.manifest.declared.opponents and not set(texts_a) == set(texts_b) == set(same):
        same = []  # the same texts score otherwise against other opponents, under any judge
    if same and (differs or set(texts_a) == set(texts_b) == set(same)):
        if baseline:
            raise InputError("These runs judge the same texts, so A is the baseline. Leave out --baseline.")
        document = judge_change(a, b, table_a, table_b, categories, metrics, same, seed, under_floor(a) | low_b)
        if others := sorted({*texts_a, *texts_b} - set(same)):
            document["warnings"].append(
                f"These are left out, because their texts differ between the two runs: {', '.join(others)}."
            )
    else:
        label = {system: f"{system} (B)" if system in texts_a else system for system in texts_b if system not in same}
        table = {
            metric.name: table_a[metric.name]
            | {label[s]: rows for s, rows in table_b[metric.name].items() if s in label}
            for metric in metrics
        }
        pairs = list(product(texts_a, label.values())) or list(combinations(texts_a, 2))
        low = under_floor(a) | {(metric, label[s], category) for metric, s, category in low_b if s in label}
        document = _systems(a, table, categories, metrics, pairs, baseline, seed, low)
        if differs:
            document["warnings"].append(
                f"The signatures differ in {', '.join(differs)}, so the systems may not cause the difference."
            )
    document["warnings"] += disputed
    document["notes"] += [*_skipped(a, "in A, "), *_skipped(b, "in B, ")]
    if "idf" in differs and any("cider" in metric.name for metric in metrics):
        document["warnings"].append("CIDEr's weights differ: score the systems in one run.")
    facts_a, facts_b = _facts(a, same), _facts(b, same)
    if changed := [key for key in facts_a if key in facts_b and facts_a[key] != facts_b[key]]:
        document["warnings"].append(
            f"The facts judged differ for {len({key[0] for key in changed}):,} ids, such as '{changed[0][0]}'. "
            "Use one --decomposer and one cache for both runs, or give the facts in the rows."
        )
    return _warned(document | {"signature_differences": differs})


def _systems(
    run: StoredRun,
    table: Table,
    categories: Mapping[str, str],
    metrics: list[Metric],
    pairs: list[tuple[str, str]],
    baseline: str | None,
    seed: int,
    low: Figures,
    one_run: bool = False,
) -> dict[str, Any]:
    names = list(dict.fromkeys(name for pair in pairs for name in pair))
    pairs = pairs if baseline is None else pairs_among(names, baseline)
    results: list[Result] = []
    notes: list[str] = []
    columns = {metric.name: {name: table[metric.name].get(name, {}) for name in names} for metric in metrics}

    def tested(metric: Metric, rows: Mapping[str, Rows], category: str | None) -> list[Result]:
        if metric.is_rating and one_run:
            own = run.scores() if category is None else by_category(run.scores())[category]
            played = (row for row in own if row.metric == metric.name and row.rater is None)
            gaps = rating_gaps(rows, pairs, metric, seed, played, run.manifest.seeds)
        else:
            gaps = [difference(rows[a], rows[b], metric, seed, len(pairs)) for a, b in pairs]
        return as_tests(pairs, gaps, metric, category, low)

    for metric in metrics:
        results += (tests := tested(metric, columns[metric.name], None))
        notes += () if metric.is_rating else _verdicts(metric, tests)
    within = [
        test
        for category, part in split(columns, categories).items()
        for metric in metrics
        if part[metric.name]
        for test in tested(metric, part[metric.name], category)
    ]
    unsound = {metric for metric, system, category in low if category is None and system in names}
    ranked = [m for m in metrics if m.ranks and not m.is_rating and m.name not in unsound]
    if (met := run.manifest.rules and run.manifest.rules.baseline) and len(names) > 2:
        notes.append(f"The others met only {met}. Against each, its score is from their own games, and it is unranked.")
        columns = {name: {s: rows for s, rows in column.items() if s != met} for name, column in columns.items()}
    ways = [(metric.name, [metric]) for metric in ranked]
    ways += [("overall", ranked)] if run.manifest.declared.overall and ranked else []

    def rates() -> list[Result]:
        return [result for name, own in ways for result in best_and_worst(name, own, columns, seed)]

    # No baseline changes them.
    results += kept_for([run], ["best and worst", run.path.name], rates, seed) if one_run else rates()
    return {
        "compared": "systems",
        "results": results + within,
        "signature": run.manifest.signature,
        "notes": [*notes, *category_notes(within)],
        "warnings": [],
    }


def _verdicts(metric: Metric, tests: list[Result]) -> Iterator[str]:
    clear = [test for test in tests if test["p_holm"] is not None and test["p_holm"] < SIGNIFICANT]
    ordered = [(t["system"], t["baseline"]) if t["value"] > 0 else (t["baseline"], t["system"]) for t in clear]
    if len(clear) > 4:
        yield f"On {metric.name}, {len(clear)} of {len(tests)} pairs differ (Holm p < {SIGNIFICANT})."
    elif clear:
        note = " (lower is better)" if metric.better == "lower" else ""
        listed = "; ".join(f"{high} is above {low}" for high, low in ordered)
        yield f"On {metric.name}{note}, {listed} (Holm p < {SIGNIFICANT})."
    elif metric.better != "neither" and any(test.get("reason") != NOT_TESTED for test in tests):
        yield f"On {metric.name}, no difference is significant on these rows, which does not show that there is none."


def _shared_metrics(a: StoredRun, b: StoredRun) -> tuple[list[Metric], dict[str, str]]:
    """A's metrics that B has too, and B's name for each. Two lone questions with one metric each are paired."""
    ours, theirs = a.manifest.metrics, b.manifest.metrics
    if a.manifest.declared.direct and b.manifest.declared.direct and len(ours) == len(theirs) == 1:
        return ours, {ours[0].name: theirs[0].name}
    shared = [metric for metric in ours if (metric.name, metric.pooling) in {(m.name, m.pooling) for m in theirs}]
    if not shared:
        listed = (", ".join(metric.name for metric in metrics) for metrics in (ours, theirs))
        raise InputError(
            "The runs share no metric: A has {}, and B has {}. Compare runs of one protocol.".format(*listed)
        )
    return shared, {metric.name: metric.name for metric in shared}


def texts_by_system(run: StoredRun) -> dict[str, dict[str, Any]]:
    texts: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    systems = system_of(run.manifest.seeds)
    for item in run.items():
        of_seeds = texts[systems.get(item.system, item.system)].setdefault(item.id, {})
        of_seeds[item.system] = {n: item[n] for n in run.manifest.declared.candidate if n in item}
    return dict(texts)


def _facts(run: StoredRun, same: list[str]) -> dict[tuple[str, ...], set[str]]:
    """Where a model may write lists: those written, by id and question; and what was judged of the `same` systems.

    Only a row's first closed step shows what was judged, since a later one may depend on the verdicts.
    """
    answers = {step: prompt.answer for step, prompt in run.prompts().items()}
    if not any(answer.type == "list" for answer in answers.values()):
        return {}
    facts: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    first: dict[tuple[str, str], str] = {}
    same = [name for system in same for name in run.manifest.seeds.get(system, [system])]
    for asked in run.questions():
        row, step = (asked.id, asked.system), asked.step
        if answers[step].type == "list" and asked.status == "ok":
            inputs = {name: by_content(value) for name, value in asked.inputs.items()}
            facts[asked.id, asked.prompt, digest(inputs)].update(asked.verdict)
        elif answers[step].closed and asked.system in same and first.setdefault(row, step) == step:
            facts[*row, step].add(asked.subject)
    return facts


RunRef = str | PathLike[str]


def compare(run: RunRef, other: RunRef | None = None, *, baseline: str | None = None, seed: int = 0) -> Outcome:
    """Test the systems of one run against each other, or `other` (B) against `run` (A). Differences are B minus A.

    Two runs that hold the same systems' texts are compared as judges: what moved when the judge or prompt changed.
    """
    if not 0 <= seed < 2**32:
        raise InputError("--seed must be from 0 to 4294967295.")
    runs = [StoredRun(Path(one)).complete() for one in (run, other) if one is not None]
    document = within_run(runs[0], baseline, seed) if other is None else between_runs(runs[0], runs[1], baseline, seed)
    document["warnings"] += warn_of_corrections(runs)
    return Outcome(document)
