"""`Scorer` on the overlap metrics. test_embedding_scorer.py has the others."""

import gc
import multiprocessing
import os
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider

import framejury
from framejury import InputError, Scorer
from framejury.metrics.catalog import FAMILIES, OF_VIDEOS
from framejury.metrics.overlap.corpus import TOKENIZERS
from support.manual import common_cache
from support.scorers import REFERENCES, assert_same, by_score

ALL = [name for name in FAMILIES[0].names if name not in OF_VIDEOS]
QUICK = [name for name in ALL if not name.startswith("meteor")]
WORDS = ["a", "dog", "dogs", "Runs", "running", "on", "the", "beach.", "hound", "isn't", "🐈", "\n", "!"]


def texts(words, least):
    return st.lists(st.sampled_from(words), min_size=least, max_size=8).map(" ".join)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return common_cache(tmp_path_factory)


@pytest.mark.slow
@settings(max_examples=25)
@given(
    st.lists(st.lists(texts(WORDS, 1).filter(str.strip), min_size=1, max_size=3), min_size=1, max_size=4),
    st.lists(st.tuples(st.integers(0, 9), texts([*WORDS, "unseen", "canine"], 0)), min_size=1, max_size=5),
    st.sampled_from([{}, {"stem": True, "rouge_detail": True}, {"tokenizer": "unicode"}]),
)
def test_the_values_are_those_of_score(cache, listed, batch, options):
    pytest.importorskip("numba")
    references = dict(enumerate([*listed, ["one more video"]]))
    ids, candidates = [n % len(references) for n, _ in batch], [text for _, text in batch]
    scorer = Scorer(ALL, references, cache=cache, **options)
    scorer([0], ["an earlier batch with a cat"])
    assert_same(scorer(ids, candidates), by_score(ALL, references, ids, candidates, cache=cache, **options))


def test_the_corpus_figure_is_that_of_score_and_not_the_mean():
    said = {"dog": ["a dog runs on the sand"], "cook": ["a man"], 7: ["girls dance on the moon"]}
    ids, texts, names = list(said), [text for (text,) in said.values()], [*QUICK, "repetition-4"]
    scorer = Scorer(names, REFERENCES)
    found = scorer.corpus(ids, texts)
    rows = [{"id": one, "candidate": text, "references": REFERENCES[one]} for one, (text,) in said.items()]
    summary = framejury.score(rows, names).summary
    assert found.to_dict() == pytest.approx(dict(zip(summary["metric"], summary["value"], strict=True)), abs=1e-12)
    assert found["bleu-4"] == pytest.approx(Bleu(4).compute_score(REFERENCES, said, verbose=0)[0][3])
    assert abs(found["bleu-4"] - scorer(ids, texts)["bleu-4"].mean()) > 0.02


def test_int8_is_refused_as_its_scores_depend_on_the_batch():
    with pytest.raises(InputError, match=r"other texts in its batch\. Leave out precision="):
        Scorer("bertscore", REFERENCES, precision="int8")


def test_idf_is_from_all_the_references_whatever_the_batch():
    said = {"dog": ["a dog is running on a stage"], "cook": ["a man"], 7: ["girls dance on the moon"]}
    expected = Cider().compute_score(REFERENCES, said)[1]
    scorer = Scorer("cider", REFERENCES)
    alone = [scorer([one], texts)["cider-d"][0] for one, texts in said.items()]
    assert alone == pytest.approx(expected, abs=1e-12) and min(alone) > 0
    assert list(scorer([7, "dog", 7], said[7] + said["dog"] + said[7])["cider-d"]) == [alone[2], alone[0], alone[2]]


def test_empty_candidates_and_reasoning_are_read_as_score_reads_them():
    candidates = ["", " \n", "...", "<think>A dog runs.</think> a man", "<think>a man cuts an onion", "a man\r\ncuts"]
    ids = ["cook"] * len(candidates)
    found = Scorer(QUICK, REFERENCES)(ids, candidates)
    assert_same(found, by_score(QUICK, REFERENCES, ids, candidates))
    assert not found.loc[[0, 1, 2, 4]].any(axis=None) and found["rouge-1"][3] == pytest.approx(0.4)
    assert not Scorer(QUICK, REFERENCES)(["cook"], [""]).any(axis=None)


def test_arrays_series_and_single_references_are_taken():
    scorer = Scorer("rouge-1", pd.Series({7: np.array(["a b", " "]), 8: "c d"}))
    found = scorer(np.array([8, 7, 7.0]), pd.Series(["c", "a b", "x"], index=[5, 4, 3]))
    assert found.to_dict() == {"rouge-1": {5: pytest.approx(2 / 3), 4: 1, 3: 0}}
    assert scorer(("7",), (text for text in ["a b"]))["rouge-1"][0] == 1


def test_scores_assigned_to_a_shuffled_table_reach_their_own_rows():
    scorer = Scorer("rouge-1", {"x": "a b", "y": "c d"})
    batch = pd.DataFrame({"id": ["x", "y"], "text": ["a b", "e"]}).iloc[::-1]
    for ids, candidates in [(batch.id, batch.text), (batch.id, list(batch.text)), (list(batch.id), batch.text)]:
        rewarded = batch.assign(reward=scorer(ids, candidates)["rouge-1"])
        assert dict(zip(rewarded.id, rewarded.reward, strict=True)) == {"x": 1, "y": 0}


