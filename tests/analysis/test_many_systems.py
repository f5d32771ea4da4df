"""Tests among many systems, and tables whose bold agrees with their tests."""

import json
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import framejury
from framejury.stats import paired
from framejury.stats.pooling import harmonic_of_ratios, mean_of_ratios


def with_counts(values):
    return np.column_stack([values, np.ones(len(values))])


@pytest.mark.parametrize(("wins", "losses"), [(14, 0), (20, 0), (28, 2), (80, 20), (700, 300)])
def test_a_small_p_value_among_many_equals_the_exact_sign_test(wins, losses):
    b = with_counts(np.repeat([1.0, 0.0], [wins, losses]))
    a = with_counts(1 - b[:, 0])
    exact = stats.binomtest(wins, wins + losses).pvalue
    for sides in ((a, b), (b, a)):
        assert paired.permutation_test(*sides, mean_of_ratios, 0, tests=780) == approx(exact, rel=0.2, abs=0)


def test_a_small_p_value_of_a_pooled_metric_equals_that_of_every_swap():
    dice = np.random.default_rng(0)
    sizes = dice.integers(5, 30, (2, 18, 2))
    hits = dice.binomial(sizes, np.array([0.4, 0.6])[:, None, None])
    a, b = np.stack([hits, sizes], axis=-1).reshape(2, 18, 4).astype(float)
    moved = (np.arange(2**18)[:, None] >> np.arange(18) & 1) @ (b - a)
    gaps = np.abs(harmonic_of_ratios(b.sum(axis=0) - moved) - harmonic_of_ratios(a.sum(axis=0) + moved))
    exact = (gaps >= gaps[0] - 1e-12).mean()
    assert exact < 5e-4
    assert paired.permutation_test(a, b, harmonic_of_ratios, 0, tests=780) == approx(exact, rel=0.2)


def test_few_tests_keep_the_plain_draws():
    assert paired.permutation_test(with_counts(np.zeros(40)), with_counts(np.ones(40)), mean_of_ratios, 0, 45) == 1e-4


def scored(shares, words=10):
    """A run whose ROUGE-1 is each given share. None leaves the row out."""
    rows = [
        {"id": n, "system": system, "candidate": "a " * (hits := round(share * words)) + "b " * (words - hits)}
        for system, own in shares.items()
        for n, share in enumerate(own)
        if share is not None
    ]
    framejury.score([row | {"references": ["a " * words]} for row in rows], "rouge-1", out="run", missing="skip")
    return "run"


def table(cli, *words):
    result = cli("report", *words, "-o", "t.md")
    assert result.exit_code == 0, result.output
    rows = [line.strip("| ").split(" | ") for line in Path("t.md").read_text().splitlines() if line.startswith("| ")]
    return {row[0]: row[1].split()[0] for row in rows if row[0] not in ("System", ":--")}


def test_the_clearly_best_of_forty_systems_is_significant(cli):
    dice = np.random.default_rng(0)
    run = scored({"best": [0.9] * 20} | {f"s{n}": dice.integers(1, 7, 20) / 10 for n in range(39)})
    results = json.loads(cli("compare", run, "--json").stdout)["results"]
    ours = [r["p_holm"] for r in results if "p_holm" in r and "best" in (r["system"], r["baseline"])]
    assert len(ours) == 39 and max(ours) == approx(780 * 2 / 2**20, rel=0.1)
    cells = table(cli, run)
    assert cells.pop("best") == "**90.0**"
    assert len(cells) == 39 and all(cell.endswith("†") for cell in cells.values())


def test_of_two_figures_that_print_alike_the_significantly_worse_is_not_bold(cli):
    run = scored({"ahead": [0.501] * 8 + [0.5] * 12, "behind": [0.5] * 20}, words=1000)
    assert table(cli, run) == {"ahead": "**50.0**", "behind": "50.0†"}
    assert table(cli, run, "--baseline", "ahead") == {"ahead": "**50.0**", "behind": "50.0†"}
    assert table(cli, run, "--baseline", "behind") == {"ahead": "**50.0**†", "behind": "50.0"}


def test_a_system_that_leads_by_skipping_hard_rows_is_not_bold(cli):
    run = scored({"skips": [0.8] * 10 + [None] * 10, "whole": [0.9] * 10 + [0.1] * 10})
    assert table(cli, run) == {"skips": "_80.0_†", "whole": "**50.0**"}
    assert "ranked and tested on those that they share" in Path("t.md").read_text()
    assert table(cli, run, "--baseline", "whole") == {"skips": "_80.0_†", "whole": "**50.0**"}


@pytest.mark.parametrize(
    ("metric", "size", "warned"), [("cider-d", 3, True), ("cider-d", 4, False), ("bleu-1", 3, False)]
)
def test_runs_with_other_cider_weights_are_compared_with_a_warning(metric, size, warned):
    for system, metrics, count in (("a", ["cider-d", "bleu-1"], 4), ("b", [metric], size)):
        rows = [{"id": n, "system": system, "candidate": f"dog {n}", "reference": f"a dog {n}"} for n in range(count)]
        framejury.score(rows, metrics=metrics, out=system)
    assert ("CIDEr's weights differ: score the systems in one run." in framejury.compare("a", "b").warnings) == warned
