"""Can a judge be trusted?"""

from collections.abc import Iterator, Mapping
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from framejury.analysis.reliability import assess_several
from framejury.analysis.reliability.findings import EPSILON, Findings
from framejury.analysis.reliability.halves import Part
from framejury.data.ratings import Mapped
from framejury.reports.paper import agreement
from framejury.runs.archive import archive_of
from framejury.runs.read_once import ReadOnce
from framejury.runs.result import Outcome
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.files import OutputFiles
from framejury.stats.agreement import Level


def reliability(
    source: Any,
    *others: Any,
    human: Any = None,
    level: Level | None = None,
    epsilon: float = EPSILON,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    part: Part | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Reliability of a run, or of ratings (a file or a DataFrame), alone and against the ratings in `human`.

    Given `others` too, or a list of runs, each pair is tested for which follows people better. `part` takes one of two
    fixed halves of the groups, "tune" or "test". `out` is a .tex or .md file for the table of agreement with people.
    It takes `overwrite` to replace a file that `reliability` did not write, or that was edited since.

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
        for run in filter(_is_run, sources):
            raise InputError(f"--column is for a ratings file, and {run} is a run. Add --human FILE, or leave it out.")
    judged = {
        name: ReadOnce(one).complete() if _is_run(one) else Mapped(one, columns) if columns and human is None else one
        for name, one in zip(_names(sources), sources, strict=True)
    }
    document = assess_several(Findings(level, epsilon, seed, part), judged, human)
    if path:
        with OutputFiles("reliability", [path], overwrite).drafts() as [draft]:
            draft.write_text(agreement.document(document, path.name), "utf-8")
    return Outcome(document)


def _names(sources: list[Any]) -> list[str]:
    """The last parts of each path, as many as tell them apart. A source that is alone needs no name."""
    paths = [Path(one).resolve().parts if isinstance(one, str | PathLike) else ("ratings",) for one in sources]
    depth = next(n for n in count(1) if len({path[-n:] for path in paths}) == len(set(paths)))
    names: list[str] = []
    for path in paths:
        name = Path(*path[-depth:]).as_posix()
        names.append(next(one for n in count(1) if (one := f"{name} ({n})" if n > 1 else name) not in names))
    return names if len(names) > 1 else [""]


def _is_run(source: Any) -> bool:
    if not isinstance(source, str | PathLike):
        return False
    path = Path(source).expanduser()
    return path.is_dir() or (path.suffix.lower() != ".xlsx" and bool(archive_of(path)))
