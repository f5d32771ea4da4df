"""Runs for a paper, in LaTeX or Markdown: a table, a methods paragraph and an appendix of the prompts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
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
        self._tables = tables(Choices(datasets, table, gaps), table)
        self._methods = methods(datasets, table.names)
        prompts = (prompt for own in runs.values() for run in own for prompt in run.prompts().values())
        self._prompts = list({(prompt.ref, prompt.sha256): prompt for prompt in prompts}.values())

    def text(self, file_name: str) -> str:
        """LaTeX if `file_name` ends in .tex, and else Markdown. The text does not depend on where the runs lie."""
        if _is_latex(file_name):
            return latex.document(self._tables, self._methods, self._prompts, PurePath(file_name).stem, "results")
        return markdown.document(self._tables, self._methods, self._prompts)

    def has_values_of(self, file_name: str, printed: str) -> bool:
        """Whether the text has just our figures, each in its row and column, and stresses none that is not ahead."""
        due, found = dict(_figures(self._tables, _is_latex(file_name))), set()
        for name, head, text in _latex_cells(printed) if _is_latex(file_name) else _markdown_cells(printed):
            if numbers := tuple(_NUMBER.findall(text)):
                found.add(figure := _Figure(_key(name), _key(head), numbers, bool(re.search(rf"{MARK}|\\dag", text))))
                best, second = re.search(r"\*\*|\\textbf", text), re.search(r"_|\\underline", text)
                if figure not in due or (best and not due[figure].best) or (second and not due[figure].second):
                    return False
        return found == due.keys()


def _is_latex(file_name: str) -> bool:
    return file_name.lower().endswith(".tex")


# Reading figures back from a printed table. Order, rules, spacing, fonts and the split into several tables do not
# count. Tables that were published must stay readable here, whatever is printed later.

_NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?")
_DECORATION = re.compile(r"\\ensuremath\{\\(?:up|down)arrow\}|[\s\\{}():↑↓]")
_RULES = re.compile(r"\\(?:top|mid|bottom)rule|\\cmidrule\S*|\\addlinespace(?:\[\w+\])?|\\noalign\{.*?\}|\\hline")


class _Figure(NamedTuple):
    row: str
    column: str
    numbers: tuple[str, ...]  # the value, its interval, and the rows scored
    significant: bool


def _figures(tables: Sequence[Table], is_latex: bool) -> Iterator[tuple[_Figure, Cell]]:
    spell = latex.text if is_latex else str
    for table in tables:
        heads = table.stacked if is_latex else table.heads
        for row in [*table.rows, *table.quoted]:
            name = _key(spell(row.system if is_latex else row.system + row.source))
            for (above, head), cell in zip(heads, row.cells, strict=True):
                if numbers := tuple(_NUMBER.findall(f"{cell.value} {cell.interval} {cell.coverage}")):
                    yield _Figure(name, _key(spell(above) + spell(head)), numbers, cell.marked), cell


def _key(name: str) -> str:
    return _DECORATION.sub("", name)


def _latex_cells(printed: str) -> Iterator[tuple[str, str, str]]:
    """Each cell's row, heading and text. A line with no name goes on with the row above it."""
    printed = re.sub(r"(?<!\\)%.*|\\textsuperscript\{\w+\}", "", printed).replace("$-$", "-")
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
        for name, *cells in rows:
            yield from ((name, head, cell) for head, cell in zip_longest(heads, cells, fillvalue=""))
