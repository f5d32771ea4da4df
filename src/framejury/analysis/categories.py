"""Comparing within each category of --breakdown."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from framejury.analysis.differences import SIGNIFICANT, Table
from framejury.runs.summary import Result, in_order
from framejury.schemas.score import RowScore


def categories_of(scores: Iterable[RowScore]) -> dict[str, str]:
    """The category of each id that has one."""
    return {row.id: row.category for row in scores if row.category is not None}


def shared_categories(a: Mapping[str, str], b: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """The categories of two runs, and the warnings. One run's do for both, and there are none if the two disagree."""
    if (one := next((one for one in a if b.get(one, a[one]) != a[one]), None)) is not None:
        return {}, [
            f"Categories are not compared, as id '{one}' is in '{a[one]}' in A and in '{b[one]}' in B. "
            "Run both commands again with the same --breakdown."
        ]
    return {**a, **b}, []


def split(table: Table, categories: Mapping[str, str]) -> dict[str, Table]:
    """A table for each category, with only its rows. A system that has none there reads as empty."""
    parts: dict[str, Table] = {
        name: {metric: defaultdict(dict) for metric in table} for name in in_order(set(categories.values()))
    }
    for metric, systems in table.items() if parts else ():
        for system, rows in systems.items():
            for one, row in rows.items():
                if one in categories:
                    parts[categories[one]][metric][system][one] = row
    return parts


def category_notes(results: Iterable[Result]) -> Iterator[str]:
    """How many of the tests within categories are significant, and how far to trust that."""
    if tested := [one["p_holm"] for one in results if one["category"] is not None and one["p_holm"] is not None]:
        yield (
            f"By category, {sum(p < SIGNIFICANT for p in tested):,} of {len(tested):,} differences are significant "
            f"(Holm p < {SIGNIFICANT}). Each category is corrected on its own, so some may differ by chance."
        )
