"""One self-contained page: the figures of some runs, and all the evidence behind them.

Its figures are those of `summary.json`, `compare` and `reliability`. The scripts in assets/ draw them. Users' text
reaches the page only as compressed JSON, and the scripts set it only as text nodes.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

from framejury.analysis import compare
from framejury.analysis.differences import check_baseline, ids_by_system, on_ids
from framejury.analysis.judge_change import verdict_flips
from framejury.analysis.reliability import assess_several
from framejury.analysis.reliability.findings import Findings
from framejury.analysis.reliability.verdicts import rates_questions
from framejury.analysis.robustness import across_conditions
from framejury.data.tables import uncollected
from framejury.engine.conditions import conditions_of, rescore
from framejury.reports.html import page
from framejury.reports.html.page import Privacy
from framejury.reports.html.questions import flips_between
from framejury.reports.html.rows import Rows
from framejury.reports.html.thumbnails import Thumbnails
from framejury.reports.paper import Paper
from framejury.reports.paper.tables import MARK, UNLIKE, Cell, Origin, Row
from framejury.runs.signature import corrections
from framejury.runs.stored import Damaged, StoredRun, kept_for
from framejury.runs.summary import fully_covered, stored_results
from framejury.schemas.errors import InputError
from framejury.schemas.score import RowScore
from framejury.schemas.versions import VERSION

Document = dict[str, Any]

MAX_FLIPS = 500
MAX_QUESTIONS = 500
MAX_FRAMES = 500  # unless the user gives another limit
MAX_EVIDENCE = 100_000_000  # bytes of the page, for all its runs; rows past it go without prompts and raw replies


def names(runs: Sequence[StoredRun]) -> list[str]:
    """The folders' names, numbered where two are alike. A report is shared, so it names no folder above them."""
    found = [run.path.resolve().name for run in runs]
    return [f"{name} ({n})" if found.count(name) > 1 else name for n, name in enumerate(found, 1)]


def about(run: StoredRun) -> Document:
    """What the page knows of a run, besides its rows."""
    summary = run.document("summary.json")
    summary["results"] = _with_ranking_values(run, stored_results(run))
    summary["warnings"] = [*corrections([run]), *summary.get("warnings", ())]
    prompts = [
        {"step": step, "name": one.name, "version": one.version, "sha256": one.sha256, "source": one.source}
        | {"description": one.header.description, "answer": one.answer.spec()}
        for step, one in run.prompts().items()
    ]
    return {
        # The settings are left out, as they may name a private server.
        "manifest": run.manifest.model_dump(mode="json", exclude={"settings", "hashes"}),
        "summary": summary,
        "fully_covered": fully_covered(summary["results"], run.manifest.metrics),
        "systems": list(dict.fromkeys(result["system"] for result in summary["results"])),
        "prompts": prompts,
    }


def _with_ranking_values(run: StoredRun, results: list[Document]) -> list[Document]:
    """Where systems have different ids, `on_shared_ids` is the value that bold goes by. Ratings allow for that."""
    if not any("test_set" in result for result in results):
        return results
    scores = run.system_scores()
    held, metrics = ids_by_system(scores), {metric.name: metric for metric in run.manifest.metrics}
    rows: defaultdict[tuple[Any, ...], dict[str, RowScore]] = defaultdict(dict)
    for row in scores:
        for part in (row._replace(category=None), *row.in_categories()):
            if part.score.counted:
                rows[row.metric, row.rater, part.category, row.system][row.id] = part
    rivals = defaultdict(list)
    for result in results:
        if not (result.get("under_floor") or result["value"] is None or metrics[result["metric"]].is_rating):
            rivals[result["metric"], result["rater"], result.get("category")].append(result)
    for column, own in rivals.items():
        systems = {result["system"]: rows[*column, result["system"]] for result in own}
        figures = on_ids(systems, set.intersection(*(held[system] for system in systems)), metrics[column[0]])
        for result in own:
            result["on_shared_ids"] = figures.get(result["system"])
    return results


def between_systems(run: StoredRun, systems: list[str], baseline: str | None) -> Document | None:
    """The tests between a run's systems, if it has several."""
    if len(systems) < 2:
        return None
    if baseline is None or baseline in systems:
        return _tests(compare.within_run(run, baseline))
    document = compare.within_run(run, None)
    document["warnings"].append(f"This run has no system '{baseline}', so every pair is tested.")
    return _tests(document)


def reliabilities(runs: Sequence[StoredRun], human: Any) -> list[Document]:
    """Each run's reliability, against people too if `human` has their ratings.

    Answers to one run's questions need not fit the other runs, but are refused if they fit none.
    """
    documents, refusals = [], []
    for run in runs:
        try:
            documents.append(_reliability(run, human))
        except InputError as error:
            refusals.append(error)
            if len(refusals) == len(runs) or not rates_questions(human):
                raise refusals[0] from None
            logging.getLogger("framejury").warning(str(error))
            documents.append(_reliability(run, None))
            documents[-1]["warnings"].append("The ratings that were given do not answer this run's questions.")
    return documents


