"""`probe`: reliability with no human labels. Does the judge notice damage that we did to the texts?"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from framejury.analysis.differences import scored, valued
from framejury.engine.loop import blocking
from framejury.engine.run import carry_out, prepare
from framejury.files import OutputFiles
from framejury.judges.catalog import ProtocolRef
from framejury.judges.perturbations import PERTURBATIONS, Perturbation, perturbed, system_name
from framejury.runs.folder import PROBE
from framejury.runs.result import Run
from framejury.runs.stored import StoredRun
from framejury.runs.summary import Result
from framejury.schemas.errors import InputError
from framejury.schemas.item import Item, Needs
from framejury.schemas.manifest import Manifest
from framejury.schemas.score import Metric, RowScore, Score
from framejury.stats.intervals import SHARE, estimate, group_sums, widened
from framejury.stats.pooling import mean_of_ratios

# A probe's figures, from the scores of its rows and of their damaged copies.

_TOLERANCE = 1e-4  # a probability moves this much with its batch
_POOR = 0.7
_WORSENS = {"higher": "falls", "lower": "rises"}
_HOLDS = {"higher": "does not rise", "lower": "does not fall"}


def originals(scores: list[RowScore]) -> list[str]:
    """The systems that have damaged copies. Only a probe has any."""
    systems = dict.fromkeys(row.system for row in scores)
    return [one for one in systems if any(system_name(one, damage.name) in systems for damage in PERTURBATIONS)]


def findings(manifest: Manifest, scores: list[RowScore]) -> list[Result]:
    """For each perturbation and metric, the share of rows whose score moved as it should."""
    systems, table = originals(scores), scored(scores)
    metrics = [m for m in manifest.metrics if m.worsened_by is not None]
    results = []
    for damage in PERTURBATIONS:
        for metric in metrics:
            pairs = [
                (before, after)
                for system in systems
                for one, after in valued(table[metric.name][system_name(system, damage.name)]).items()
                if (before := table[metric.name][system_name(system, damage.base)].get(one))
                and before.score.value is not None
            ]
            pairs = [_as_game(*pair) for pair in pairs if not pair[1].score.games or _met(*pair)]
            results.append(_rate(damage, metric, pairs, manifest.settings["seed"]))
    return results


def _met(before: RowScore, after: RowScore) -> bool:
    return before.system in dict(after.score.games or ())


def _as_game(before: RowScore, after: RowScore) -> tuple[RowScore, RowScore]:
    """Where the two rows met, the shift is from a tie to the damaged copy's result in that game."""
    if not after.score.games:
        return before, after
    return before._replace(score=Score(0.5)), after._replace(score=Score(dict(after.score.games)[before.system]))


def notes(results: list[Result]) -> list[str]:
    """What a probe's figures mean, in words."""
    said = ["Each figure is the share of damaged rows whose score moved as it should; 1 is ideal."]
    poor = [result for result in results if result["value"] is not None and result["value"] < _POOR]
    for expected, words in ((_WORSENS.values(), "often misses"), (_HOLDS.values(), "is often swayed by")):
        if names := [f"{r['metric']} ({r['about']})" for r in poor if r["expected"] in expected]:
            said.append(f"The judge {words}: {', '.join(names)}.")
    if not poor and any(result["value"] is not None for result in results):
        said.append(
            f"The judge is right on at least {_POOR:.0%} of rows for each damage. Subtler errors may still pass."
        )
    return said


def _rate(damage: Perturbation, metric: Metric, pairs: list[tuple[RowScore, RowScore]], seed: int) -> Result:
    worsens = damage.name in (metric.worsened_by or ())
    better, sign, worst = ("lower", -1, metric.high) if metric.better == "lower" else ("higher", 1, metric.low)
    tried = len(pairs)
    if worsens and worst is not None:  # such a score cannot get worse
        pairs = [pair for pair in pairs if sign * (pair[0].score.value or 0) > sign * worst + _TOLERANCE]
    result: Result = {
        "metric": damage.name,
        "about": metric.name,
        "expected": (_WORSENS if worsens else _HOLDS)[better],
        "n": len(pairs),
    }
    if not pairs:
        end = "ceiling" if better == "lower" else "floor"
        why = f"every score was at its {end} already" if tried else "no scored row could be damaged in this way"
        return result | dict.fromkeys(["value", "ci_low", "ci_high", "shift"]) | {"reason": why}
    shifts = np.array([(after.score.value or 0) - (before.score.value or 0) for before, after in pairs])
    right = sign * shifts < -_TOLERANCE if worsens else sign * shifts <= _TOLERANCE
    sums = group_sums(np.column_stack([right, np.ones(len(pairs))]), [before.group for before, _ in pairs])
    value, low, high = widened(estimate(sums, mean_of_ratios, seed), sums, mean_of_ratios, SHARE)
    return result | {"value": value, "ci_low": low, "ci_high": high, "shift": float(shifts.mean())}


def probe(protocol: ProtocolRef, data: Any = None, *, out: str | Path | None = None, **settings: Any) -> Run:
    """Judge the rows and damaged copies of them, and report how often each score moves the right way.

    Takes what `run` takes. The folder is an ordinary run, with a system for each damage, plus probe.json.
    """

    def expand(items: list[Item], needs: Needs, seed: int) -> list[Item]:
        expanded = list(perturbed(items, needs, seed))
        if len(expanded) == len(items):
            raise InputError(
                f"probe damages the text in {' or '.join(sorted(needs.candidate))}, and these rows have none."
            )
        return expanded

    planned, cache, out = prepare(protocol, data, out, settings, expand)
    planned.manifest.kind = "probe"
    run = blocking(carry_out(planned, cache, out))
    return with_findings(run, run.path) if run.path else run


def with_findings(run: Run, folder: Path) -> Run:
    """Write probe.json for a run of damaged copies, and give its findings as the results."""
    stored = StoredRun(folder)
    results = findings(stored.manifest, stored.scores())
    document = run.to_dict() | {"results": results, "notes": list(notes(results))}
    with OutputFiles("probe", [folder / PROBE], overwrite=True).drafts() as [draft]:  # `Folder` has checked it
        public = document | {"warnings": stored.document("summary.json")["warnings"]}
        draft.write_text(json.dumps(public, indent=2) + "\n", "utf-8")
    return Run(document, folder)
