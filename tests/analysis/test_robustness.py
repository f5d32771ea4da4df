"""Which differences hold under every judge and prompt."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import framejury
from support.commands import write_prompt

SCALE = "type: scale, min: 1, max: 5"


def ratings(scores):
    """From an array by rater, system and id."""
    rows = [(f"j{rater}", f"s{system}", one, value) for (rater, system, one), value in np.ndenumerate(scores)]
    return pd.DataFrame(rows, columns=["rater", "system", "id", "value"])


def results(*sources, **settings):
    return framejury.robustness(*sources, **settings).to_dict()["results"]


def texts(ids=10, word="text"):
    return [{"id": n, "system": s, "candidate": f"{s} {word} {n}"} for s in ("old", "new") for n in range(ids)]


def by_taste(seen):
    """Judge c alone prefers the old system."""
    return 4 if seen.tagged("text").startswith("new") != seen.model.endswith("c") else 2


def test_the_p_value_is_the_largest_of_the_exact_sign_tests_corrected_over_the_pairs():
    scores = np.array([[[0] * 10, [1] * 10, [1] * 10], [[0] * 10, [3] * 8 + [0] * 2, [0] * 10]])
    holds, depends = results(ratings(scores), baseline="s0")
    assert (holds["verdict"], holds["value"], holds["p_holm"]) == ("holds", approx(1.7), approx(2 * 2 / 2**8))
    assert (depends["verdict"], depends["fails_under"], depends["p_holm"]) == ("depends", ["j1"], 1)


def test_equal_systems_hold_at_most_5_percent_of_the_time():
    dice = np.random.default_rng(0)
    scores = dice.normal(size=(150, 1, 3, 12)) + dice.normal(0, 0.3, (150, 2, 3, 12))
    found = results(pd.concat(ratings(own).assign(metric=f"study {n}") for n, own in enumerate(scores)))
    assert len(found) == 450 and len({one["metric"] for one in found if one["verdict"] == "holds"}) <= 0.05 * 150


def test_a_judge_under_the_coverage_floor_cannot_confirm_a_difference():
    scores = np.tile([[0.0], [1.0]], (2, 1, 12))
    scores[1, 0, :2] = np.nan
    [found] = results(ratings(scores))
    assert (found["verdict"], found["fails_under"], found["p_holm"]) == ("depends", ["j1"], None)


@pytest.mark.parametrize("by_judge", [False, True])
def test_each_judge_of_a_panel_is_a_condition_with_no_new_call(judge, server, cli, by_judge):
    server.judge = by_taste
    judge(write_prompt(SCALE), texts(), "abc", by_judge=by_judge, out="run")
    server.requests.clear()
    [found] = results("run")
    assert [abs(test["value"]) for test in found["conditions"].values()] == [2, 2, 2] and not server.requests
    assert "new beats old, but that is reversed under hosted_vllm/c." in cli("robustness", "run").stdout


def test_votes_that_early_stopping_skipped_are_not_guessed(judge, server):
    server.judge = lambda seen: seen.tagged("text").startswith("new")
    judge(write_prompt("type: bool"), texts(), "abc", early_stop=True, out="run")
    found = framejury.robustness("run")
    assert found.to_dict()["conditions"] == ["hosted_vllm/a", "hosted_vllm/b", "panel"]
    assert "what hosted_vllm/c would give alone (--early-stop skipped some votes)" in found.warnings[0]


def test_a_reworded_prompt_is_a_condition_but_other_rows_are_refused(judge, server):
    server.judge = by_taste
    judge(prompt := write_prompt(SCALE), texts(), out="run")
    judge(write_prompt(SCALE, "Rate it.\n{{ candidate | tagged('text') }}", name="other.v1"), texts(), out="reworded")
    assert [one["verdict"] for one in results("run", "reworded")] == ["holds"]
    judge(prompt, texts(word="words"), out="texts")
    judge(prompt, texts(ids=9), out="fewer")
    for others, why in ((["texts"], "different texts"), (["fewer"], "different test sets"), ([], "only one condition")):
        with pytest.raises(framejury.InputError, match=why):
            framejury.robustness("run", *others)
    with pytest.raises(framejury.InputError, match="given twice"):
        framejury.robustness("run", "./run")


@pytest.mark.parametrize("field", ["source", "script"])
def test_runs_against_other_ground_truth_are_refused(judge, server, field):
    server.judge = by_taste
    Path("q.v1.jinja").write_text(
        f"---\ninputs: {{candidate: text, {field}: text}}\nanswer: {{{SCALE}}}\n---\n"
        f"{{{{ {field} }}}} {{{{ candidate | tagged('text') }}}}"
    )
    for truth in ("one", "two"):
        judge("q.v1.jinja", [row | {field: truth} for row in texts()], out=truth)
    with pytest.raises(framejury.InputError, match=f"the {field} of id '0'"):
        framejury.robustness("one", "two")


def test_differences_on_other_scales_are_averaged_on_the_first(judge, server):
    server.judge = by_taste
    judge(write_prompt(SCALE), texts(), out="five")
    server.judge = lambda seen: 100 if seen.tagged("text").startswith("new") else 0
    judge(write_prompt("type: scale, min: 0, max: 100", name="wide.v1"), texts(), out="hundred")
    [found] = results("five", "hundred", baseline="old")
    assert (found["value"], found["length_controlled"]) == (approx((2 + 4) / 2), approx(3))
    assert found["conditions"]["hundred"]["value"] == 100


def test_a_difference_that_holds_has_a_direction_where_other_pairs_are_untested():
    scores = np.tile([[0.0], [1.0], [2.0], [3.0]], (3, 1, 6))
    scores[1, 2, :3] = scores[2, 3, :3] = np.nan
    found = results(ratings(scores))[0]
    assert (found["verdict"], found["p_holm"]) == ("holds", approx(2 / 2**6))
    assert (found["higher"], found["fails_under"]) == ("s1", [])


def test_raters_who_each_scored_part_of_the_rows_cannot_show_that_nothing_differs():
    scores = np.tile([[0.0], [1.0]], (2, 1, 12))
    scores[0, :, :2] = scores[1, :, 2:4] = np.nan
    with pytest.raises(framejury.InputError, match="No difference can be tested"):
        results(ratings(scores))
