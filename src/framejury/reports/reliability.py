"""`reliability`, and its table of how well each judge, panel and metric follows people."""

from collections.abc import Iterator, Mapping
from itertools import count
from os import PathLike
from pathlib import Path, PurePath
from typing import Any, get_args

from framejury.analysis.differences import SIGNIFICANT
from framejury.analysis.reliability import assess_several
from framejury.analysis.reliability.findings import EPSILON, Findings, Part
from framejury.analysis.reliability.raters import PEOPLE
from framejury.analysis.reliability.summary import MOST_LACKING
from framejury.data.ratings import Mapped
from framejury.engine.conditions import rescore
from framejury.files import OutputFiles
from framejury.reports.paper import latex, markdown
from framejury.reports.paper.tables import MARK, Cell, Row, Table
from framejury.runs.result import Outcome
from framejury.runs.signature import warn_of_corrections
from framejury.runs.stored import StoredRun, is_run
from framejury.schemas.errors import InputError, suggest
from framejury.stats.agreement import Level

Result = dict[str, Any]

_CORRELATIONS = {"pearson": "Pearson r", "kendall": "Kendall τ", "rest-pearson": "r with others"}
_SHARES = {"accuracy": "Accuracy", "balanced-accuracy": "Balanced accuracy", "rest-agreement": "Agreement with others"}
_PEOPLE = {"rest-pearson": "people-pearson", "rest-agreement": "people-agreement"}
_LENGTH = "rated-length-spearman"
_KINDS = ["judge", "panel", "metric"]
_TESTS = {
    "pearson": "a jackknife t-test over groups for correlations",
    "kendall": "a jackknife t-test over groups for correlations",
    "balanced-accuracy": "a permutation test over groups for balanced accuracy",
}


def _table_file(found: dict[str, Any], file_name: str) -> str:
    """A table for each thing that people rated, from the document of `reliability`. LaTeX if the name ends in .tex."""
    tables = [_table(found, against) for against in dict.fromkeys(one["against"] for one in found["scorers"])]
    if not tables:
        raise InputError(f"{file_name}: no row has both a score and a rating by people. Check the ids in --human.")
    name = PurePath(file_name)
    if name.suffix.lower() == ".tex":
        return latex.document(tables, [], [], name.stem, "agreement")
    return "\n\n".join(map(markdown.captioned, tables)) + "\n"


def _table(found: dict[str, Any], against: str) -> Table:
    scorers = sorted((s for s in found["scorers"] if s["against"] == against), key=lambda s: _KINDS.index(s["kind"]))
    results = [result for result in found["results"] if result.get("against", result["about"]) == against]
    figures = {scorer["name"]: _figures(scorer, results) for scorer in scorers}
    titles = _SHARES if all("accuracy" in own for own in figures.values()) else _CORRELATIONS | _SHARES
    people = {r["metric"]: r for r in results if r["section"] == "people" and r["value"] is not None}
    lacking = {
        name: max((one.get("no_verdict", 0) for one in own.values()), default=0) for name, own in figures.items()
    }
    sizes = {scorer["name"]: scorer["n"] for scorer in scorers}
    rivals = {name for name, count in lacking.items() if count <= MOST_LACKING * (count + sizes[name])}
    columns = {}
    for metric in titles:
        if own := {name: one[metric] for name, one in figures.items() if metric in one}:
            columns[metric] = _column(own, rivals, [r for r in results if r["metric"] == f"{metric}-difference"])
    if lengths := {name: _cell(one[_LENGTH]) for name, one in figures.items() if _LENGTH in one}:
        columns[_LENGTH] = lengths  # no value is the best
        theirs = (r for r in results if (r["metric"], r["rater"]) == (_LENGTH, PEOPLE) and r["value"] is not None)
        people |= {r["metric"]: r for r in theirs}
    counts = {"n": sizes}
    if any(lacking.values()):
        counts["No verdict"] = lacking
    rows = [
        Row(
            scorer["name"] + (" ↓" if scorer["reversed"] else ""),
            [column.get(scorer["name"], Cell()) for column in columns.values()]
            + [Cell(f"{count[scorer['name']]:,}") for count in counts.values()],
            section=scorer["kind"],
        )
        for scorer in scorers
    ]
    standard = [people.get(_PEOPLE.get(metric, metric)) for metric in columns]
    if size := next((one["n"] for one in standard if one), None):
        last = [Cell(f"{size:,}") if head == "n" else Cell() for head in counts]
        rows.append(Row("People", [_cell(one) if one else Cell() for one in standard] + last, section="people"))
    tested = [name for name in columns if any(r["metric"] == f"{name}-difference" and r["p_holm"] for r in results)]
    caption = " ".join(_caption(found, against, scorers, [*columns, *counts], tested))
    heads = [("", (titles | {_LENGTH: "ρ with length"}).get(name, name)) for name in [*columns, *counts]]
    return Table("Rater", heads, heads, rows, [], caption)