def _reliability(run: StoredRun, human: Any) -> Document:
    try:
        document = assess_several(Findings(rescore=rescore), {"": run}, human)
    except InputError as error:  # such as a run with --early-stop, whose rows are still worth seeing
        if human is not None:
            raise
        return {"results": [], "scale_use": [], "confusion": [], "notes": [], "warnings": [str(error)]}
    if "disagreements" in document:
        for judge in (judge for question in document["disagreements"] for judge in question["judges"]):
            if judge["value"] is None:  # a failed vote's reason may be a server's message, which may name the server
                judge["reason"] = ""
        document["disagreements"] = _shortened(document["disagreements"])
    return document


def between_runs(datasets: Mapping[str, Sequence[StoredRun]], baseline: str | None) -> list[Document]:
    """Each run against the first of its data set that measures the same thing."""
    runs = [(dataset, run) for dataset, own in datasets.items() for run in own]
    first: dict[tuple[str, str], int] = {}
    pairs = []
    for b, (dataset, run) in enumerate(runs):
        if (a := first.setdefault((dataset, _kind(run)), b)) != b:
            pairs.append({"a": a, "b": b, **_pair(runs[a][1], run, baseline)})
    return pairs


def _kind(run: StoredRun) -> str:
    return "" if run.manifest.declared.direct and not run.manifest.declared.overall else run.manifest.protocol


def robustness(
    datasets: Mapping[str, Sequence[StoredRun]], documents: list[Document], baseline: str | None
) -> Iterator[Document]:
    """For the judged runs of each data set that measure the same thing; or, if their texts differ, for each panel."""
    runs = [(dataset, run) for dataset, own in datasets.items() for run in own]
    alike = defaultdict(list)
    for n, (dataset, run) in enumerate(runs):
        if run.manifest.rules and run.manifest.rules.judges and len(documents[n]["systems"]) > 1:
            alike[dataset, _kind(run)].append(n)
    for numbers in alike.values():
        for chosen in [numbers, *([n] for n in numbers if len(numbers) > 1)]:
            with suppress(InputError):  # one condition, or other texts: there is nothing to show
                warnings: list[str] = []
                named = {n: documents[n]["name"] if len(chosen) > 1 else "" for n in chosen}
                found = [(n, one) for n in chosen for one in conditions_of(named[n], runs[n][1], warnings)]
                against = baseline if all(baseline in documents[n]["systems"] for n in chosen) else None
                document = across_conditions([one for _, one in found], against, 0, warnings)
                yield document | {"runs": chosen, "origins": [(n, one.judge) for n, one in found]}
                if chosen is numbers:
                    break


def changed_answers(
    sides: tuple[int, int], runs: Sequence[StoredRun], tables: Sequence[Rows], names: list[str]
) -> Document | None:
    """Where two runs showed the options in different orders, the answers that differ. It marks their rows."""
    rules = [runs[n].manifest.rules for n in sides]
    orders = {(one.rotations, one.seed if one.shuffle else None) for one in rules if one}
    if len(orders) < 2:
        return None
    a, b = (tables[n] for n in sides)
    changed = list(flips_between(a.asked, b.asked, [names[n] for n in sides]))
    a.mark(changed)
    b.mark(changed)
    return _shortened(changed)


def _pair(a: StoredRun, b: StoredRun, baseline: str | None) -> Document:
    try:
        document = compare.between_runs(a, b)
    except InputError as error:
        return {"compared": "nothing", "results": [], "notes": [], "warnings": [str(error)]}
    if document["compared"] == "judges":
        flips = verdict_flips(document["flipped"])
        return document | {"flipped": flips[:MAX_FLIPS], "flips": len(flips)}
    tested = {result.get(side) for result in document["results"] for side in ("system", "baseline")}
    return _tests(compare.between_runs(a, b, baseline) if baseline and baseline in tested else document)


def _shortened(questions: list[Document]) -> Document:
    return {"listed": questions[:MAX_QUESTIONS], "total": len(questions)}


def _tests(document: Document) -> Document:
    return document | {"fully_covered": fully_covered([one for one in document["results"] if "p_value" in one])}


