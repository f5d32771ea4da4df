"""What a ratings file knows of the rows that it rates: their groups, and the texts that people saw."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from framejury.analysis.declared import written
from framejury.analysis.pages import LIKERT, PICK, by_role, page_hash
from framejury.data.fields import label
from framejury.data.ratings import cell_text, read_cells
from framejury.runs.stored import StoredRun
from framejury.schemas.errors import InputError
from framejury.schemas.item import Item

Row = tuple[str, str]  # id and system


class RatedRows:
    """`human` is a path, a DataFrame, a `Mapped`, or None for no ratings."""

    def __init__(self, human: Any) -> None:
        self._groups: dict[str, str] = {}
        self._shown: defaultdict[Row, set[str]] = defaultdict(set)
        if human is None:
            return
        cells = read_cells(human, [])[1].reindex(columns=["id", "system", "group", "shown"])
        for one, system, group, shown in cells.dropna(how="all", subset=["group", "shown"]).map(cell_text).to_numpy():
            if one and group:
                self._groups[label("id", one)] = label("group", group)
            if shown.startswith("s"):
                self._shown[one, system].add(shown)

    def groups_for(self, own: Mapping[str, str]) -> dict[str, str]:
        """The ratings' groups, by id, if they are to replace `own`. Splitting a video would narrow the intervals."""
        theirs = {one: group for one, group in self._groups.items() if one in own}
        if all(one == group for one, group in own.items()):
            return {one: group for one, group in theirs.items() if one != group}
        return theirs if len(set(theirs.values())) < len({own[one] for one in theirs}) else {}

    def unconfirmed(self, runs: Mapping[str, StoredRun]) -> Iterator[str]:
        """A warning for each run that may have other texts than `rate` showed.

        A page's hash also covers its references, media and other systems, so a mismatch is no proof.
        """
        if not self._shown:
            return
        texts = {name: texts_of(run) for name, run in runs.items()}
        seen = {(row, texts[name][row]) for name, run in runs.items() for row in self._confirmed(run)}
        for name in runs:
            rated = [row for row in self._shown if row in texts[name]]
            if doubted := [row for row in rated if (row, texts[name][row]) not in seen]:
                yield (
                    f"People may have rated other texts than those of {name or 'this run'}. For {len(doubted):,} of "
                    f"the {len(rated):,} rated rows, such as id '{doubted[0][0]}', the rating page showed other texts, "
                    "references, media or systems. If the systems' texts differ, the agreement with people is wrong. "
                    "To check, also give 'reliability' the run that was rated."
                )

    def _confirmed(self, run: StoredRun) -> Iterator[Row]:
        """The rated rows whose page can be made again from the run."""
        by_id: defaultdict[str, list[Item]] = defaultdict(list)
        for item in run.items():
            by_id[item.id].append(item)
        prompts = run.prompts().values()
        for one, items in by_id.items():
            if not (rated := [item for item in items if (one, item.system) in self._shown]):
                continue
            pages = [[by_role(item, run.manifest.declared.candidate) for item in own] for own in (items, rated)]
            hashes = {page_hash(form, page) for form in (LIKERT, PICK) for page in pages}
            for item in rated:
                for prompt in prompts:
                    with suppress(InputError):  # the row lacks one of its inputs
                        hashes.add(page_hash(prompt, [item]))
                if self._shown[one, item.system] <= hashes:
                    yield one, item.system


def texts_of(run: StoredRun) -> dict[Row, str]:
    """What the system wrote, for each row."""
    fields = run.manifest.declared.candidate
    return {(item.id, item.system): " ".join(" ".join(written(item, fields)).split()) for item in run.items()}
