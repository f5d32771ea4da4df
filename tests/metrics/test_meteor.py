"""METEOR against hand calculations, the Java's stored scores, brute force and, where there is a JVM, the Java."""

import csv
import json
import random
import shutil
import subprocess
import sys
from functools import cache
from itertools import combinations, pairwise, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import framejury
from framejury.metrics.overlap.corpus import Corpus, Rows
from framejury.metrics.overlap.meteor import words as wordnet
from framejury.metrics.overlap.meteor.words import normalise, stem
from framejury.schemas.errors import InputError
from framejury.stats.pooling import meteor_pool
from support.commands import read_rows

pytest.importorskip("pycocoevalcap")
pytest.importorskip("numba")

from framejury.metrics.overlap.meteor.scores import Table, meteor_2005, meteor_stats

lexicon = cache(wordnet.Lexicon)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("meteor")


def tokens(rows):
    """The arguments for rows that are each a candidate followed by its references."""
    return Corpus(Rows([row[0] for row in rows], [row[1:] for row in rows], [0] * len(rows)), str.split), lexicon()


@pytest.fixture
def stats(folder):
    return lambda *rows: meteor_stats(*tokens(rows), Table(folder))


def test_each_stage_has_its_weight(stats):
    # Matched whole in one chunk, so there is no penalty: the score is the words' mean weight.
    found = stats(("zebra", "zebra"), ("zebra dogs", "zebra dog"), ("sofa", "couch"), ("zebra", "piano"))
    assert meteor_pool(found) == pytest.approx([1, (1 + 0.6) / 2, 0.8, 0])
    assert stats(("in front of", "before"))[0] == pytest.approx([1.25, 0.75, 0.6 * 1.0, 0.6 * 0.75, 1, 1.5])


def test_a_lone_inexact_match_with_a_rival_is_dropped_as_in_the_java(stats):
    assert meteor_pool(stats(("dogs", "dog"))) == 0  # the stem and the synonym compete, and either adds a chunk


def test_a_score_by_hand(stats):
    found = stats(("the zebra sings qqq", "sings the zebra"))
    assert found[0] == pytest.approx([2.5, 1.75, 1.75, 1.75, 2, 3])
    assert meteor_pool(found[0]) == pytest.approx(0.7 / (0.85 * 0.7 + 0.15) * (1 - 0.6 * (2 / 3) ** 0.2))


def test_the_corpus_pools_rows_and_a_whole_match_adds_no_chunk(stats):
    found = stats(("zebra sings", "zebra sings"), ("zebra sings", "sings zebra"))
    assert meteor_pool(found) == pytest.approx([1, 0.4])
    assert meteor_pool(found.sum(axis=0)) == pytest.approx(1 - 0.6 * (2 / 4) ** 0.2)
    assert meteor_pool(np.tile(found, (3, 5, 1, 1))).shape == (3, 5, 2)


def test_the_best_reference_counts_and_of_equals_the_first(stats):
    assert stats(("zebra", "piano", "zebra", "zebra sings"))[0] == pytest.approx([0.75, 0.75, 0.75, 0.75, 0, 1])
    assert stats(("zebra", "piano piano", "piano"))[0, 1] == 1.5


def test_empty_texts_score_zero_and_keep_the_other_side_s_length(stats):
    assert stats(("", "the zebra")).tolist() == [[0, 1, 0, 0, 0, 0]]
    for row in [("", "zebra"), ("zebra", ""), ("", "")]:
        assert meteor_pool(stats(row)).tolist() == meteor_2005(*tokens([row])).tolist() == [0]


@settings(max_examples=10)
@given(st.lists(st.lists(st.text(min_size=1) | st.sampled_from(["|||", "\n", "😀", "\ud800"])), min_size=1))
def test_any_text_matches_itself(folder, texts):
    rows = [[" ".join(["zebra", *text])] * 2 for text in texts]
    assert meteor_pool(meteor_stats(*tokens(rows), Table(folder))) == pytest.approx(1)


def test_a_long_repetitive_text_is_aligned(stats):
    row = ("zebra " * 1000, "zebra " * 999)
    assert stats(row)[0] == pytest.approx([750, 749.25, 749.25, 749.25, 1, 999])
    assert meteor_2005(*tokens([row])) == pytest.approx(9990 / (1000 + 9 * 999))


