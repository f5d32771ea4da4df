"""`report`: runs as a page of evidence, a table or a plot."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from framejury.data.ratings import Mapped
from framejury.engine.config import read_toml
from framejury.files import OutputFiles
from framejury.reports import plots
from framejury.reports.paper import Paper, bibliography
from framejury.runs.signature import warn_of_corrections
from framejury.runs.stored import StoredRun
from framejury.schemas.errors import InputError, each_warning_once
from framejury.schemas.settings import TableSettings

RunRef = str | PathLike[str]
Runs = RunRef | Iterable[RunRef]

_ENDINGS = (".html", ".tex", ".md", ".pdf", ".svg")


@each_warning_once()
def report(
    runs: Runs | Mapping[str, Runs],
    out: RunRef,
    *,
    human: Any = None,
    baseline: str | None = None,
    cache: RunRef | None = None,
    columns: Mapping[str, str] | None = None,
    table: RunRef | Mapping[str, Any] | None = None,
    frame_limit: int | Literal["all"] | None = None,
    curve: bool = False,
    example: str | int | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a report on one or more runs to `out`, whose ending gives its form, and return that path.

    .html is one page with the figures and all their evidence; `human` adds people's ratings to it. .tex and .md are a
    table, methods and prompts for a paper. .pdf and .svg are plots. Given a `baseline`, systems are tested only against
    it. The page's thumbnails are remembered in `cache`. `columns` gives the column or JMESPath of a field in `human`.
    The page holds up to `frame_limit` frames, which is 500 by default, or "all". That of a paper's runs.zip opens on
    the paper's table.

    With `curve`, a plot shows each metric against the number in the systems' names. With `example`, it shows that id's
    frames and texts, with each claim marked by its verdict. Both take `table`'s `names`, and a curve its `columns`.

    `runs` may be a dict from each data set's name to its runs. `table` is a dict of `columns`, `baseline`, `names` and
    `quoted`, or a TOML file that has these under [table]. It takes `overwrite` to replace a file that `report` did not
    write, or that was edited since.
    """
    path = Path(out).expanduser()
    ending = path.suffix.lower()
    if ending not in _ENDINGS:
        raise InputError(f"{path}: a report's name must end in {', '.join(_ENDINGS[:-1])} or {_ENDINGS[-1]}.")
    for option, value in (("--human", human), ("--frame-limit", frame_limit)):
        if value is not None and ending != ".html":
            raise InputError(f"{option} is for an .html report, and {path} is not one. Leave it out.")
    if frame_limit not in (None, "all") and not (isinstance(frame_limit, int) and frame_limit >= 0):
        raise InputError(f"--frame-limit is {frame_limit!r}. Give a number of frames, or 'all'.")
    if columns:
        if human is None:
            raise InputError("--column is for the ratings in --human. Add that file, or leave it out.")
        human = Mapped(human, columns)
    if baseline is not None and ending in (".pdf", ".svg"):
        raise InputError(f"--baseline chooses the tests, and {path} is a plot, which shows none. Leave it out.")
    figure = "--curve" if curve else None if example is None else "--example"
    if curve and example is not None:
        raise InputError("--curve and --example are two figures. Write each with its own command.")
    if figure and ending not in (".pdf", ".svg"):
        raise InputError(f"{figure} draws a figure, and {path} is not one. Give -o a name that ends in .pdf or .svg.")
    if table is not None and ending not in (".tex", ".md") and not figure:
        raise InputError(f"--table, --show and --name are for a .tex or .md table, not {path}. Leave them out.")
    given = dict(read_table(table) if isinstance(table, str | PathLike) else table or {})
    settings = TableSettings.parse(given | ({} if baseline is None else {"baseline": baseline}), "The table")
    from framejury.reports.publication import read_index  # it is slow to load

    paths = _paths(runs)
    lone, *others = (run for own in paths.values() for run in own)
    index = read_index(lone) if ending == ".html" and not others else None
    datasets = (
        index.runs(lone) if index else {n: [StoredRun(run).complete() for run in own] for n, own in paths.items()}
    )
    if example is not None and (settings.columns or len(datasets) > 1):
        raise InputError("--example shows one id of one data set. Give only that set's runs, and no --show.")
    warn_of_corrections(run for own in datasets.values() for run in own)
    if ending == ".html":
        from framejury.reports import html  # it is slow to load

        output = OutputFiles("report", [path], overwrite, html.page.is_untouched)
        output.check()  # the frames can take minutes
        with output.drafts() as [draft]:
            papers = index.papers(datasets) if index else None
            baseline = index.table.baseline if index and baseline is None else baseline
            html.write(datasets, draft, human, baseline, Path(cache) if cache else None, frame_limit, papers)
        return path
    if ending == ".tex":
        tex, files = Paper(datasets, settings).text(path.name), [path, bibliography.place_beside(path)]
        with OutputFiles("report", files, overwrite, bibliography.is_untouched).drafts() as [draft, bib]:
            draft.write_text(tex, "utf-8")
            bib.write_text(bibliography.cited_in(tex), "utf-8")
        return path
    with OutputFiles("report", [path], overwrite).drafts() as [draft]:
        if ending == ".md":
            draft.write_text(Paper(datasets, settings).text(path.name), "utf-8")
        elif curve:
            plots.write_curve(datasets, draft, settings)
        elif example is not None:
            from framejury.reports.example import write  # it is slow to load

            every = [run for own in datasets.values() for run in own]
            write(every, str(example), draft, settings.names, Path(cache) if cache else None)
        else:
            plots.write(datasets, draft)
    return path


def read_table(file: RunRef) -> dict[str, Any]:
    """The [table] of a TOML file, which may be a whole paper's."""
    found = read_toml(Path(file).expanduser()).get("table")
    if not isinstance(found, dict):
        raise InputError(f"{file} has no [table]. Put that line above the table's settings.")
    return TableSettings.parse(found, f"{file}, [table]").model_dump()


def _paths(runs: Runs | Mapping[str, Runs]) -> dict[str, list[Path]]:
    if isinstance(runs, Mapping) and (bad := [n for n in runs if not isinstance(n, str) or not n or "/" in n]):
        raise InputError(f"{bad[0]!r} cannot name a data set. Give a text with no '/' in it.")
    found = {
        name: [Path(run).expanduser() for run in ([own] if isinstance(own, str | PathLike) else own)]
        for name, own in (runs if isinstance(runs, Mapping) else {"": runs}).items()
    }
    if not (found and all(found.values())):
        raise InputError("Give at least one run to report on.")
    return found
