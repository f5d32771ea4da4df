"""Files with no header, in which each line is an id, a tab and a text."""

import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from framejury.data.readers.delimited import column_key
from framejury.data.readers.documents import json_in
from framejury.schemas.errors import InputError

FORMAT = "id-tab-text"
_ID = re.compile(r"\S+|.+\.(?:mp4|avi|mkv|webm|mov|jpe?g|png)", re.IGNORECASE)
_NO_WORD = re.compile(r"[\d_/]|\.\w")
_COLUMN_NAME = re.compile(r"[A-Za-z][\w.-]*(?: [A-Za-z]+)?", re.ASCII)
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')  # as a spreadsheet saves a cell
# Such a cell may hold tabs, or run over lines. A later line with a tab is another row, after a stray quote mark.
_QUOTED_ROW = re.compile(r'([^\t\n]*)\t("(?:[^"\n]|"")*+(?:\n(?:[^"\t]|"")*+)?")\t*$', re.MULTILINE)
_LINE = re.compile(".*")
_FLICKR = re.compile(r"(.+\.(?:jpe?g|png)(?:\.\d+)?)#\d+", re.IGNORECASE)
_LOOKED_AT = 200  # lines
_EITHER = f"Say which with --format (or --references-format): {FORMAT}, or lines for one whole text to a line."


def has_ids(path: Path, text: str, expected: Collection[str], tabular: bool) -> bool:
    """Whether the lines start with ids. `tabular` is for a file that is not plain lines in any case."""
    rows = [cells for _, cells in islice(_rows(text), _LOOKED_AT)]
    keyed = [row for row in rows if len(row) > 1 and _ID.fullmatch(row[0])]
    if not keyed or any(column_key(cell) in expected for row in rows[:30] for cell in row):
        return False
    if 2 * len(keyed) <= len(rows):  # texts may run over several lines, which `records` refuses
        return not tabular and len(keyed) > 1 and keyed[0] is rows[0] and all(_NO_WORD.search(row[0]) for row in keyed)
    first = rows[0]
    headed = not re.search(r"\d", first[0]) and all(_COLUMN_NAME.fullmatch(cell) for cell in first)
    if tabular:
        return not headed and len(first) <= 2
    if not any(_NO_WORD.search(row[0]) for row in keyed):
        if len(keyed) < len(rows):
            return False
        raise InputError(f"{path}: '{first[0]:.40}', before the first tab, could be an id or a word. {_EITHER}")
    if headed and len(first) > 1:
        raise InputError(
            f"{path}: its first line ({', '.join(first):.60}) could be a header or a row. "
            f"For a header, add --column id={first[0]}. For a row, use --format {FORMAT}."
        )
    return True


def records(path: Path, text: str, field: str) -> list[tuple[str, dict[str, Any]]]:
    """A row for each line, with its text as `field`."""
    found = []
    for number, cells in _rows(text):
        if len(cells) != 2:
            line = "\t".join(cells)
            raise InputError(
                f"{path}, line {number}: expected an id, a tab and a text, not {line!r:.60}. "
                "Correct the line, name the columns in a first line, or use --format lines if there are no ids."
            )
        found.append((f"line {number}", {"id": cells[0], field: _captions(cells[1], path, number)}))
    # Flickr numbers an image's captions: name.jpg#0, name.jpg#1.
    if all(_FLICKR.fullmatch(row["id"]) for _, row in found):
        for _, row in found:
            row["id"] = row["id"].rpartition("#")[0]
    return found


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row that is not blank."""
    text = text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")
    number, start = 1, 0
    while start < len(text):
        quoted = _QUOTED_ROW.match(text, start)
        row = quoted[0] if quoted else _LINE.match(text, start)[0]  # type: ignore[index]
        cells = [cell.strip() for cell in (quoted.groups() if quoted else row.split("\t"))]
        while len(cells) > 2 and not cells[-1]:
            cells.pop()
        if any(cells):
            yield number, [cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell for cell in cells]
        number, start = number + row.count("\n") + 1, start + len(row) + 1


def _captions(cell: str, path: Path, line: int) -> Any:
    """SwinBERT writes a list of objects in place of the text."""
    if not (cell.startswith("[") and cell[1:].lstrip().startswith(("{", "]"))):
        return cell
    texts = []
    for _, entries in json_in(cell, path, line):
        if not isinstance(entries, list) or not all(isinstance(one, dict) and "caption" in one for one in entries):
            raise InputError(
                f"{path}, line {line}: expected objects with a 'caption', not {entries!r:.60}. Correct it."
            )
        texts += [one["caption"] for one in entries]
    return texts[0] if len(texts) == 1 else texts