def _figures(scorer: Result, results: list[Result]) -> dict[str, Result]:
    """One scorer's defined figures, by name."""
    figures = {}
    for one in results:
        same = all(one.get(key) == scorer[key] for key in ("run", "about", "rater"))
        if same and one["section"] in ("human", "length") and one["value"] is not None:
            turned = scorer["reversed"] and one["metric"] in _CORRELATIONS
            ends = {"value": "value", "ci_low": "ci_high", "ci_high": "ci_low"} if turned else {}
            figures[one["metric"]] = one | {key: one[other] and -one[other] for key, other in ends.items()}
    return figures


def _column(figures: dict[str, Result], rivals: set[str], tests: list[Result]) -> dict[str, Cell]:
    """Only `rivals` can be the best. A figure is marked if it is significantly worse than that."""
    values = {name: one["value"] for name, one in figures.items() if name in rivals}
    top = max(values.values(), default=0)
    best = {name for name, value in values.items() if value >= top - 1e-12} if len(figures) > 1 else set()
    worse = set()
    for test in tests:
        if test["p_holm"] is not None and test["p_holm"] < SIGNIFICANT:
            loser, winner = (test["name_a"], test["name_b"])[:: 1 if test["value"] > 0 else -1]
            if winner in best:
                worse.add(loser)
    return {name: _cell(one)._replace(best=name in best, marked=name in worse) for name, one in figures.items()}


def _cell(result: Result) -> Cell:
    interval = "" if result["ci_low"] is None else f"[{result['ci_low']:z.3f}, {result['ci_high']:z.3f}]"
    return Cell(f"{result['value']:z.3f}", interval)


def _caption(
    found: dict[str, Any], against: str, scorers: list[Result], columns: list[str], tested: list[str]
) -> Iterator[str]:
    unit = "questions" if "verdicts" in found else "rows"
    half = f", in the {found['part']} half of the groups" if found["part"] else ""
    yield f"Agreement with people{against and f' on {against}'}{half}."
    yield f"n is the number of {unit} with both a score and a rating."
    if found["weighted"]:
        yield f"The {unit} were drawn evenly from strata, and are weighted by each stratum's share of the whole."
    if "No verdict" in columns:
        yield (
            f"“No verdict” counts the other rated {unit}, on which the judge or metric failed or the panel's votes "
            "tied. Its figures leave them out."
        )
    yield "Brackets give 95% intervals from 1,000 bootstrap resamples of whole groups, widened for shares near 0 or 1."
    if "pearson" in columns:
        yield "Pearson's r and Kendall's τ (tau-b) are against the people's mean rating."
    if _LENGTH in columns:
        yield "Spearman's ρ with length is with the number of words. A figure far from the people's shows a bias."
    if "accuracy" in columns:
        yield f"Accuracy is against the people's commonest answer, and leaves out {unit} on which they tie."
    if not _PEOPLE.keys().isdisjoint(columns):
        yield (
            "“With others” sets each person against the remaining people, and each judge or metric in that person's "
            f"place. It is averaged over the people, on the {unit} that two or more of them rated."
        )
    if len(scorers) > 1:
        among = f", among those with a verdict on at least {1 - MOST_LACKING:.0%} of the rated {unit}"
        yield f"Bold marks the highest judge or metric{among if 'No verdict' in columns else ''}."
    if tested:
        methods = " and ".join(dict.fromkeys(_TESTS[name] for name in tested))
        yield (
            f"{MARK} marks a figure that is significantly lower than the bold one (p < {SIGNIFICANT}, on the {unit} "
            f"that both scored, by {methods}, Holm-corrected over all pairs in the column). "
            f"Columns tested: {', '.join((_CORRELATIONS | _SHARES)[name] for name in tested)}."
        )
    if any(scorer["reversed"] for scorer in scorers):
        yield "↓ marks a metric whose scale runs against the people's, so its correlations have their sign reversed."
    for run, judges in {scorer["run"]: scorer["judges"] for scorer in scorers if scorer["judges"]}.items():
        yield f"Judge{'s' if len(judges) > 1 else ''}{f' of {run}' if run else ''}: {', '.join(judges)}."


