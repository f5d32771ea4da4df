"""`score` as a command: its folder, its bad input, and the commands that read its runs."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from scipy.stats import pearsonr

import framejury
from framejury.metrics.catalog import OF_VIDEOS, select
from framejury.schemas.errors import InputError
from framejury.stats.intervals import interval, weights
from support.commands import command, figures, read_rows, write_rows

[OVERLAP] = select(["bleu-1"], set())
NO_METEOR = [name for name in OVERLAP.names if "meteor" not in name and name not in OF_VIDEOS]


def captions(count, noise, system="ours", **more):
    """Rows whose candidate is the reference with a share of its words replaced."""
    truth, damage = random.Random(0), random.Random(system)
    rows = []
    for n in range(count):
        words = [f"w{truth.randrange(40)}" for _ in range(truth.randint(5, 12))]
        said = ["wrong" if damage.random() < noise else word for word in words]
        row = {"id": f"{n:03}", "system": system, "candidate": " ".join(said), "references": [" ".join(words)]}
        rows.append(row | more)
    return rows


def coco(scorer, rows, **options):
    truth, said = dict(enumerate(r["references"] for r in rows)), dict(enumerate([r["candidate"]] for r in rows))
    return scorer.compute_score(truth, said, **options)[0]


@pytest.mark.slow
def test_the_command_writes_a_folder_that_replays():
    write_rows("rows.jsonl", rows := captions(30, 0.3))
    done = command("score", "rows.jsonl", "--metric", "BLEU-4,cider", "--metric", "sacrebleu", "-o", "run", "--json")
    assert done.returncode == 0, done.stderr
    document = json.loads(done.stdout)
    assert document == json.loads(Path("run/summary.json").read_text())
    assert [result["metric"] for result in document["results"]] == ["bleu-4", "cider-d", "sacrebleu"]
    assert document["results"][0]["value"] == pytest.approx(coco(Bleu(4), rows, verbose=0)[3])
    assert document["signature"].startswith("metrics:bleu-4+cider-d+sacrebleu|tok:13a+ptb|")
    assert len(read_rows("run/scores.jsonl")) == 90
    assert framejury.replay("run").ok


def test_replay_notices_edited_statistics():
    framejury.score(captions(30, 0.3), "bleu-4", out="run")
    lines = read_rows("run/scores.jsonl")
    lines[0]["counts"][2] -= 1
    write_rows("run/scores.jsonl", lines)
    assert any("recomputes as" in problem for problem in framejury.replay("run").to_dict()["problems"])


def test_a_corpus_scores_interval_is_that_of_rescoring_each_resample():
    rows = [row | {"group": f"g{n // 2}"} for n, row in enumerate(captions(12, 0.3))]
    [result, _] = framejury.score(rows, "bleu-2,rouge-1", seed=3).to_dict()["results"]
    rescored = [
        coco(Bleu(2), [row for n, row in enumerate(rows) for _ in range(int(drawn[n // 2]))], verbose=0)[1]
        for drawn in np.concatenate(list(weights(6, 3)))
    ]
    assert (result["ci_low"], result["ci_high"]) == pytest.approx(interval(np.array(rescored), 6))


def test_compare_tests_corpus_scores(cli):
    good, poor = captions(40, 0.1, "good"), captions(40, 0.5, "poor")
    framejury.score(good + poor, "bleu-4,cider-d", out="run")
    done = cli("compare", "run", "--baseline", "poor", "--json")
    bleu, cider = json.loads(done.stdout)["results"][:2]
    assert bleu["value"] == pytest.approx(coco(Bleu(4), good, verbose=0)[3] - coco(Bleu(4), poor, verbose=0)[3])
    assert cider["value"] == pytest.approx(coco(Cider(), good) - coco(Cider(), poor))
    assert 0 < bleu["ci_low"] < bleu["value"] < bleu["ci_high"]
    assert (bleu["p_value"] < 0.01, bleu["p_t"], cider["p_t"] < 0.01) == (True, None, True)


def test_compare_takes_two_runs_and_finds_no_difference_between_copies():
    framejury.score(captions(30, 0.3), "bleu-4", out="a")
    framejury.score([row | {"system": "copy"} for row in captions(30, 0.3)], "bleu-4", out="b")
    result = framejury.compare("a", "b").to_dict()["results"][0]
    assert (result["value"], result["p_value"], result["n"]) == (0, 1, 30)


def test_reliability_correlates_each_metric_with_people(cli):
    rows = captions(30, 0.4)
    scores = framejury.score(rows, "bleu-2,rouge-l", out="run").scores
    ratings = [5 - min(row["candidate"].count("wrong"), 4) for row in rows]
    write_rows("people.jsonl", [{"id": r["id"], "rater": "p", "value": v} for r, v in zip(rows, ratings, strict=True)])
    results = json.loads(cli("reliability", "run", "--human", "people.jsonl", "--json").stdout)["results"]
    found = {result["rater"]: result["value"] for result in results if result["metric"] == "pearson"}
    assert found == pytest.approx({name: pearsonr(own["value"], ratings)[0] for name, own in scores.groupby("metric")})


def test_identical_texts_differ_by_0_when_one_system_lacks_rows():
    whole = captions(40, 0.3)
    run = framejury.score(
        whole + [row | {"system": "part"} for row in whole[::3]], NO_METEOR, out="run", missing="skip"
    )
    results = [one for one in framejury.compare("run").to_dict()["results"] if "p_value" in one]
    assert [(one["metric"], one["value"], one["p_value"]) for one in results] == [(name, 0, 1) for name in NO_METEOR]
    found = {(one["system"], one["metric"]): one["value"] for one in run.to_dict()["results"]}
    assert found["ours", "cider-d"] == pytest.approx(coco(Cider(), whole))


def test_ciders_idf_counts_each_id_of_the_run_once():
    rows = captions(30, 0.3)
    late = [row | {"system": "late"} for row in rows[10:]]
    scores = framejury.score(rows[:20] + late, "cider-d", missing="skip").scores
    truth, said = {r["id"]: r["references"] for r in rows}, {r["id"]: [r["candidate"]] for r in rows}
    expected = dict(zip(truth, Cider().compute_score(truth, said)[1], strict=True))
    assert scores["value"].tolist() == pytest.approx([expected[one] for one in scores["id"]])


def test_the_signature_tells_apart_runs_whose_idf_differs():
    def idf(rows, **settings):
        signature = framejury.score(rows, "cider", missing="skip", **settings).signature
        return dict(part.split(":") for part in signature.split("|"))["idf"]

    rows = captions(9, 0.3)
    assert idf(rows) == idf(captions(9, 0.6, "other")[::-1] + rows[:4])
    assert idf(rows, limit=5) == idf(rows[:5])
    levelled = [row | {"level": n % 2 + 1} for n, row in enumerate(rows)]
    assert len({idf(rows), idf(rows[1:]), idf(rows[:-1]), idf(levelled)}) == 4


@pytest.mark.parametrize("second", [{"system": "other"}, {"id": "again"}])
def test_cider_is_undefined_for_a_single_video(second):
    [row] = captions(1, 0, level="video")
    clips = [one | {"id": "c" + one["id"]} for one in captions(3, 0, level="clip")]
    run = framejury.score([row, row | second, *clips], "cider-d,cider-plain,rouge-1", out="run", missing="skip")
    undefined = run.scores[run.scores["status"] == "undefined"]
    assert undefined["metric"].tolist() == ["cider-d@video", "cider-plain@video"] * 2
    assert figures(run)["cider-d@video"] is None
    assert any("CIDEr is undefined for 2 rows" in warning for warning in run.to_dict()["warnings"])
    assert framejury.replay("run").ok


def test_cider_warns_on_a_small_set_of_ids():
    def warned(count):
        rows = captions(count, 0) + captions(50, 0, "other")
        return any("CIDEr" in text for text in framejury.score(rows, "cider", missing="skip").to_dict()["warnings"])

    assert warned(99)
    assert not warned(100)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "gap", "words", "message"),
    [
        ("rouge-lsum", "\n", 20_001, "20,001 words .* with line breaks, .* up to 400,000,000"),
        *[(name, " ", 320_000, "up to 100,000,000,000") for name in ("rouge-l", "rouge-l-coco", "rouge-lsum")],
        *[(name, " ", 10_001, "candidate of 10,001 words") for name in ("meteor", "meteor-2005")],
    ],
)
def test_texts_past_a_limit_are_refused_before_any_work(metric, gap, words, message):
    text = gap.join(["dog"] * words)
    rows = [{"id": "long", "candidate": text, "references": ["a dog", text]}]
    with pytest.raises(InputError, match=f"id 'long' .*{message}"):
        framejury.score(rows, metric, out="run")
    assert not Path("run").exists()
    assert not framejury.check(rows, metric).ok


def test_rouge_lsum_takes_a_very_long_reference():
    reference = " ".join(f"w{n}" for n in range(200_000))
    rows = [{"id": "a", "candidate": "w199999 x\nw7 w70000", "references": [reference]}]
    found = figures(framejury.score(rows, "rouge-lsum", rouge_detail=True))
    assert (found["rouge-lsum-precision"], found["rouge-lsum-recall"]) == pytest.approx((3 / 4, 3 / 200_000))


def test_each_level_is_scored_apart():
    clips = captions(20, 0.2, level="clip")
    videos = [row | {"id": "v" + row["id"]} for row in captions(5, 0.5, level="video")]
    run = framejury.score(clips + videos, "cider-d", out="run")
    expected = {"cider-d@clip": coco(Cider(), clips), "cider-d@video": coco(Cider(), videos)}
    assert figures(run) == pytest.approx(expected)
    assert figures(run, "total") == {"cider-d@clip": 20, "cider-d@video": 5}
    assert set(figures(run, "undefined").values()) == {0}
    assert framejury.replay("run").ok


def test_rows_with_no_level_keep_the_plain_name():
    rows = captions(5, 0.2)
    rows[0]["level"] = 1
    assert figures(framejury.score(rows, "bleu-1"), "total") == {"bleu-1@1": 1, "bleu-1": 4}


@pytest.mark.parametrize("others", [1, 3])
def test_an_empty_candidate_scores_0_and_is_flagged(others):
    rows = [*captions(others, 0), {"id": "blank", "system": "ours", "candidate": " ", "references": ["a dog runs"]}]
    run = framejury.score(rows, NO_METEOR, out="run")
    blank = [line for line in read_rows("run/scores.jsonl") if line["id"] == "blank"]
    assert [(line["value"], line["flags"]) for line in blank] == [(0, ["empty-candidate"])] * len(NO_METEOR)
    assert any("empty candidate" in warning for warning in run.to_dict()["warnings"])


def test_a_row_with_no_reference_is_unscored_and_counts_against_coverage(cli):
    rows = captions(4, 0)
    rows[1]["references"], rows[2]["references"] = [], [" "]
    done = cli("score", write_rows("rows.jsonl", rows), "--metric", "bleu-1,rouge-1", "-o", "run", "--json")
    assert done.exit_code == 1
    for result in json.loads(done.stdout)["results"]:
        assert (result["value"], result["scored"], result["failed"]) == (pytest.approx(1), 2, 2)
    assert [line["status"] for line in read_rows("run/scores.jsonl")[::2]] == ["ok", *["no-reference"] * 2, "ok"]


def test_odd_text_is_ordinary_and_stays_in_its_row():
    texts = ["a dog\nruns ||| very fast", "the cat\r\nsat\u2028down 😀 here", "one \x00 {{ two }} three four"]
    rows = [{"id": n, "candidate": text, "references": [text]} for n, text in enumerate(texts)]
    found = figures(framejury.score(rows, NO_METEOR))
    assert found == pytest.approx({name: 10 if "cider" in name else 1 for name in NO_METEOR})


def test_texts_with_no_tokens_score_0():
    rows = [{"id": "a", "candidate": "...", "references": ["?"]}, {"id": "b", "candidate": "!", "references": [","]}]
    assert figures(framejury.score(rows, NO_METEOR)) == dict.fromkeys(NO_METEOR, 0)


@pytest.mark.parametrize(
    ("metrics", "settings", "message"),
    [
        ("blue-4", {}, "no metric 'blue-4'.*bleu-4"),
        ("bleu-4", {"tiou": 0.3}, "--tiou .* Add --dense"),
        *[("bleu-4", {"dense": True, "tiou": bad}, "tiou") for bad in (50, -0.1, "0.3,x", "nan", [], True)],
        ("bleu-4", {"stem": True}, "--stem is only for rouge-1"),
        ("rouge-l-coco", {"rouge_detail": True}, "--rouge-detail is only for"),
        ("bleu-4", {"tokenizer": "spacy"}, "tokenizer"),
        ("bleu-4", {"dense": True}, "segments"),
    ],
)
def test_bad_settings_are_refused(metrics, settings, message):
    with pytest.raises(InputError, match=message):
        framejury.score(captions(2, 0), metrics, out="run", **settings)
    assert not Path("run").exists()


def test_data_with_no_references_at_all_is_refused():
    with pytest.raises(InputError, match="--references FILE"):
        framejury.score([{"id": "a", "candidate": "a dog", "truth": "a cat"}], "bleu-4")


def test_a_folder_is_not_reused_for_more_rows():
    framejury.score(captions(3, 0), "bleu-1", out="run")
    with pytest.raises(InputError, match="differs in: the rows or their ground truth"):
        framejury.score(captions(4, 0), "bleu-1", out="run")


def test_a_folder_is_not_reused_for_another_tokenizer():
    framejury.score(captions(3, 0), "bleu-1", out="run")
    with pytest.raises(InputError, match="differs in: tok"):
        framejury.score(captions(3, 0), "bleu-1", out="run", tokenizer="whitespace")
