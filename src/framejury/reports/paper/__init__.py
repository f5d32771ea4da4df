"""Runs for a paper, in LaTeX or Markdown: a table, a methods paragraph and an appendix of the prompts."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath

from framejury.reports.paper import latex, markdown
from framejury.reports.paper.columns import Dataset
from framejury.reports.paper.methods import methods
from framejury.reports.paper.tables import Choices, tables
from framejury.runs.stored import StoredRun
from framejury.schemas.settings import TableSettings


def document(
    datasets: Mapping[str, Sequence[StoredRun]], table: TableSettings, gaps: Sequence[str], file_name: str
) -> str:
    """LaTeX if `file_name` ends in .tex, and else Markdown. The text does not depend on where the runs lie.

    Runs with no data set go under the one name "". `gaps` are the DATASET/METRIC of runs that failed.
    """
    found = [Dataset(name, runs) for name, runs in datasets.items()]
    choices = Choices(found, table, gaps)
    prompts = {(p.ref, p.sha256): p for runs in datasets.values() for run in runs for p in run.prompts().values()}
    name = PurePath(file_name)
    if name.suffix.lower() == ".tex":
        parts = tables(choices, table, "underlined"), methods(found, table.names), list(prompts.values())
        return latex.document(*parts, name=name.stem)
    return markdown.document(tables(choices, table, "in italics"), methods(found, table.names), list(prompts.values()))
