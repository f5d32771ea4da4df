"""The same parts in GitHub's Markdown."""

import re
from collections.abc import Iterator

from framejury.prompts.prompt import Prompt
from framejury.reports.paper.methods import Methods
from framejury.reports.paper.tables import BOTH_MARKED, MARK, Cell, Table

# The last three would make a link of a bare address.
_SIGNS = re.compile(r"[\\`*_\[\]<>|&~$#]|:(?=//)|(?<=www)\.|@")
_BOTH_MARKED = "The best in each column is in bold, and the second best is in italics."


def document(tables: list[Table], methods: list[Methods], prompts: list[Prompt]) -> str:
    """The tables, the methods and the prompts, each under a heading."""
    blocks = ["## Results", *map(captioned, tables), "## Methods"]
    for paragraph in methods:
        blocks += [_escaped(paragraph.text) + (" The signature is:" if paragraph.signature else "")]
        blocks += [_fenced(paragraph.signature.line(), "text")] if paragraph.signature else []
    blocks += ["## Prompts"] if prompts else []
    for prompt in prompts:
        blocks += [f"### {_escaped(prompt.ref)}", f"SHA-256: `{prompt.sha256}`", _fenced(prompt.source, "jinja")]
    return "\n\n".join(blocks) + "\n"


def captioned(table: Table) -> str:
    return "\n".join([*_table(table), "", _escaped(table.caption.replace(BOTH_MARKED, _BOTH_MARKED))])


def _table(table: Table) -> Iterator[str]:
    yield _row(table.corner, [_escaped(f"{group}: {head}" if group else head) for group, head in table.heads])
    yield _row(":--", ["--:"] * len(table.heads))
    for row in table.rows:
        yield _row(_escaped(row.system), [_cell(cell) for cell in row.cells])
    if table.quoted:
        yield _row("*Quoted from other work*", [""] * len(table.heads))
    for row in table.quoted:
        yield _row(_escaped(f"{row.system} ({row.source})"), [_cell(cell) for cell in row.cells])


def _row(first: str, cells: list[str]) -> str:
    return f"| {' | '.join([first, *cells])} |"


def _cell(cell: Cell) -> str:
    sign = "**" if cell.best else "_" if cell.second else ""  # Markdown cannot underline
    value = f"{sign}{cell.value or '–'}{sign}" + (MARK if cell.marked else "")
    return " ".join(filter(None, [value, cell.interval, cell.coverage and f"({cell.coverage})"]))


def _escaped(raw: str) -> str:
    """Any text, as one line that Markdown shows as it is."""
    return _SIGNS.sub(r"\\\g<0>", " ".join(raw.split()))


def _fenced(source: str, language: str) -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", source)))
    return "\n".join([fence + language, source.removesuffix("\n"), fence])
