"""`robustness`: which differences between systems hold under every judge and prompt."""

from collections import Counter
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from framejury.analysis.differences import SIGNIFICANT
from framejury.analysis.robustness import across_conditions, claim, holds_at_equal_length
from framejury.data.ratings import Mapped
from framejury.engine.conditions import conditions_of
from framejury.files import OutputFiles
from framejury.reports.paper import latex, markdown
from framejury.reports.paper.methods import Methods, listed
from framejury.reports.paper.tables import Cell, Row, Table
from framejury.reports.reliability import source_names
from framejury.runs.result import Outcome
from framejury.runs.signature import corrections
from framejury.runs.stored import StoredRun, is_run
from framejury.runs.summary import Result
from framejury.schemas.errors import InputError, counted, log_warnings


def robustness(
    source: Any,
    *others: Any,
    baseline: str | None = None,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Test which differences between systems hold under every condition. No call is made.

    Give runs of the same texts, or ratings (a file or a DataFrame). A condition is a run, a judge of a panel, or a
    rater. `columns` gives the column or JMESPath of a field of the ratings, such as `system`.

    `out` is a .tex or .md file for a table and a paragraph. It takes `overwrite` to replace one that was edited.
    """
    if not 0 <= seed < 2**32:
        raise InputError("--seed must be from 0 to 4294967295.")
    paths = [] if out is None else [Path(out).expanduser()]
    if paths and paths[0].suffix.lower() not in (".tex", ".md"):
        raise InputError(f"{out}: the name must end in .tex or .md. For a page, use 'framejury report'.")
    listed = isinstance(source, list | tuple) and source and all(isinstance(one, str | PathLike) for one in source)
    given = [*source, *others] if listed else [source, *others]
    places = [Path(one).expanduser().resolve() for one in given if isinstance(one, str | PathLike)]
    if twice := [place for place in places if places.count(place) > 1]:
        raise InputError(f"{twice[0]} is given twice, and cannot confirm itself. Give it once.")
    sources = [StoredRun(one).complete() if is_run(one) else Mapped(one, columns or {}) for one in given]
    warnings = corrections(one for one in sources if isinstance(one, StoredRun))
    try:
        named = list(zip(source_names(given), sources, strict=True))
        conditions = [condition for name, one in named for condition in conditions_of(name, one, warnings)]
        document = across_conditions(conditions, baseline, seed, warnings)
    finally:  # a warning may tell why there is only one condition
        log_warnings(warnings)
    for path in paths:
        with OutputFiles("robustness", paths, overwrite).drafts() as [draft]:
            draft.write_text(_text(document, named, path), "utf-8")
    return Outcome(document)


# For a paper, in LaTeX or Markdown: a table of the differences, and a paragraph on which of them hold.

_MOST_ROWS = 72  # more would not fit two pages, so the table counts them instead
_MOST_CLAIMS = 4
_VERDICTS = {"holds": "holds", "depends": "depends", "no-difference": "not found"}


def _text(document: Mapping[str, Any], named: list[tuple[str, Any]], out: Path) -> str:
    """LaTeX if `out` ends in .tex, and else Markdown."""
    results, names = document["results"], document["conditions"]
    table = _pairs(results, names) if len(results) <= _MOST_ROWS else _counts(results)
    paragraph = Methods(" ".join([*_sentences(results, names), *document["notes"], *_judges(named)]), None)
    if out.suffix.lower() == ".tex":
        return latex.document([table], [paragraph], [], out.stem, "robustness")
    return markdown.document([table], [paragraph], [])


def _judges(named: list[tuple[str, Any]]) -> Iterator[str]:
    """A run's name tells a reader nothing about what was varied."""
    for name, run in named:
        if isinstance(run, StoredRun) and (rules := run.manifest.rules) and rules.judges and run.prompts():
            judges, prompts = (judge.name for judge in rules.judges), (one.ref for one in run.prompts().values())
            yield f"{f'The run {name}' if name else 'The run'} was judged by {listed(judges)}, using {listed(prompts)}."


def _sentences(results: list[Result], names: list[str]) -> Iterator[str]:
    verdicts = Counter(result["verdict"] for result in results)
    yield (
        f"We tested each difference between systems under {len(names)} conditions ({listed(names)}), with paired "
        "permutation tests over groups. A difference holds if it has one direction under every condition, and the "
        f"largest of their p-values is under {SIGNIFICANT} after Holm's correction over the metric's pairs (an "
        f"intersection-union test). Of {counted(len(results), 'comparisons')}, the difference holds in "
        f"{verdicts['holds']:,}, depends on the condition in {verdicts['depends']:,}, and is found under no condition "
        f"in {verdicts['no-difference']:,}."
    )
    if untested := sum(result["p_value"] is None for result in results):
        yield f"In {untested:,}, some condition had too few scores for a test, so the difference could not hold."
    depends = [result for result in results if result["verdict"] == "depends"]
    if len(depends) <= _MOST_CLAIMS:
        yield from map(claim, depends)
    else:
        failed = Counter(name for result in depends for name in result["fails_under"]).most_common()
        yield f"Of those that depend on it, the number that fail is {listed(f'{n:,} under {k}' for k, n in failed)}."


def _pairs(results: list[Result], names: list[str]) -> Table:
    rows = []
    for result in results:
        up = result["higher"] == result["system"] if result["higher"] else (result["value"] or 0) >= 0
        sign, first, second = (1, "system", "baseline") if up else (-1, "baseline", "system")
        low, high = result["length_controlled_low"], result["length_controlled_high"]
        ends = "" if low is None else ", ".join(map(_figure, sorted([sign * low, sign * high])))
        p_holm, fails = result["p_holm"], result["fails_under"] if result["verdict"] == "depends" else []
        cells = [
            Cell(_figure(result["value"], sign), best=result["verdict"] == "holds"),
            Cell("<0.001", is_text=True) if p_holm is not None and p_holm < 0.001 else Cell(_figure(p_holm)),
            Cell(_VERDICTS[result["verdict"]], is_text=True),
            Cell(", ".join(str(names.index(name) + 1) for name in fails), is_text=True),
            Cell(_figure(result["length_controlled"], sign)),
            Cell(ends and f"[{ends}]"),
        ]
        metric = result["metric"] + (" (lower is better)" if result["better"] == "lower" else "")
        rows.append(Row(f"{result[first]} vs. {result[second]}", cells, group=metric))
    return _table(
        "Systems",
        ["Difference", "p (Holm)", "Verdict", "Fails under", "At equal length", "Its 95% interval"],
        rows,
        "The first system's score minus the second's, as a mean over the conditions. Those in bold hold under all.",
        f"The conditions are {listed(f'({n}) {name}' for n, name in enumerate(names, 1))}.",
    )


def _counts(results: list[Result]) -> Table:
    rows, has_lengths = [], any(result["length_controlled"] is not None for result in results)
    for metric in dict.fromkeys(result["metric"] for result in results):
        own = [result for result in results if result["metric"] == metric]
        counts = [len(own), *(sum(result["verdict"] == verdict for result in own) for verdict in _VERDICTS)]
        kept = f"{sum(map(holds_at_equal_length, own)):,}" if has_lengths else ""
        rows.append(Row(metric, [*(Cell(f"{count:,}") for count in counts), Cell(kept)]))
    heads = ["Pairs", "Holds", "Depends", "Not found", "Holds at equal length"]
    caption = "The pairs of systems whose difference is found under every condition, under only some, and under none."
    return _table("Metric", heads, rows, caption)


def _table(corner: str, heads: list[str], rows: list[Row], caption: str, note: str = "") -> Table:
    """Without the columns that are empty."""
    filled = [n for n in range(len(heads)) if any(row.cells[n].value for row in rows)]
    shown = [("", heads[n]) for n in filled]
    rows = [row._replace(cells=[row.cells[n] for n in filled]) for row in rows]
    return Table(corner, shown, shown, rows, [], caption, note)


def _figure(value: float | None, sign: int = 1) -> str:
    return "" if value is None else f"{sign * value:z.3f}"
