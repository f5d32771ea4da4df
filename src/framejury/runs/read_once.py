"""A run whose rows and scores are parsed once, for reports and reliability figures, which read them many times."""

from functools import cached_property

from framejury.runs import records
from framejury.runs.places import recall
from framejury.runs.stored import StoredRun
from framejury.schemas.item import Item
from framejury.schemas.score import RowScore


class ReadOnce(StoredRun):
    def items(self) -> list[Item]:
        return list(self._items)

    def scores(self) -> list[RowScore]:
        return list(self._scores)

    @cached_property
    def _items(self) -> list[Item]:
        home = self.path.resolve()  # frames' paths start from the real folder, and not from a link to it
        places = recall(self.manifest)
        return [records.read_item(record, home, places) for record in self.records("items.jsonl")]

    @cached_property
    def _scores(self) -> list[RowScore]:
        return super().scores()
