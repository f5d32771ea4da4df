"""Runs for a paper, in LaTeX or Markdown: a table, a methods paragraph and an appendix of the prompts."""

from pathlib import Path

from framejury.reports.paper import latex, markdown
from framejury.reports.paper.columns import alike, columns
from framejury.reports.paper.methods import methods
from framejury.reports.paper.tables import tables
from framejury.runs.stored import StoredRun


def write(runs: list[StoredRun], out: Path, baseline: str | None) -> None:
    """LaTeX if `out` ends in .tex, and else Markdown. Systems are tested against `baseline`, or else pair by pair."""
    sets = alike(runs)
    found = columns(sets)
    prompts = {(prompt.ref, prompt.sha256): prompt for run in runs for prompt in run.prompts().values()}
    paragraphs = [methods(own, [column for column in found if column.runs is own]) for own in sets]
    parts = tables(found, baseline), paragraphs, list(prompts.values())
    text = latex.document(*parts, name=out.stem) if out.suffix.lower() == ".tex" else markdown.document(*parts)
    out.write_text(text, "utf-8")