def test_references_are_tokenized_once(monkeypatch):
    seen = []
    monkeypatch.setitem(TOKENIZERS, "ptb", lambda text: seen.append(text) or text.split())
    scorer = Scorer("bleu-4,cider-d,rouge-l-coco", REFERENCES)
    seen.clear()
    scorer(["dog", "dog", 7], ["x", "y", "x"])
    assert seen == ["x", "y"]


def test_it_writes_and_prints_nothing(capfd, caplog):
    Scorer(QUICK, REFERENCES)(["dog", 7], ["a dog", ""])
    assert capfd.readouterr() == ("", "") and not caplog.records and not list(Path().iterdir())


def test_memory_does_not_grow_with_new_candidates():
    scorer = Scorer("bleu-4,cider-d,rouge-lsum", REFERENCES, tokenizer="whitespace")

    def held_after(steps):
        for step in steps:
            scorer(["dog"] * 20, [f"a dog word{step}x{n} runs" for n in range(20)])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = held_after(range(20)), held_after(range(20, 120))
    finally:
        tracemalloc.stop()
    assert after - before < 40_000  # the 2,000 new texts alone take 140,000 bytes


def test_a_pickled_scorer_keeps_its_settings():
    scorer = pickle.loads(pickle.dumps(Scorer("rouge-1", {1: ["dogs running"]}, stem=True)))
    assert scorer([1], ["dog runs"])["rouge-1"][0] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["dog", "cat"], ["a", "b"]), r"ids\[1\] is 'cat', which is not among the 3 ids"),
        ((["dog", 7], ["a"]), "2 ids and 1 candidate"),
        ((["dog", 7], "ab"), "candidates must be a list, and is str"),
        (("7", ["a"]), "ids must be a list"),
        ((np.array(7), ["a"]), "ids must be a list"),
        (({"dog"}, ["a"]), "ids must be a list, and is set"),
        ((["dog"], {"dog": "a"}), "candidates must be a list, and is dict"),
        ((["dog"], [None]), r"candidates\[0\] is None, and not text"),
        ((["dog"], [float("nan")]), r"candidates\[0\] is nan"),
        ((["dog"], [[101, 7]]), "Decode it"),
        ((["dog"], ["cut \ud83d"]), "half of a character"),
        (([None], ["a"]), "'id' holds None"),
        ((pd.Series(["dog", 7]), pd.Series(["a", "b"], [1, 0])), "different indexes"),
        (([], []), "The batch is empty"),
        ((["dog"], ["a"], [[]]), "Leave out frames="),
    ],
)
def test_a_bad_batch_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Scorer("bleu-4", REFERENCES)(*arguments)


@pytest.mark.parametrize(
    ("metrics", "references", "options", "message"),
    [
        (["support", "prisma"], REFERENCES, {}, "takes one protocol"),
        ("blue-4", REFERENCES, {}, "Did you mean 'bleu-4'"),
        ("bleu-4", None, {}, "bleu-4 needs references"),
        ("bleu-4", [["a dog"]], {}, "must be a dictionary"),
        ("bleu-4", {}, {}, "must be a dictionary"),
        ("bleu-4", {"a": ["x"], "b": [" ", None]}, {}, "id 'b' has no reference"),
        ("bleu-4", {"a": [{"caption": "x"}]}, {}, "id 'a': 'references' holds"),
        ("bleu-4", {"a": [101, 7]}, {}, "id 'a' has the reference 101, which is not text"),
        ("bleu-4", {"a": np.array([101.0, 7.0])}, {}, "id 'a' has the reference 101.0"),
        ("bleu-4", {7: ["x"], "7": ["y"]}, {}, "the id '7' twice"),
        ("cider-d", {"a": ["a dog"]}, {}, "two or more ids"),
        ("bleu-4", REFERENCES, {"dense": True}, "no setting 'dense'"),
        ("bleu-4", REFERENCES, {"idf": True}, "does nothing for bleu-4"),
    ],
)
def test_bad_settings_and_references_are_refused(metrics, references, options, message):
    with pytest.raises(InputError, match=message):
        Scorer(metrics, references, **options)


def test_a_candidate_past_a_limit_is_refused_by_its_id():
    with pytest.raises(InputError, match=r"id 'long' has a candidate of 20,001 words"):
        Scorer("rouge-lsum", {"long": ["a\n" * 20_001]})(["long"], ["a " * 20_001])


def test_scores_for_a_tables_own_index_reach_their_rows():
    table = pd.DataFrame({"said": ["zzz", "a dog runs"]}, index=[1, 0])
    scorer = framejury.Scorer("bleu-1", {0: ["a dog runs", pd.NA], 1: ["a cat sits"]})
    table["reward"] = scorer(table.index, table.said.tolist())["bleu-1"]
    assert table.reward.round(6).tolist() == [0, 1]
    with pytest.raises(framejury.InputError, match="different indexes"):
        scorer(table.index, table.said.sort_index())


def test_a_fork_can_score_while_its_parent_is_scoring():
    scorer = framejury.Scorer("bleu-1", {0: ["a dog runs"]})
    scorer([0], ["a dog"])
    child = multiprocessing.get_context("fork").Process(target=scorer, args=([0], ["a dog"]), daemon=True)
    with scorer._locks[os.getpid()]:
        child.start()
    child.join(60)
    assert child.exitcode == 0
