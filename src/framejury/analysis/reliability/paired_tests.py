"""Which judge, or metric, follows people better? Every pair is tested on the rows that both scored."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from framejury.analysis.differences import SIGNIFICANT, with_holm
from framejury.analysis.reliability.findings import Findings, Scorer
from framejury.schemas.errors import InputError
from framejury.stats.paired import Difference, balanced_accuracy_difference, correlation_difference, jackknife
from framejury.stats.pooling import Floats

MOST_SCORERS = 40
_LISTED = 3  # clear differences that get a sentence each
_ONE_GROUP = "no interval, as the groups are too few or too alike"
_UNDEFINED = {"balanced-accuracy": "there is one class"}

_Known = dict[tuple[int, bytes], dict[str, Floats]]  # jackknives, by scorer and by the rows used


def paired_tests(found: Findings) -> None:
    """Test `found.scorers` against each other, for each thing that people rated. A is the one that comes first."""
    for against in dict.fromkeys(scorer.against for scorer in found.scorers):
        scorers = [scorer for scorer in found.scorers if scorer.against == against]
        if len(scorers) > MOST_SCORERS:
            found.warnings.append(
                f"There are {len(scorers):,} judges and metrics, and pairs are tested among {MOST_SCORERS} at most. "
                "Give fewer of them to get the paired tests."
            )
            continue
        names, known = scorer_names(scorers), _Known()
        pairs = list(combinations(range(len(scorers)), 2))
        results = [
            result | {"name_a": names[a], "name_b": names[b]}
            for a, b in pairs
            for result in _pair(found, scorers[a], scorers[b], known, len(pairs))
        ]
        for metric in dict.fromkeys(result["metric"] for result in results):
            tests = with_holm([result for result in results if result["metric"] == metric])
            found.results += tests
            found.notes += _explain(tests)
        if results and (turned := dict.fromkeys(scorer.about for scorer in scorers if scorer.sign < 0)):
            found.notes.append(
                f"In the paired tests, the correlations of {', '.join(turned)} have their sign reversed, because "
                "lower is better on one side and higher on the other."
            )


def scorer_names(scorers: list[Scorer]) -> list[str]:
    """Names that tell the scorers apart: the run, the metric and the judge, where these differ."""
    runs, metrics = (len({getattr(scorer, key) for scorer in scorers}) > 1 for key in ("run", "about"))
    names = []
    for scorer in scorers:
        several = len({other.rater for other in scorers if (other.run, other.about) == (scorer.run, scorer.about)}) > 1
        parts = [scorer.run if runs else "", scorer.about if metrics else "", scorer.rater if several else ""]
        names.append(": ".join(filter(None, parts)) or scorer.rater)
    return names


def _pair(found: Findings, a: Scorer, b: Scorer, known: _Known, tests: int) -> Iterator[dict[str, Any]]:
    rows = a.rows.join(b.rows.add_suffix("_b"), how="inner").sort_index()
    unpaired = len(a.rows) + len(b.rows) - 2 * len(rows)
    changed = (rows["text"] != rows["text_b"]) & (rows["text"] != "") & (rows["text_b"] != "")
    if changed.any():
        raise InputError(
            f"{a.run} and {b.run} hold different texts in {changed.sum():,} rated rows, such as id "
            f"'{rows.index[changed][0][0]}', and people cannot have rated both. Leave out the run of other texts."
        )
    if (rows["group"] != rows["group_b"]).any():
        found.warnings.append(
            f"{a.run} and {b.run} group the rows differently. The paired tests use the larger groups."
        )
        rows = rows.assign(group=min(rows["group"], rows["group_b"], key=pd.Series.nunique))
    found.mind_the_size(rows["group"], "A paired test")
    about = {"section": "differences", "about": a.against, "against": a.against, "rater": None, "system": None}
    for side, scorer in (("a", a), ("b", b)):
        about |= {f"run_{side}": scorer.run or None, f"about_{side}": scorer.about, f"rater_{side}": scorer.rater}
    for name, used, difference in _differences(a, b, rows, known, found.seed, tests):
        undefined = _UNDEFINED.get(name, "one side's ratings do not vary") if len(used) else "no row is scored by both"
        reason = undefined if difference.value is None else _ONE_GROUP if difference.ci_low is None else None
        yield {
            **about,
            "metric": f"{name}-difference",
            **difference._asdict(),
            "p_holm": None,
            "n": len(used),
            "groups": used["group"].nunique(),
            "unpaired": unpaired,
            "status": "undefined" if difference.value is None else "ok",
            "reason": reason,
        }


def _differences(
    a: Scorer, b: Scorer, rows: pd.DataFrame, known: _Known, seed: int, tests: int
) -> Iterator[tuple[str, pd.DataFrame, Difference]]:
    if a.numbers and b.numbers:
        scores = [side.sign * rows[key].to_numpy(dtype=float) for side, key in ((a, "number"), (b, "number_b"))]
        groups, differing = rows["group"].tolist(), rows["group"][scores[0] != scores[1]].nunique()
        figures = []
        for scorer, own in zip((a, b), scores, strict=True) if len(rows) else ():
            key = id(scorer), pd.util.hash_pandas_object(rows["group"]).to_numpy().tobytes()
            if key not in known:
                known[key] = jackknife(own, rows["mean"].to_numpy(dtype=float), groups, rows["weight"].to_numpy())
            figures.append(known[key])
        for name in ("pearson", "kendall"):
            both = [own[name] for own in figures]
            yield name, rows, correlation_difference(both[0], both[1], differing) if both else Difference()
    if a.labels and b.labels and a.sign == b.sign == 1:
        used = rows.dropna(subset="majority")
        said_a, said_b, truth = (np.asarray(used[key], dtype=str) for key in ("label", "label_b", "majority"))
        groups, weights = used["group"].tolist(), used["weight"].to_numpy()
        difference = balanced_accuracy_difference(said_a, said_b, truth, groups, seed, tests, weights)
        yield "balanced-accuracy", used, difference


def _explain(tests: list[dict[str, Any]]) -> Iterator[str]:
    tested = [test for test in tests if test["p_holm"] is not None]
    clear = [test for test in tested if test["p_holm"] < SIGNIFICANT]
    figure, against = tests[0]["metric"].removesuffix("-difference"), tests[0]["against"]
    start, level = f"By {figure}" + (f" on {against}" if against else ""), f"(Holm p < {SIGNIFICANT})"
    if tested and not clear:
        yield f"{start}, the sample cannot tell which follows people better: no pair differs clearly {level}."
    elif len(clear) > _LISTED:
        yield f"{start}, {len(clear)} of {len(tested)} pairs differ in how well they follow people {level}."
    else:
        for test in clear:
            worse, better = (test["name_a"], test["name_b"])[:: 1 if test["value"] > 0 else -1]
            if max(test["a"], test["b"]) < 0:
                yield (
                    f"{start}, {better} and {worse} differ {level}, but both correlations are negative. If people "
                    f"gave low ratings to good texts, {worse} follows them better."
                )
            else:
                yield f"{start}, {better} follows people better than {worse} {level}."