def test_a_text_past_the_limit_is_refused(stats):
    with pytest.raises(InputError, match=r"up to 10,000 words.*'zebra zebra.*has 10,001"):
        stats(("zebra " * 10_001, "zebra"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("t-shirt a-b-c -lrb- a--b", "t shirt a b-c -lrb- a b"),
        ("man 's do n't o'clock 1990's", "man ' s do n 't o 'clock 1990 's"),
        ("u.s. mr. smith no. 5 vs. 5 end.", "us mr. smith no . 5 vs. 5 end ."),
        ("1,000 3.5 3:30 and/or café 你好", "1,000 3.5 3 : 30 and / or café 你 好"),
    ],
)
def test_normalising_gives_the_java_s_words(text, expected):
    assert normalise(text) == expected.split()


def test_stems_are_those_from_before_snowball_3():
    words = ["adding", "evening", "university", "organization", "generously", "skies", "hoping", "cries", "agreed"]
    assert [*map(stem, words)] == ["ad", "even", "univers", "organ", "generous", "sky", "hope", "cri", "agre"]


def test_the_index_is_built_once_and_again_if_cut_short(stats, folder, tmp_path):
    row = ("in front of", "before")
    expected = stats(row)
    assert meteor_pool(expected) > 0  # only a paraphrase matches
    (index,) = folder.iterdir()
    written = index.stat().st_mtime_ns
    stats(row)
    assert index.stat().st_mtime_ns == written
    index.write_bytes(bytes(1000))
    assert stats(row).tolist() == expected.tolist()
    assert list(folder.iterdir()) == [index]


def test_another_paraphrase_table_is_refused(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "paraphrase-en.gz").write_bytes(b"cut")
    monkeypatch.setattr("framejury.metrics.overlap.meteor.scores.tables_folder", lambda: tmp_path)
    with pytest.raises(InputError, match="force-reinstall pycocoevalcap"):
        Table(tmp_path)


