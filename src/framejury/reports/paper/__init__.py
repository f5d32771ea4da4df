"""Runs for a paper, in LaTeX or Markdown: a table, a methods paragraph and an appendix of the prompts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, zip_longest
from pathlib import PurePath
from typing import NamedTuple

from framejury.reports.paper import latex, markdown
from framejury.reports.paper.columns import Dataset
from framejury.reports.paper.methods import methods
from framejury.reports.paper.tables import MARK, Cell, Choices, Table, tables
from framejury.runs.stored import StoredRun
from framejury.schemas.settings import TableSettings


class Paper:
    """Runs with no data set go under the one name "". `gaps` are the DATASET/METRIC of runs that failed."""

    def __init__(self, runs: Mapping[str, Sequence[StoredRun]], table: TableSettings, gaps: Sequence[str] = ()) -> None:
        datasets = [Dataset(name, own) for name, own in runs.items()]
        choices = Choices(datasets, table, gaps)
        self.tables = tables(choices, table)
        means = [column for column in choices.columns if column.key in table.means]
        self.means = [{"metric": column.key, **result} for column in means for result in column.results.values()]
        self._text_heads = list(table.notes)
        self._methods = methods(datasets, table.names, table.means)
        prompts = (prompt for own in runs.values() for run in own for prompt in run.prompts().values())
        self._prompts = list({(prompt.ref, prompt.sha256): prompt for prompt in prompts}.values())

    def text(self, file_name: str) -> str:
        """LaTeX if `file_name` ends in .tex, and else Markdown. The text does not depend on where the runs lie."""
        if _is_latex(file_name):
            return latex.document(self.tables, self._methods, self._prompts, PurePath(file_name).stem, "results")
        return markdown.document(self.tables, self._methods, self._prompts)

    def has_values_of(self, file_name: str, printed: str) -> bool:
        """Whether the text has just our figures, each in its row and column, and stresses none that is not ahead."""
        is_latex = _is_latex(file_name)
        spell = latex.text if is_latex else str
        due = list(_figures(self.tables, is_latex))
        texts = {_key(spell(head)) for head in self._text_heads}
        found: list[set[str]] = [set() for _ in due]
        for name, head, text in _latex_cells(printed) if is_latex else _markdown_cells(printed):
            if not _NUMBER.search(text):
                continue
            row, column = _key(name), _key(head)
            placed = [n for n, figure in enumerate(due) if figure.row == row and column in figure.columns]
            read = {n: parts for n in placed if (parts := _read(text, due[n].cell))}
            if not read and (placed or column not in texts):
                return False
            for n, parts in read.items():
                found[n] |= parts
        whole = _key(printed)
        for figure, parts in zip(due, found, strict=True):
            missing = {part for part in ("value", *_PARTS) if _NUMBER.search(getattr(figure.cell, part))} - parts
            if missing and not (missing == {"coverage"} and not figure.cell.below[-1] and _key(figure.counts) in whole):
                return False
        return True


def _is_latex(file_name: str) -> bool:
    return file_name.lower().endswith(".tex")


# Reading figures back from a printed table. Order, rules, spacing, fonts and the split into several tables do not
# count. Tables that were published must stay readable here, whatever is printed later.

_NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?")
_DECORATION = re.compile(r"\\ensuremath\{\\(?:up|down)arrow\}|[\s\\{}():↑↓]")
_RULES = re.compile(r"\\(?:top|mid|bottom)rule|\\cmidrule\S*|\\addlinespace(?:\[\w+\])?|\\noalign\{.*?\}|\\hline")


# A source's letter, then and now; a citation; and the heading of a group of rows.
_BESIDE_NAMES = r"\\textsuperscript\{\w+\}|\\raisebox\{.6ex\}\{\S+ \w+\}|~\\cite\{\S+\}|\\multicolumn\{\d+\}\{l\}.*"
_PARTS = ("sd", "interval", "coverage")  # what may follow a value, in order


class _Figure(NamedTuple):
    row: str
    columns: set[str]  # its heading, today and in earlier releases
    cell: Cell
    counts: str  # the note that gives the rows scored, if the cell does not


def _figures(tables: Sequence[Table], is_latex: bool) -> Iterator[_Figure]:
    spell = latex.text if is_latex else str
    for table in tables:
        heads = table.stacked if is_latex else table.heads
        for row in [*table.rows, *table.quoted]:
            name = _key(spell(row.system if is_latex else row.system + row.source))
            for head, former, cell in zip(heads, table.former, row.cells, strict=True):
                if not cell.is_text and _NUMBER.search(cell.value + cell.coverage):
                    columns = {_key(spell(one)) for one in ("".join(head), *former)}
                    yield _Figure(name, columns, cell, spell(table.counts))


def _read(text: str, cell: Cell) -> set[str]:
    """The parts of `cell` that `text` prints; none if it has another number, or a mark that is not due."""
    best, second = re.search(r"\*\*|\\textbf", text), re.search(r"_|\\underline", text)
    if (
        (best and not cell.best)
        or (second and not cell.second)
        or bool(re.search(rf"{MARK}|\\dag", text)) != cell.marked
    ):
        return set()
    for size in range(len(_PARTS), -1, -1):
        for parts in combinations(_PARTS, size):
            if _NUMBER.findall(text) == _NUMBER.findall(" ".join(getattr(cell, part) for part in ("value", *parts))):
                return {"value", *(part for part in parts if getattr(cell, part))}
    return set()


def _key(name: str) -> str:
    return _DECORATION.sub("", name)


def _latex_cells(printed: str) -> Iterator[tuple[str, str, str]]:
    """Each cell's row, heading and text. A line with no name goes on with the row above it."""
    printed = re.sub(r"(?<!\\)%.*|" + _BESIDE_NAMES, "", printed).replace("$-$", "-")
    for tabular in re.findall(r"\\begin\{tabular\}\S*(.*?)\\end\{tabular\}", printed, re.DOTALL):
        top, _, body = tabular.partition(r"\midrule")
        _, *heads = _joined(_latex_lines(top))
        rows: list[list[list[str]]] = []
        for line in _latex_lines(body):
            if line[0].strip() or not rows:
                rows.append([])
            rows[-1].append(line)
        for name, *cells in map(_joined, rows):
            yield from ((name, head, cell) for head, cell in zip_longest(heads, cells, fillvalue=""))


def _latex_lines(part: str) -> list[list[str]]:
    lines = []
    for line in _RULES.sub("", part).split("\\\\"):
        cells = []
        for cell in re.split(r"(?<!\\)&", line):
            spanning = re.match(r"\s*\\multicolumn\{(\d\d?)\}\{\w\}(.*)", cell)
            cells += [spanning[2]] * int(spanning[1]) if spanning else [cell]
        lines.append(cells)
    return lines


def _joined(lines: list[list[str]]) -> list[str]:
    return [" ".join(column) for column in zip_longest(*lines, fillvalue="")]


def _markdown_cells(printed: str) -> Iterator[tuple[str, str, str]]:
    printed = re.sub(r"(?ms)^(`{3,})\w*\n.*?^\1$", "", printed)  # a prompt may hold a table of its own
    for table in re.findall(r"(?m)(?:^\|.*\n?)+", printed):
        (_, *heads), *rows = (re.split(r"(?<!\\)\|", line)[1:] for line in table.splitlines())
        for cited, *cells in rows:
            name = re.sub(r"\[@\S+\]", "", cited)
            yield from ((name, head, cell) for head, cell in zip_longest(heads, cells, fillvalue=""))