def reliability(
    source: Any,
    *others: Any,
    human: Any = None,
    level: Level | None = None,
    epsilon: float = EPSILON,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    part: Part | None = None,
    margin: float | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Reliability of a run, or of ratings (a file or a DataFrame), alone and against the ratings in `human`.

    Given `others` too, or a list of runs, each pair is tested for which follows people better. `part` takes one of two
    fixed halves of the groups, "tune" or "test". `out` is a .tex or .md file for the table of agreement with people.
    It takes `overwrite` to replace a file that `reliability` did not write, or that was edited since.
    With `margin`, `cheapest` names the cheapest judge or sub-panel that is shown to be within it of the best.

    `level` defaults to what the values suggest. `epsilon` is the head start that the alternative annotator test
    gives the judge. A figure that cannot be computed has a null value, and a `reason`. `columns` gives the column or
    JMESPath of a field, such as `rater`: in `human` if there is one, and else in `source`.
    """
    if level is not None and level not in get_args(Level):
        raise InputError(f"'{level}' is not a level. {suggest(level, get_args(Level))}")
    if not 0 <= epsilon <= 1 or not 0 <= seed < 2**32:
        raise InputError("--epsilon must be from 0 to 1, and --seed from 0 to 4294967295.")
    if part is not None and part not in get_args(Part):
        raise InputError(f"'{part}' is not a part. {suggest(part, get_args(Part))}")
    if margin is not None and not 0 < margin < 1:
        raise InputError(f"--margin is {margin:g}. Give a loss of agreement above 0 and under 1, such as 0.05.")
    if margin and human is None:
        raise InputError("--margin compares the judges' agreement with people. Give their ratings with --human.")
    path = None if out is None else Path(out).expanduser()
    if path and path.suffix.lower() not in (".tex", ".md"):
        raise InputError(f"{path}: the agreement table's name must end in .tex or .md.")
    if path and human is None:
        raise InputError(f"{path} would be a table of agreement with people. Give their ratings with --human.")
    human = list(human) if isinstance(human, Iterator) else human  # it is read more than once
    listed = isinstance(source, list | tuple) and source and all(isinstance(one, str | PathLike) for one in source)
    sources = [*source, *others] if listed else [source, *others]
    if columns and human is not None:
        human = Mapped(human, columns)
    elif columns:
        for run in filter(is_run, sources):
            raise InputError(f"--column is for a ratings file, and {run} is a run. Add --human FILE, or leave it out.")
    judged = {
        name: StoredRun(one).complete() if is_run(one) else Mapped(one, columns) if columns and human is None else one
        for name, one in zip(source_names(sources), sources, strict=True)
    }
    document = assess_several(Findings(level, epsilon, seed, part, margin, rescore), judged, human)
    document["warnings"] += warn_of_corrections(one for one in judged.values() if isinstance(one, StoredRun))
    if path:
        with OutputFiles("reliability", [path], overwrite).drafts() as [draft]:
            draft.write_text(_table_file(document, path.name), "utf-8")
    return Outcome(document)


def source_names(sources: list[Any]) -> list[str]:
    """The last parts of each path, as many as tell them apart. A source that is alone needs no name."""
    paths = [Path(one).resolve().parts if isinstance(one, str | PathLike) else ("ratings",) for one in sources]
    depth = next(n for n in count(1) if len({path[-n:] for path in paths}) == len(set(paths)))
    names: list[str] = []
    for path in paths:
        name = Path(*path[-depth:]).as_posix()
        names.append(next(one for n in count(1) if (one := f"{name} ({n})" if n > 1 else name) not in names))
    return names if len(names) > 1 else [""]
