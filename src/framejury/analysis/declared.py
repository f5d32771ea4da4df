"""Two readings of what a run declares, which tables, pages and the command's output share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from framejury.schemas.item import texts_in
from framejury.schemas.score import Metric


def fully_covered(results: Sequence[Mapping[str, Any]], metrics: Iterable[Metric] = ()) -> list[str]:
    """The coverage metrics that are 1 throughout, and so need no place in a table of other figures.

    `results` are figures, or paired differences. Those of an old folder are not marked, so its `metrics` must say.
    """
    declared = {metric.name for metric in metrics if metric.coverage}
    full: dict[str, bool] = {}
    for result in results:
        name, values = result["metric"], [result["a"], result["b"]] if "a" in result else [result["value"]]
        whole = (result.get("coverage") or name in declared) and set(values) == {1} and not result.get("failed")
        full[name] = full.get(name, True) and whole
    return [] if all(full.values()) else [name for name, whole in full.items() if whole]


def written(item: Mapping[str, Any], candidate: Sequence[str]) -> list[str]:
    """The texts that a system wrote for a row. Claims or captions beside a whole `candidate` are only its parts."""
    whole = "candidate" in candidate and item.get("candidate")
    return texts_in(whole or [item.get(name) for name in candidate])
