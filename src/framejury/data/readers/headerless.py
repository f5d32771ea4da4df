"""Text files that may have no header: plain lines, an id and a text on each line, or columns named by number."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from framejury.data.readers.delimited import column_key, is_header
from framejury.data.readers.documents import Records, json_in
from framejury.schemas.errors import InputError

FORMAT = "id-tab-text"
_BARE = ("\t", r";(?! +\S)", r",(?! +\S)", r"\|+")  # prose has a space after its commas, so these part cells
_SEPARATORS = (*_BARE, ";", ",", " ")
# An id or a number, which no word could be.
_KEY = re.compile(r'(?=\S*?(?:[\d_/]|\.\w))[^\s,;|<"]+|\w+ \d+|[^,;|\t]+\.(?i:mp4|avi|mkv|webm|mov|jpe?g|png)')
_FLICKR = re.compile(r".+\.(?:jpe?g|png)(?:\.\d+)?#\d+", re.IGNORECASE)
_ID_LAST = re.compile(r"(?m)^(.*?) ?[(\[]([^\s()\[\]]+)[)\]] *$")  # as in sclite's files: a man runs (video0)


class _Layout(NamedTuple):
    """The top of a file, split at one separator. Of two layouts, the greater is the likelier."""

    keys: int  # the number of columns of ids or numbers
    regular: bool  # every line has the separator, and prose would not
    starts_split: bool
    separator: str
    rows: list[list[str]]  # those that have the separator
    key_columns: list[int]


def read(path: Path, text: str, form: str, names: Collection[str], truth: bool) -> tuple[str, Records]:
    """The file's format, with its rows if that is FORMAT. `form` is FORMAT, or else what the file's ending says.

    `names` are the columns that are looked for: a number among them means that the user has numbered the columns.
    """
    side, field = ("--references-", "references") if truth else ("--", "candidate")
    or_lines = f"If each whole line is one text, add {side}format lines."
    if form != FORMAT and re.match(r'\{"[^"]+": ?.*\}\n\{"', text):
        raise InputError(f"{path} seems to hold JSON lines. To read them, add {side}format jsonl. {or_lines}")
    layouts = [_layout(text, separator) for separator in _SEPARATORS]
    words = {name for name in names if not name.isdigit()}
    top = {column_key(cell) for one in layouts[:-1] for row in one.rows[:30] for cell in row}
    if form != FORMAT and top & words:
        return "csv", []
    layout, numbered = max(layouts, key=lambda one: one[:3]), len(words) < len(names)
    last = [found[2] for line in text.split("\n", 200)[:200] if (found := _ID_LAST.fullmatch(line))]
    mostly = 2 * len(last) > len(re.findall("(?m)^.", text[:500_000])[:200]) and len(set(last)) > 1
    if mostly and form != "csv" and not layout.keys:
        if form != FORMAT:
            raise InputError(f"{path}: do its lines end in ids, as '{last[0]}'? Add {side}format {FORMAT}. {or_lines}")
        return FORMAT, _records(path, _ID_LAST.sub(r"\2\t\1", text), "\t", ["id", field], or_lines)
    if form != FORMAT and not (layout.rows and (layout.keys or layout.regular or numbered)):
        return form, []
    first = next(iter(layout.rows), [])
    if form != FORMAT and is_header(first, min(layout.key_columns, default=0)):
        if form == "csv" or "".join(first).isdigit():
            return "csv", []
        raise InputError(
            f"{path}: its first line ({', '.join(first):.60}) could be a header or a row. If it is a header, "
            f"add {_options(layout, first, truth)}. If it is a row, add {side}format {FORMAT}. {or_lines}"
        )
    numbers = [str(n) for n, _ in enumerate(first, 1)]
    separator = layout.separator
    pairs = 2 in map(len, layout.rows) or not any(cell for row in layout.rows for cell in row[2:])
    id_first = 0 in layout.key_columns or (form == "csv" and not layout.keys and " " not in first[0])
    if not (numbered or (pairs and (form == FORMAT or (id_first and separator != " ")))):
        cells = ", ".join(f"{n} is {cell[:30]!r}" for n, cell in zip(numbers[:8], first, strict=False))
        raise InputError(
            f"{path} seems to have columns, and has no header: {cells}. Name them by number: add "
            f"{_options(layout, numbers, truth)}. {or_lines}"
        )
    if pairs and form == FORMAT and separator != " ":
        text, separator, numbers = re.sub(f"(?m)^(.*?){separator}", "\\1\t", text), "\t", ["1", "2"]
    elif pairs and separator != "\t":
        or_lines = f"If all that follows the id is one text, add {side}format {FORMAT}. {or_lines}"
    return FORMAT, _records(path, text, separator, numbers if numbered else ["id", field], or_lines)


def _layout(text: str, separator: str) -> _Layout:
    top = [cells for _, cells in islice(_rows(text[:500_000], separator), 200)]
    rows = [cells for cells in top if cells[1:]]
    starts_split = bool(top and top[0][1:]) and not (separator == " " and "\t" in text)  # a title has spaces too
    counts = Counter(n for cells in rows for n, cell in enumerate(cells) if _KEY.fullmatch(cell))
    # Few lines have an id where texts run over several lines, which `_records` refuses.
    most = len(rows) if starts_split and len(rows) > 1 and separator in _BARE else len(top)
    keys = sorted(n for n, count in counts.items() if 2 * count > most)
    return _Layout(len(keys), separator in _BARE and rows == top, starts_split, separator, rows, keys)


def _options(layout: _Layout, names: list[str], truth: bool) -> str:
    """The options that read the id and the text. COLUMN stands for one that the values do not settle."""
    columns = list(zip(names, zip(*layout.rows, strict=False), strict=False))
    texts = [name for name, cells in columns if 2 * sum(" " in cell for cell in cells) >= len(cells)]
    texts = [name for n, name in enumerate(names) if name in texts and n not in layout.key_columns]
    ids = [name for name, cells in columns if name not in texts and not re.fullmatch(r"-?\d*[.,]\d+|", cells[-1])]
    ids = [name for name, cells in columns if name in ids and re.search(r"[^\d.,-]", cells[-1])] or ids
    option, field = ("--references-column", "references") if truth else ("--column", "candidate")
    id_at, text_at = (own[0] if len(own) == 1 else "COLUMN" for own in (ids, texts))
    return shlex.join([option, f"id={id_at}", option, f"{field}={text_at}"])


def _records(path: Path, text: str, separator: str, names: list[str], cure: str) -> Records:
    for number, cells in _rows(text, separator):
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise InputError(
                f"{path}, line {number}: expected {len(names)} columns, not {cells!r:.80}. Remove any title row, and "
                f"put quotes around a text that holds the separator or a line break. {cure}"
            )
        row = {name: _captions(cell, path, number) for name, cell in zip(names, cells, strict=False)}
        if _FLICKR.fullmatch(cells[0]):  # Flickr numbers an image's captions: name.jpg#0, name.jpg#1
            row[names[0]] = cells[0].rpartition("#")[0]
        yield f"line {number}", row


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row that is not blank. Only the first space of a line parts cells."""
    if separator == " ":
        text, separator = re.sub(r"(?m)^(\w+ \d+(?=:)|\S+?)(?::? +|:(?=[A-Za-z]))", "\\1\t", text), "\t"
    # A quoted cell may run over lines. But a later line with a tab is another row, after a stray quote mark.
    quoted = r'(?:[^"\n]|"")*+(?:\n(?:[^"\t]|"")*+)?'
    number, start, cells = 1, 1, []
    for cell in re.finditer(rf'(?: *+"({quoted})" *+|(.*?))(?:({separator})|\n|\Z)', text):
        cells.append(cell[2].strip() if cell[1] is None else cell[1].replace('""', '"'))
        number += cell[0].count("\n")
        if not cell[3]:
            if any(cells) and cells[0] != "sep=":  # a hint for Excel
                yield start, cells
            start, cells = number, []


def _captions(cell: str, path: Path, line: int) -> Any:
    """SwinBERT writes a list of objects in place of the text."""
    if not re.match(r"\[\s*[{\]]", cell):
        return cell
    entries = [one for _, value in json_in(cell, path, line) for one in (value if isinstance(value, list) else [value])]
    if not all(isinstance(one, dict) and "caption" in one for one in entries):
        raise InputError(f"{path}, line {line}: expected objects with a 'caption', not {entries!r:.60}. Correct it.")
    return entries[0]["caption"] if len(entries) == 1 else [one["caption"] for one in entries]
