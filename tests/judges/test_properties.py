"""Seeded properties of the key, the vote and the interval."""

import asyncio
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from framejury.data.sentences import sentences
from framejury.judges.catalog import from_prompt
from framejury.judges.panel import Panel
from framejury.judges.steps import Steps
from framejury.judges.vote import tally
from framejury.models.attempts import Attempts
from framejury.models.judge_models import judge_model_for
from framejury.prompts.prompt import Prompt
from framejury.schemas.answers import Answer
from framejury.schemas.call import Frame, Identity, Question, request
from framejury.schemas.hashing import digest
from framejury.schemas.item import Item
from framejury.schemas.manifest import Rules
from framejury.schemas.settings import Model, Settings
from framejury.schemas.verdict import Vote
from framejury.stats.intervals import estimate, group_sums
from framejury.stats.pooling import mean_of_ratios

names = st.text("abc/ é", min_size=1, max_size=4)
numbers = st.integers(1, 9)
KEYED = {
    "name": names,
    "label": st.none() | names,
    "temperature": st.sampled_from([0, 0.5, 1]),
    "params": st.dictionaries(st.sampled_from(["top_p", "seed"]), numbers),
    "scoring": st.sampled_from(["vote", "weighted"]),
    "local": st.none() | st.fixed_dictionaries({"revision": names, "precision": names, "calibration": names}),
    "text": st.text(max_size=5),
    "frames": st.lists(st.tuples(names, st.none() | numbers, numbers), max_size=2),
    "top": st.integers(2, 9),
    "reason": st.booleans(),
    "dimensions": st.sampled_from([[], ["a"], ["a", "b"]]),
    "sample": numbers,
    "attempt": numbers,
}
UNKEYED = {
    "api_base": st.sampled_from([None, "http://one", "http://two"]),
    "api_key_env": st.sampled_from([None, "A", "B"]),
    "max_tokens": st.none() | numbers,
    "requests_per_minute": st.none() | numbers,
    "timeout": numbers,
    "concurrency": numbers,
    "samples": numbers,
    "seed": numbers,
    "path": names,
    "prompt": st.sampled_from(["a.v1.jinja", "a.v2.jinja", "b.v1.jinja"]),
    "number": st.sampled_from([int, float]),
}


def key_of(f):
    own = ("name", "label", "temperature", "api_base", "api_key_env", "max_tokens", "requests_per_minute")
    model = Model(**{n: f[n] for n in own}, params={n: f["number"](v) for n, v in f["params"].items()})
    run = Settings(**{n: f[n] for n in ("scoring", "timeout", "concurrency", "samples", "seed")})
    judge = judge_model_for(model, run).identity.model_copy(update={"local": f["local"]})
    answer = f"type: scale, min: 1, max: {f['top']}, reason: {f['reason']}, dimensions: {f['dimensions']}"
    source = f"---\ninputs: {{x: text, f: images}}\noptional: [f]\nanswer: {{{answer}}}\n---\n[{{{{ x }}}}]"
    frames = [Frame(sha, time and f["number"](time), side, Path(f["path"])) for sha, time, side in f["frames"]]
    question = Prompt(f["prompt"], source).render({"x": f["text"], "f": frames})
    return digest(request(judge, question, f["sample"], f["attempt"]))


@pytest.mark.parametrize("field", KEYED | UNKEYED)
@settings(max_examples=15)
@given(data=st.data())
def test_every_keyed_field_changes_the_key_and_no_other_does(field, data):
    fields = data.draw(st.fixed_dictionaries(KEYED | UNKEYED))
    other = data.draw((KEYED | UNKEYED)[field].filter(lambda value: value != fields[field]))
    assert (key_of(fields) != key_of(fields | {field: other})) == (field in KEYED)


def test_the_golden_key():
    # From sha256sum over this text, written out by hand:
    # {"answer":{"reason":true,"type":"bool"},"attempt":0,"format":1,"label":null,"local":null,"messages":[{"content":
    # [{"max_side":768,"sha256":"ab","time":1.5,"type":"image"},{"text":"Caf\u00e9?","type":"text"}],"role":"user"}],
    # "model":"openai/gpt-4o","sample":0,"settings":{"temperature":0}}
    question = Question("Café?", (Frame("ab", 1.5, 768),), Answer(type="bool"))
    judge = judge_model_for(Model(name="openai/gpt-4o"), Settings()).identity
    assert Attempts(judge, question, 0, False).key == "dca78b139eeef4bec30402bfd07370c4364c14bda7f163026c1a1049ae4e4900"


