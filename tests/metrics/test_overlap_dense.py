"""The dense-captioning protocol, on videos worked by hand."""

import json
from pathlib import Path

import pytest
from pycocoevalcap.cider.cider import Cider

import framejury
from support.commands import figures


def dense(predictions, references, metrics="bleu-1", **settings):
    """Each video is a list of (start, end, text), written in ActivityNet's formats."""
    results = {v: [{"timestamp": [a, b], "sentence": text} for a, b, text in own] for v, own in predictions.items()}
    truth = {
        video: {"duration": 99, "timestamps": [[a, b] for a, b, _ in own], "sentences": [text for *_, text in own]}
        for video, own in references.items()
    }
    Path("ours.json").write_text(json.dumps({"version": "VERSION 1.0", "results": results}))
    Path("truth.json").write_text(json.dumps(truth))
    return framejury.score("ours.json", metrics, references="truth.json", dense=True, **settings)


def flags(run):
    return dict(zip(run.scores["id"], map(list, run.scores["flags"]), strict=True))


def test_a_prediction_is_paired_with_each_segment_that_it_overlaps():
    run = dense({"v": [(0, 10, "a b")]}, {"v": [(0, 10, "a b"), (0, 6, "a x"), (0, 4, "y z")]}, "bleu-1,rouge-l-coco")
    assert figures(run) == pytest.approx({"bleu-1": 3 / 4, "rouge-l-coco": (1 + 0.5) / 2})
    assert "|dense:tiou=0.5,first=100|" in run.to_dict()["signature"]


def test_an_iou_equal_to_the_threshold_does_not_pass():
    sides = {"v": [(0, 5, "a b")]}, {"v": [(0, 10, "a b")]}
    assert figures(dense(*sides)) == pytest.approx({"bleu-1": 0})
    assert figures(dense(*sides, tiou=0.499)) == pytest.approx({"bleu-1": 1})
    assert "|overlap:v2|" in dense(*sides).signature


def test_the_two_ends_of_the_thresholds_range():
    assert figures(dense({"v": [(0, 5, "a")]}, {"v": [(7, 9, "a")]}, tiou=0)) == pytest.approx({"bleu-1": 1})
    run = dense({"v": [(0, 5, "a")]}, {"v": [(0, 5, "a")]}, tiou=1)
    assert figures(run) == pytest.approx({"bleu-1": 0})
    assert any("No segment passes --tiou 1" in warning for warning in run.to_dict()["warnings"])


def test_several_thresholds_are_scored_apart_and_averaged(cli):
    ours, theirs = ["a b c d", "e f g h"], ["a b c d", "e f g x"]
    sides = {"v": [(0, 8, ours[0]), (20, 24, ours[1])]}, {"v": [(0, 10, theirs[0]), (20, 30, theirs[1])]}
    said = dict(enumerate([text] for text in ours))
    both, first = (Cider().compute_score({0: theirs[:1], 1: [text]}, said)[0] for text in (theirs[1], "abc123"))
    # The IoUs are 0.8 and 0.4: both pass 0.3, the first passes 0.5 and 0.7, and none passes 0.9.
    expected = {"bleu-1": (7 / 8 + 2 * 4 / 8) / 4, "cider-d": (both + 2 * first) / 4}
    run = dense(*sides, "bleu-1,cider-d", tiou=[0.3, 0.5, 0.7, 0.9])
    assert figures(run) == pytest.approx(expected)
    assert "|dense:tiou=0.3+0.5+0.7+0.9,first=100|" in run.signature

    words = "ours.json", "--references", "truth.json", "--dense", "--tiou", "0.9,0.3", "--tiou", "0.5, 0.7,.3"
    document = json.loads(cli("score", *words, "--metric", "bleu-1,cider-d", "-o", "run", "--json").stdout)
    assert (document["signature"], document["results"]) == (run.signature, run.to_dict()["results"])
    assert framejury.replay("run").ok
    assert cli("check", *words, "--for", "score").exit_code == 0
    assert cli("check", *words, "--tiou", "2", "--for", "score").exit_code == 2


def test_a_video_with_one_pair_keeps_the_protocols_cider_of_0_with_a_warning():
    videos = {"one": [(0, 5, "a b c d")], "two": [(0, 5, "a b c d"), (5, 9, "e f g h")]}
    run = dense(videos, videos, "cider-d")
    assert figures(run) == pytest.approx({"cider-d": (0 + 10) / 2})
    assert any("In 1 video, such as 'one'" in warning for warning in run.to_dict()["warnings"])


def test_a_video_pools_its_pairs_and_videos_are_averaged():
    run = dense(
        {"v": [(0, 5, "a b c"), (5, 9, "x")], "w": [(0, 5, "a")]},
        {"v": [(0, 5, "a b c"), (5, 9, "y")], "w": [(0, 5, "a")]},
    )
    assert figures(run) == pytest.approx({"bleu-1": (3 / 4 + 1) / 2})


def test_an_unmatched_prediction_is_scored_against_nonsense():
    run = dense({"v": [(0, 5, "a b c"), (50, 60, "a b c")]}, {"v": [(0, 5, "a b c")]})
    assert figures(run) == pytest.approx({"bleu-1": 3 / 6})
    assert flags(run) == {"v": ["unmatched-prediction"]}


def test_a_video_with_no_prediction_scores_0():
    truth = {video: [(0, 5, "a b")] for video in ("v", "empty", "absent")}
    run = dense({"v": [(0, 5, "a b")], "empty": []}, truth, "bleu-1,rouge-l-coco,sacrebleu", missing="empty")
    assert figures(run) == pytest.approx({"bleu-1": 1 / 3, "rouge-l-coco": 1 / 3, "sacrebleu": 0})
    assert flags(run) == {"v": [], "empty": ["no-prediction"], "absent": ["no-prediction"]}


def test_only_the_first_100_predictions_count():
    run = dense({"v": [(0, 5, "a")] * 99 + [(0, 5, "x")] * 5}, {"v": [(0, 5, "a")]})
    assert figures(run) == pytest.approx({"bleu-1": 0.99})
    assert flags(run) == {"v": ["too-many-predictions"]}


def test_a_segment_with_no_times_is_refused():
    row = {"id": "v", "segments": ["a"], "reference_segments": [{"start": 0, "end": 5, "text": "a"}]}
    with pytest.raises(framejury.InputError, match=r"id 'v' .* has a segment with no times"):
        framejury.score([row], "bleu-1", dense=True)


def test_non_ascii_becomes_spaces_only_in_english():
    sides = {"v": [(0, 5, "naïve")]}, {"v": [(0, 5, "na ve")]}
    assert figures(dense(*sides)) == pytest.approx({"bleu-1": 1})
    korean = {"v": [(0, 5, "고양이가 잔다")]}
    assert figures(dense(korean, korean)) == pytest.approx({"bleu-1": 1})
