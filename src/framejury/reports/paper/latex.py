"""One .tex file that compiles alone, and that a paper can \\input whole or part by part."""

import logging
import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from framejury.prompts.prompt import Prompt
from framejury.reports.paper.escape import OTHER, text, typed
from framejury.reports.paper.methods import Methods
from framejury.reports.paper.tables import FAILED, ROWS, Cell, Table

_HEAD = r"""% Written by framejury. It needs \usepackage{booktabs}; with graphicx, a wide table shrinks to fit.
% \input{FILE} sets everything. For one part (table, methods or prompts) where it belongs:
%   \def\framejurypart{table}\input{FILE}
\def\framejuryend{\let\framejurypart\undefined}%
\ifdefined\section\else % compiled alone
  \documentclass{article}\usepackage{booktabs,graphicx}%
  \textwidth=7.2in \oddsidemargin=-.35in \textheight=9in \topmargin=-.6in % a prompt's lines fit whole
  \begin{document}\def\framejuryend{\end{document}}%
\fi
\providecommand{\framejurychar}[2]{[U+#1]}%
\def\framejurywants#1{\def\framejurythis{#1}\ifdefined\framejurypart\else\let\framejurythis\undefined\fi}%
"""
_FIT = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"
    r"\makebox[\linewidth]{\usebox0}"
)
_FIT_HEIGHT = (
    r"\ifdefined\resizebox\ifdim\dimexpr\ht0+\dp0\relax>.75\textheight"
    r"\sbox0{\resizebox*{!}{.75\textheight}{\usebox0}}\fi\fi"
)
_TYPED = r"{\ttfamily\footnotesize\raggedright\frenchspacing\parskip=0pt"
_NARROW = 3  # metrics that fit one column of a two-column paper


def document(tables: list[Table], methods: list[Methods], prompts: list[Prompt], name: str) -> str:
    """LaTeX that compiles alone, and that a paper can also take part by part."""
    parts = {
        "table": [line for n, table in enumerate(tables, 1) for line in _table(table, table_label(name, "results", n))],
        "methods": [line for paragraph in methods for line in _methods(paragraph)],
        "prompts": ([r"\section*{Prompts}"] if prompts else [])
        + [line for prompt in prompts for line in _prompt(prompt)],
    }
    body = "".join(
        "\n".join([rf"\framejurywants{{{part}}}\ifx\framejurypart\framejurythis", *lines, "\\fi\n"])
        for part, lines in parts.items()
    )
    if lacking := list(dict.fromkeys(re.findall(re.escape(OTHER) + r"\{(\w+)\}", body))):
        logging.getLogger("framejury").warning(
            f"LaTeX's base fonts lack {len(lacking):,} of the characters, which print as their codes, such as "
            f"[U+{lacking[0]}]. If your paper's fonts have them, put \\newcommand{{{OTHER}}}[2]{{#2}} in its preamble."
        )
    return f"{_HEAD}{body}\\framejuryend\n"


def _table(table: Table, label: str) -> Iterator[str]:
    kind = "table*" if len(table.heads) > _NARROW or len(set(table.groups)) > 1 else "table"
    yield rf"\begin{{{kind}}}[tp]"
    yield r"\centering\small"
    yield rf"\sbox0{{\begin{{tabular}}{{l{'c' * len(table.heads)}}}"
    yield r"\toprule"
    if any(spanning := [above for above, _ in table.stacked]):
        yield from _groups(spanning)
    yield table_row("System", [text(head) for _, head in table.stacked])
    yield r"\midrule"
    for number, (system, cells, _) in enumerate(table.rows):
        if number:
            yield r"\addlinespace[2pt]"
        yield table_row(text(system), [_value(cell) for cell in cells])
        for notes in ([cell.interval for cell in cells], [cell.coverage for cell in cells]):
            if any(notes):
                yield r"\noalign{\vskip-2pt}" + table_row(
                    "", [note and rf"{{\scriptsize {signed(note)}}}" for note in notes]
                )
    # A source can be long, so it goes into the caption, where it wraps.
    sources = {source: _letters(n) for n, source in enumerate(dict.fromkeys(row.source for row in table.quoted))}
    if table.quoted:
        yield r"\midrule"
    for system, cells, source in table.quoted:
        yield table_row(rf"{text(system)}\textsuperscript{{{sources[source]}}}", [_value(cell) for cell in cells])
    cited = "; ".join(rf"\textsuperscript{{{mark}}}{text(source)}" for source, mark in sources.items())
    cited = cited and f" Sources: {cited.removesuffix('.')}."
    yield r"\bottomrule"
    yield r"\end{tabular}}%"
    if len(table.rows) + len(table.quoted) > ROWS:
        yield _FIT_HEIGHT + "%"
    yield _FIT
    yield rf"\caption{{{text(table.caption)}{cited}}}"
    yield rf"\label{{{label}}}"
    yield rf"\end{{{kind}}}"


def _groups(groups: list[str]) -> Iterator[str]:
    """Each data set's or metric's name, over a rule that spans its columns."""
    cells, rules, start = [], [], 2
    for name, own in groupby(groups):
        width = len(list(own))
        cells.append(rf"\multicolumn{{{width}}}{{c}}{{{text(name)}}}")
        rules.append(rf"\cmidrule(lr){{{start}-{start + width - 1}}}")
        start += width
    yield table_row("", cells)
    yield "".join(rules)


def _letters(number: int) -> str:
    """a to z, then aa and so on."""
    rounds, letter = divmod(number, 26)
    return (_letters(rounds - 1) if rounds else "") + chr(ord("a") + letter)


def table_label(name: str, unnamed: str, number: int) -> str:
    """The label of a file's table, counted from 1. `unnamed` stands in for a name with no Latin letter or digit."""
    label = "tab:" + (re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-") or unnamed)
    return f"{label}-{number}" if number > 1 else label


def table_row(first: str, cells: Iterable[str]) -> str:
    return " & ".join([first, *cells]) + r" \\"


def _value(cell: Cell) -> str:
    value = text(FAILED) if cell.value == FAILED else signed(cell.value) or "--"
    if cell.best or cell.second:
        value = rf"\{'textbf' if cell.best else 'underline'}{{{value}}}"
    return value + (r"\rlap{$^\dagger$}" if cell.marked else "")


def signed(figures: str) -> str:
    return figures.replace("-", "$-$")


def _methods(paragraph: Methods) -> Iterator[str]:
    # Models' names are long words, which would otherwise stick out of a narrow column.
    body = text(paragraph.text).replace("/", r"/\allowbreak{}")
    if not paragraph.signature:
        yield rf"{{\sloppy {body}\par}}"
        return
    yield rf"{{\sloppy {body} The signature is:\par}}"
    yield "% " + " ".join(paragraph.signature.split())  # whole, to search for and to copy
    yield rf"\smallskip{_TYPED}"
    *parts, last = paragraph.signature.split("|")
    yield from (typed(f"{part}|") + r"\allowbreak" for part in parts)
    yield rf"{typed(last)}\par}}\smallskip"


def _prompt(prompt: Prompt) -> Iterator[str]:
    """Not in a verbatim environment: a prompt could end one, and its long lines would not wrap."""
    yield rf"\subsection*{{{text(prompt.ref)}}}"
    yield _TYPED
    yield rf"SHA-256: {typed(prompt.sha256)}\par\nopagebreak\smallskip"
    for line in prompt.source.rstrip("\n").split("\n"):
        yield rf"\hangindent=1em\mbox{{}}{typed(line)}\par"
    yield "}"