ANSWERS = {
    "type: bool": st.booleans(),
    "type: choice, options: [a, b, c]": st.sampled_from("abc"),
    "type: scale, min: 1, max: 3": st.integers(1, 3),
    "type: scale, min: 1, max: 2, dimensions: [x, y]": st.fixed_dictionaries(dict.fromkeys("xy", st.integers(1, 2))),
}


@st.composite
def ballots(draw):
    answer = draw(st.sampled_from(list(ANSWERS)))
    failures = st.sampled_from(["unreadable", "refused"]).map(lambda status: Vote("", 0, status))
    good = ANSWERS[answer].map(lambda value: Vote("", 0, "ok", value))
    votes = draw(st.lists(st.one_of(good, good, failures), min_size=1, max_size=7))
    prompt = Prompt("q.v1.jinja", f"---\ninputs: {{}}\nanswer: {{{answer}}}\n---\nWell?")
    return prompt, [replace(vote, model=str(n)) for n, vote in enumerate(votes)]


@given(ballots(), st.randoms())
def test_a_verdict_does_not_depend_on_the_order_of_votes(ballot, random):
    prompt, votes = ballot
    one, other = tally(votes, prompt.answer), tally(random.sample(votes, len(votes)), prompt.answer)
    assert (one.value, one.status) == (other.value, other.status)


@given(ballots())
def test_early_stopping_never_changes_a_verdict(ballot):
    prompt, votes = ballot

    class Recorded:
        async def vote(self, judge, question, sample, place):
            return votes[int(judge.model)]

    rules = Rules(judges=[Identity(model=vote.model) for vote in votes], decomposer=None, early_stop=True)
    panel = Panel(rules, Steps(from_prompt(prompt), {"q": prompt}), Recorded(), Item({"id": "1", "system": "s"}))
    early, full = asyncio.run(panel.ask("q")), tally(votes, prompt.answer)
    assert (early.value, early.status) == (full.value, full.status)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([True, True, None], (True, "ok")),
        ([True, False], (None, "tie")),
        ([True, False, None], (None, "no-quorum")),
        ([True, None, None], (None, "no-quorum")),
        ([None, None], (None, "refused")),
    ],
)
def test_the_quorum_counts_the_votes_requested(values, expected):
    votes = [Vote("m", n, "refused" if value is None else "ok", value) for n, value in enumerate(values)]
    verdict = tally(votes, Answer(type="bool"))
    assert (verdict.value, verdict.status) == expected


def test_the_interval_resamples_groups_and_agrees_with_the_t_interval():
    means = np.random.default_rng(0).normal(size=60)
    rows = np.column_stack([np.repeat(means, 10), np.ones(600)])  # ten copies of a row add no information
    value, low, high = estimate(group_sums(rows, [str(n // 10) for n in range(600)]), mean_of_ratios, seed=0)
    assert value == pytest.approx(means.mean())
    assert (low, high) == pytest.approx(stats.ttest_1samp(means, 0).confidence_interval(), abs=0.025)


def test_one_group_gives_no_interval():
    assert estimate(np.array([[3.0, 2.0]]), mean_of_ratios, seed=0) == (1.5, None, None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("add salt. stir it! done?", ["add salt.", "stir it!", "done?"]),
        ("Dr. Lee adds 2.5 g, e.g. of salt. J. Wu waits.", ["Dr. Lee adds 2.5 g, e.g. of salt.", "J. Wu waits."]),
        ('He says "Go." She goes', ['He says "Go."', "She goes"]),
        ("A line that\nwraps\n\nnext one", ["A line that wraps", "next one"]),
        ("1. Cut.\n2. Fry.", ["Cut.", "Fry."]),
        ("猫がいる。犬もいる。", ["猫がいる。", "犬もいる。"]),
    ],
)
def test_sentences(text, expected):
    assert sentences(text) == expected


@given(st.text('aB .!\n"1。'))
def test_splitting_sentences_loses_no_letter(text):
    assert list(filter(str.isalpha, "".join(sentences(text)))) == list(filter(str.isalpha, text))
