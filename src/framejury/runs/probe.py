"""Reliability with no human labels: does the judge notice damage that we planted?"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from framejury.judges.catalog import ProtocolRef
from framejury.judges.damage import DAMAGES, Damage, damaged, system_name
from framejury.runs import api
from framejury.runs.differences import scored
from framejury.runs.folder import PROBE
from framejury.runs.loop import blocking
from framejury.runs.result import Run
from framejury.runs.stored import StoredRun
from framejury.runs.summary import Result
from framejury.schemas.errors import InputError
from framejury.schemas.item import Item
from framejury.schemas.score import Metric, RowScore
from framejury.stats.bootstrap import estimate, group_sums
from framejury.stats.pooling import mean_of_ratios

_TOLERANCE = 1e-4  # a probability moves this much with its batch
_POOR = 0.7


def probe(protocol: ProtocolRef, data: Any = None, *, out: str | Path | None = None, **settings: Any) -> Run:
    """Judge the rows and damaged copies of them, and report how often each score moves the right way.

    Takes what `run` takes. The folder is an ordinary run, with a system for each damage, plus probe.json.
    """
    systems: list[str] = []

    def expand(items: list[Item], seed: int) -> list[Item]:
        systems.extend(dict.fromkeys(item.system for item in items))
        expanded = list(damaged(items, seed))
        if len(expanded) == len(items):
            raise InputError("probe damages 'candidate', 'captions' or 'claims', and these rows have none of them.")
        return expanded

    run = blocking(api.carry_out(*api.prepare(protocol, data, out, settings, expand)))
    if run.path is None:
        return run
    stored = StoredRun(run.path)
    manifest, table = stored.manifest, scored(stored.scores())
    metrics = [m for m in manifest.metrics if m.better == "higher" or manifest.origin == "function"]
    results = []
    for damage in DAMAGES:
        for metric in metrics:
            pairs = [
                (before, after)
                for system in systems
                for one, after in table[metric.name][system_name(system, damage.name)].items()
                if (before := table[metric.name][system_name(system, damage.base)].get(one))
            ]
            results.append(_rate(damage, metric, pairs, manifest.settings["seed"]))
    document = run.to_dict() | {"results": results, "notes": list(_notes(results))}
    (run.path / PROBE).write_text(json.dumps(document, indent=2) + "\n", "utf-8")
    return Run(document, run.path)


def _rate(damage: Damage, metric: Metric, pairs: list[tuple[RowScore, RowScore]], seed: int) -> Result:
    lowers = damage.lowers(metric.name)
    tried = len(pairs)
    if lowers and metric.low is not None:  # a score at the floor has nowhere to fall
        pairs = [pair for pair in pairs if (pair[0].score.value or 0) > metric.low + _TOLERANCE]
    result: Result = {
        "metric": damage.name,
        "about": metric.name,
        "expected": "falls" if lowers else "does not rise",
        "n": len(pairs),
    }
    if not pairs:
        why = "every score was at its floor already" if tried else "no scored row could be damaged in this way"
        return result | dict.fromkeys(["value", "ci_low", "ci_high", "shift"]) | {"reason": why}
    shifts = np.array([(after.score.value or 0) - (before.score.value or 0) for before, after in pairs])
    right = shifts < -_TOLERANCE if lowers else shifts <= _TOLERANCE
    sums = group_sums(np.column_stack([right, np.ones(len(pairs))]), [before.group for before, _ in pairs])
    value, low, high = estimate(sums, mean_of_ratios, seed)
    return result | {"value": value, "ci_low": low, "ci_high": high, "shift": float(shifts.mean())}


def _notes(results: list[Result]) -> Iterator[str]:
    yield "Each figure is the share of damaged rows whose score moved as it should; 1 is ideal."
    poor = [result for result in results if result["value"] is not None and result["value"] < _POOR]
    for expected, words in (("falls", "often misses"), ("does not rise", "is often swayed by")):
        if names := [f"{r['metric']} ({r['about']})" for r in poor if r["expected"] == expected]:
            yield f"The judge {words}: {', '.join(names)}."
    if not poor and any(result["value"] is not None for result in results):
        yield f"The judge is right on at least {_POOR:.0%} of rows for each damage. Subtler errors may still pass."