@pytest.mark.parametrize("package", ["pycocoevalcap", "numba"])
def test_a_missing_extra_gives_its_install_command(package, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    for name in ("meteor", "meteor-2005"):
        with pytest.raises(InputError, match=r"pip install '\.\[meteor\]'"):
            framejury.score([{"id": 1, "candidate": "a", "references": ["a"]}], name, cache=folder)


COMMAND = """
import os, sys
os.cpu_count = lambda: 2
sys.executable = sys.argv.pop(1)
from framejury.cli import cli
cli(standalone_mode=False)
print("numba" in sys.modules)
"""


@pytest.mark.parametrize("python", [sys.executable, shutil.which("false") or "absent"], ids=["works", "fails"])
def test_the_command_has_the_same_scores_whether_or_not_its_second_process_works(python, folder, tmp_path):
    texts = ["A man's dog runs.", "the dogs ran quickly", "a lot of people", "many persons"]
    rows = [{"id": n, "candidate": ours, "references": [texts[n ^ 1], "a cat"]} for n, ours in enumerate(texts)]
    (data := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    framejury.score(data, "meteor,bleu-1", cache=folder, out=tmp_path / "alone")
    options = ["--metric", "meteor,bleu-1", "--cache", folder, "-o", tmp_path / "run"]
    said = subprocess.check_output([sys.executable, "-c", COMMAND, python, "score", data, *options], text=True)
    assert said.split()[-1] == str(python != sys.executable)
    assert (tmp_path / "run/scores.jsonl").read_text() == (tmp_path / "alone/scores.jsonl").read_text()


def test_coco_has_the_java_s_scores(shared_data, stats):
    expected = json.loads((shared_data / "coco/expected.json").read_text())
    items = expected["items"].values()
    found = stats(*[(item["hyp_tokenized"], *item["refs_tokenized"]) for item in items])
    assert meteor_pool(found) == pytest.approx([item["METEOR"] for item in items], abs=1e-9)
    assert meteor_pool(found.sum(axis=0)) == pytest.approx(expected["corpus"]["METEOR"], abs=1e-9)


def test_activitynet_has_the_java_s_scores(shared_data, stats):
    place = shared_data / "activitynet"
    rows = list(csv.DictReader((place / "expected_pairs.csv").read_text().splitlines()))
    # The system's captions are tokens already, so PTB only drops their punctuation.
    candidates = [row["candidate"].lower().split() for row in read_rows(place / "pairs.jsonl")]
    candidates = [" ".join(word for word in words if word not in ".,'-\"") for words in candidates]
    found = stats(*zip(candidates, [row["tokenized_reference"] for row in rows], strict=True))
    assert meteor_pool(found) == pytest.approx([float(row["meteor"]) for row in rows], abs=1e-7)
    corpus = json.loads((place / "expected.json").read_text())["pairs"]["meteor"]
    assert meteor_pool(found.sum(axis=0)) == pytest.approx(corpus, abs=1e-9)


@pytest.mark.skipif(not shutil.which("java"), reason="the Java METEOR needs a JVM")
def test_crowded_alignments_agree_with_the_java(stats, tmp_path):
    words = "a the man men person is dog dogs running runs of in front before t-shirt shirt 's u.s."
    draw = random.Random(0)
    rows = [[" ".join(draw.choices(words.split(), k=draw.randint(1, 30))) for _ in "cr"] for _ in range(300)]
    for name, texts in zip("cr", zip(*rows, strict=True), strict=True):
        (tmp_path / name).write_text("\n".join(texts) + "\n")
    java = ["java", "-Xmx2G", "-jar", wordnet.tables_folder() / "meteor-1.5.jar", "c", "r", "-l", "en", "-norm"]
    lines = subprocess.run(java, capture_output=True, text=True, check=True).stdout.splitlines()
    *expected, corpus = [float(line.split()[-1]) for line in lines if line.startswith(("Segment", "Final score"))]
    found = stats(*rows)
    assert meteor_pool(found) == pytest.approx(expected, abs=1e-9)
    assert meteor_pool(found.sum(axis=0)) == pytest.approx(corpus, abs=1e-9)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (("w1 w2 w4 w9 w10 w7 w3 w8 w5 w6", "w1 w2 w3 w4 w5 w6 w7 w8 w9 w10"), 0.8285),
        # The fewest crossings give six chunks, though another alignment has three.
        (("on the mat sat the cat", "the cat sat on the mat"), 0.5),
        (("the cat was sat on the mat", "piano", "the cat sat on the mat"), 60 / 61 * (1 - 0.5 / 27)),
        (("dogs sofa", "dog couch"), 1 - 0.5 / 8),
        # Exact matches come first, though the stems would make one chunk.
        (("dogs dog", "dog dogs"), 0.5),
    ],
)
def test_2005_by_hand(row, expected):
    assert meteor_2005(*tokens([row])) == pytest.approx([expected])


def brute_force_2005(candidate, reference):
    """Equal words never gain by crossing each other, so it is enough to try every choice of which ones match."""
    choices = []
    for word in set(candidate):
        here, there = ([at for at, other in enumerate(text) if other == word] for text in (candidate, reference))
        size = min(len(here), len(there))
        choices.append(
            [[*zip(*two, strict=True)] for two in product(combinations(here, size), combinations(there, size))]
        )
    alignments = [sorted(match for part in parts for match in part) for parts in product(*choices)]
    _, chunks = min(
        (
            sum(left[1] > right[1] for left, right in combinations(matches, 2)),
            1 + sum(right != (left[0] + 1, left[1] + 1) for left, right in pairwise(matches)),
        )
        for matches in alignments
    )
    matched = len(alignments[0])
    if not matched:
        return 0
    precision, recall = matched / len(candidate), matched / len(reference)
    return 10 * precision * recall / (recall + 9 * precision) * (1 - 0.5 * (chunks / matched) ** 3)


def test_2005_finds_the_fewest_crossings():
    draw = random.Random(0)
    rows = [[draw.choices(["w1", "w2", "w3", "w4", "w5"], k=draw.randint(1, 6)) for _ in "cr"] for _ in range(500)]
    found = meteor_2005(*tokens([list(map(" ".join, row)) for row in rows]))
    assert found == pytest.approx([brute_force_2005(*row) for row in rows])