@uncollected()
def write(
    datasets: Mapping[str, Sequence[StoredRun]],
    out: Path,
    human: Any,
    baseline: str | None,
    cache: Path | None,
    frame_limit: int | Literal["all"] | None = None,
    papers: Mapping[str, Paper] | None = None,
) -> None:
    """Write the page to `out`. It opens on the tables of `papers`, which are made from these same runs."""
    runs = [run for own in datasets.values() for run in own]
    limit = None if frame_limit == "all" else MAX_FRAMES if frame_limit is None else frame_limit
    documents = []
    for run, name in zip(runs, names(runs), strict=True):
        with _in_form(run):
            documents.append({"name": name, **about(run)})
    check_baseline(baseline, dict.fromkeys(system for document in documents for system in document["systems"]))
    privacy = Privacy(runs, [document["name"] for document in documents])
    sets = [[name, len(own)] for name, own in datasets.items()]
    tests = kept_for(runs, "tests", lambda: _all_tests(datasets, documents, baseline, privacy), [sets, baseline])
    rejudged = [(pair["a"], pair["b"]) for pair in tests["pairs"] if pair["compared"] == "judges"]
    compute = partial(_evidence, runs, rejudged, human, privacy, cache, limit)
    # Ratings and media lie outside the runs, and can change or move while those stay the same.
    reads_more = human is not None or any(run.manifest.facts.frames for run in runs)
    evidence = compute() if reads_more else kept_for(runs, "evidence", compute, [rejudged, limit])
    for document, comparison, own in zip(documents, tests["comparisons"], evidence["runs"], strict=True):
        document |= privacy.figures(document) | {"comparison": comparison} | own
    changed = {(a, b): {"changed_answers": answers} for a, b, answers in evidence["changed"]}
    pairs = [pair | changed.get((pair["a"], pair["b"]), {}) for pair in tests["pairs"]]
    data = {"version": VERSION, "runs": documents, "pairs": pairs, "block": Rows.BLOCK}
    data |= {"tables": privacy.figures(printed(papers or {}, runs)), "robustness": tests["robustness"]}
    page.save(out, page.pack(data, privacy), evidence["blocks"], evidence["images"])


def _all_tests(
    datasets: Mapping[str, Sequence[StoredRun]], documents: list[Document], baseline: str | None, privacy: Privacy
) -> Document:
    """The parts of the page that depend on the baseline."""
    runs = zip((run for own in datasets.values() for run in own), documents, strict=True)
    return {
        "comparisons": privacy.figures([between_systems(run, about["systems"], baseline) for run, about in runs]),
        "pairs": privacy.figures(between_runs(datasets, baseline)),
        "robustness": privacy.figures(list(robustness(datasets, documents, baseline))),
    }


def _evidence(
    runs: Sequence[StoredRun],
    rejudged: list[tuple[int, int]],
    human: Any,
    privacy: Privacy,
    cache: Path | None,
    limit: int | None,
) -> Document:
    """The parts of the page that no table's settings change. Each pair of `rejudged` runs has the same texts."""
    tables, named = [], names(runs)
    for run in runs:
        with _in_form(run):
            tables.append(Rows(run))
    documents: list[Document] = [{"reliability": one} for one in reliabilities(runs, human)]
    frames = [table.frames_by_need(every=limit is None) for table in tables]
    thumbnails = Thumbnails(frames, cache, limit)
    blocks: list[str] = []
    for table, wanted, document, name in zip(tables, frames, documents, named, strict=True):
        own, bare = table.blocks(thumbnails, MAX_EVIDENCE // len(runs), privacy)
        document |= {"rows": table.index, "first_block": len(blocks), "calls": len(table.calls)}
        document["lists_in_step"] = table.lists_in_step()
        blocks += own
        document["left_out"] = [*thumbnails.left_out(wanted), *bare]
        for note in document["left_out"]:
            logging.getLogger("framejury").warning(f"{name}: {note}")
    changed = [[*sides, found] for sides in rejudged if (found := changed_answers(sides, runs, tables, named))]
    cleaned: Document = privacy.figures({"runs": documents, "changed": changed})
    return cleaned | {"blocks": blocks, "images": thumbnails.images}


@contextmanager
def _in_form(run: StoredRun) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise Damaged(
            f"{run.path}: a record does not have the form of a run's ({type(error).__name__}: {error}). "
            "'framejury replay' finds the place."
        ) from None


# A paper's tables as the page gets them: printed as in its LaTeX, with the rows that each figure rests on.


def printed(papers: Mapping[str, Paper], runs: Sequence[StoredRun]) -> list[dict[str, Any]]:
    """`papers` go by the names of their files. A run is given by its place in `runs`."""

    def origin(one: Origin) -> dict[str, Any]:
        metric, category = one.column.metric.name, one.column.category
        run, system = one.column.runs.homes[metric, category, one.system]
        place = {"run": runs.index(run), "system": system, "metric": metric, "category": category}
        return place | {"title": one.column.full_title, "value": one.value}

    def cell(one: Cell) -> dict[str, Any]:
        rival = one.marked and len(one.origins) == 1
        return {
            **{name: getattr(one, name) for name in ("value", "below", "best", "second", "is_text")},
            "mark": MARK if one.marked else UNLIKE if one.unlike else "",
            "origins": [origin(own) for own in one.origins],
            "rival": origin(one.origins[0]._replace(system=one.against)) if rival else None,
        }

    def row(one: Row) -> dict[str, Any]:
        """A citation's key is shown only as a quoted row's source. That of another row may name the authors."""
        source = f"{one.source} [{one.cite}]" if one.source and one.cite else one.source
        return {"system": one.system, "source": source, "group": one.group, "cells": list(map(cell, one.cells))}

    return [
        {"name": name, "corner": table.corner, "heads": table.stacked, "caption": table.caption, "note": table.note}
        | {"rows": list(map(row, table.rows)), "quoted": list(map(row, table.quoted))}
        for name, paper in papers.items()
        for table in paper.tables
    ]
