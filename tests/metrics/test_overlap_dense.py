"""The dense-captioning protocol, on videos worked by hand."""

import json
import shutil
from pathlib import Path

import pytest
from pycocoevalcap.cider.cider import Cider

import framejury
from framejury.schemas.errors import InputError
from framejury.schemas.versions import NEWEST
from support.commands import figures

pytestmark = pytest.mark.usefixtures("shared_cache")


def write_predictions(path, predictions):
    results = {v: [{"timestamp": [a, b], "sentence": text} for a, b, text in own] for v, own in predictions.items()}
    Path(path).write_text(json.dumps({"version": "VERSION 1.0", "results": results}))
    return path


def write_truth(path, references):
    truth = {
        video: {"duration": 99, "timestamps": [[a, b] for a, b, _ in own], "sentences": [text for *_, text in own]}
        for video, own in references.items()
    }
    Path(path).write_text(json.dumps(truth))
    return path


def dense(predictions, references, metrics="bleu-1", second=None, **settings):
    """Each video is a list of (start, end, text), written in ActivityNet's formats."""
    files = [write_truth(path, own) for path, own in (("truth.json", references), ("second.json", second)) if own]
    ours = write_predictions("ours.json", predictions)
    return framejury.score(ours, metrics, references=files, dense=True, **settings)


def flags(run):
    return dict(zip(run.scores["id"], map(list, run.scores["flags"]), strict=True))


def test_a_prediction_is_paired_with_each_segment_that_it_overlaps():
    run = dense({"v": [(0, 10, "a b")]}, {"v": [(0, 10, "a b"), (0, 6, "a x"), (0, 4, "y z")]}, "bleu-1,rouge-l-coco")
    assert figures(run) == pytest.approx({"bleu-1": 3 / 4, "rouge-l-coco": (1 + 0.5) / 2})
    assert "|dense:tiou=0.5,first=1000|" in run.to_dict()["signature"]


def test_an_iou_equal_to_the_threshold_does_not_pass():
    sides = {"v": [(0, 5, "a b")]}, {"v": [(0, 10, "a b")]}
    assert figures(dense(*sides)) == pytest.approx({"bleu-1": 0})
    assert figures(dense(*sides, tiou=0.499)) == pytest.approx({"bleu-1": 1})
    assert "|overlap:v3|" in dense(*sides).signature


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
    assert "|dense:tiou=0.3+0.5+0.7+0.9,first=1000|" in run.signature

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


def test_the_nonsense_is_one_word_to_meteor():
    rows = [{"id": n, "candidate": "dogs bark", "references": [text]} for n, text in enumerate(["dogs bark", "qzx"])]
    run = dense({"v": [(0, 5, "dogs bark"), (50, 60, "dogs bark")]}, {"v": [(0, 5, "dogs bark")]}, "meteor")
    assert figures(run) == pytest.approx(figures(framejury.score(rows, "meteor")))


def test_a_video_with_no_prediction_scores_0():
    truth = {video: [(0, 5, "a b")] for video in ("v", "empty", "absent")}
    run = dense({"v": [(0, 5, "a b")], "empty": []}, truth, "bleu-1,rouge-l-coco,sacrebleu", missing="empty")
    assert figures(run) == pytest.approx({"bleu-1": 1 / 3, "rouge-l-coco": 1 / 3, "sacrebleu": 0})
    assert flags(run) == {"v": [], "empty": ["no-prediction"], "absent": ["no-prediction"]}


def test_only_the_first_1000_predictions_count():
    run = dense({"v": [(0, 5, "a")] * 999 + [(0, 5, "x")] * 5}, {"v": [(0, 5, "a")]})
    assert figures(run) == pytest.approx({"bleu-1": 0.999})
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


# METEOR is 1 for equal texts, and 0 for texts that share no word.
DOG, CAT, RAIN = "dogs bark", "cats sleep", "rain falls"


def soda(f, precision, recall):
    return pytest.approx({"soda-c": f, "soda-c-precision": precision, "soda-c-recall": recall})


def segments(f1, precision, recall):
    return pytest.approx({"segment-f1": f1, "segment-precision": precision, "segment-recall": recall})


def test_soda_matches_one_to_one_and_sorts_only_the_predictions():
    ours = {"v": [(10, 15, CAT), (0, 10, DOG), (0, 8, DOG)]}
    assert figures(dense(ours, {"v": [(0, 10, DOG), (10, 20, CAT)]}, "soda-c")) == soda(0.6, 1.5 / 3, 1.5 / 2)
    assert figures(dense(ours, {"v": [(10, 20, CAT), (0, 10, DOG)]}, "soda-c")) == soda(0.4, 1 / 3, 1 / 2)


def test_soda_puts_the_prediction_in_the_references_place():
    short, long = DOG, "dogs bark loudly outside"
    swapped = framejury.score([{"id": 1, "candidate": long, "references": [short]}], "meteor")
    assert figures(dense({"v": [(0, 9, short)]}, {"v": [(0, 9, long)]}, "soda-c")) == soda(
        *[figures(swapped)["meteor"]] * 3
    )


def test_segment_f1_comes_from_the_means_at_each_threshold():
    ours = {"v": [(0, 6, DOG), (50, 60, DOG)], "w": [(0, 10, DOG)]}
    truth = {"v": [(0, 10, CAT)], "w": [(0, 10, CAT), (20, 30, CAT)]}
    # At 0.3 and 0.5, precision and recall are both 3/4. At 0.7 and 0.9, they are 1/2 and 1/4, and F1 is 1/3.
    run = dense(ours, truth, "segment-f1")
    assert figures(run) == segments((3 / 4 + 1 / 3) / 2, 5 / 8, 1 / 2)
    assert "|segment-f1:tiou=0.3+0.5+0.7+0.9|dense:first=1000|" in run.signature
    assert figures(dense(ours, truth, "segment-recall", tiou=0.7)) == segments(1 / 3, 1 / 2, 1 / 4)


def test_two_annotations_of_a_video():
    ours = {"v": [(0, 10, DOG), (10, 20, CAT)]}
    first, second = {"v": [(0, 10, DOG)]}, {"v": [(0, 10, RAIN), (10, 20, CAT), (30, 40, RAIN)]}
    assert figures(dense(ours, first, "bleu-1", second)) == pytest.approx({"bleu-1": 4 / 6})
    assert figures(dense(ours, first, "soda-c", second)) == soda(2 / 3, 1 / 2, 1)
    assert figures(dense(ours, second, "soda-c", first)) == soda(2 / 3, 1 / 2, 1)
    assert figures(dense(ours, first, "segment-f1", second)) == segments(1, 1, 1)  # each from another annotation
    assert dense(ours, first, "bleu-1", first).signature == dense(ours, first).signature


def test_a_video_may_be_in_one_annotation_alone():
    videos = {"v": [(0, 10, DOG)], "w": [(0, 10, CAT)]}
    assert figures(dense(videos, {"v": videos["v"]}, "soda-c", {"w": videos["w"]})) == soda(1, 1, 1)


def test_rows_of_one_file_are_not_taken_for_annotations():
    truth = [{"id": "v", "reference_segments": [{"start": n, "end": 9, "text": DOG}]} for n in (0, 5)]
    with pytest.raises(framejury.InputError, match="id 'v' has another 'reference_segments'"):
        framejury.score(write_predictions("ours.json", {"v": [(0, 9, DOG)]}), "soda-c", references=truth, dense=True)


def test_no_prediction_and_no_overlap_score_0():
    truth = {video: [(0, 5, DOG)] for video in ("apart", "empty")}
    run = dense({"apart": [(7, 7, DOG)], "empty": []}, truth, "soda-c,segment-f1")
    assert list(figures(run).values()) == [0] * 6
    assert flags(run) == {"apart": [], "empty": ["no-prediction"]}


@pytest.mark.parametrize(
    ("ours", "first", "second", "message"),
    [
        ([(9, 2, DOG)], [(0, 5, DOG)], None, r"ours.json, video v: .* ends at 2, before it starts at 9"),
        ([(0, 5, DOG)], [(9, 2, DOG)], None, r"truth.json, video v: .* ends at 2, before it starts at 9"),
        ([(0, 5, DOG)], [(0, 5, DOG)], [(9, 2, DOG)], r"second.json, video v: .* ends at 2"),
        ([(0, 5, DOG)], [], None, r"truth.json, video v: .* is empty here"),
        ([(0, 5, DOG)], [(0, 5, DOG)], [], r"second.json, video v: .* is empty here"),
    ],
)
def test_bad_segments_are_refused_with_their_place(ours, first, second, message):
    good = {"good": [(0, 5, DOG)]}
    with pytest.raises(framejury.InputError, match=message):
        dense(good | {"v": ours}, good | {"v": first}, "segment-f1", None if second is None else good | {"v": second})


@pytest.mark.parametrize(
    "bad",
    [
        *(
            {"sentence": "a", "timestamp": span}
            for span in ([1], [1, 2, 3], 5, "12", [None, 2], ["x", 2], [[0, 1], [1, 2]])
        ),
        {"timestamp": [0, 1]},
    ],
)
def test_a_malformed_prediction_names_its_video(bad):
    good = {"sentence": "a", "timestamp": [0, 1]}
    Path("ours.json").write_text(json.dumps({"results": {"v_good": [good], "v_bad": [good, bad]}}))
    with pytest.raises(InputError, match=r"video v_bad (has the timestamp|needs a 'sentence')"):
        framejury.score("ours.json", "bleu-1", dense=True)


def test_times_written_as_text_are_ordered_as_numbers():
    said = [{"sentence": "b", "timestamp": ["10", "11"]}, {"sentence": "a", "timestamp": ["9", "10"]}]
    Path("ours.json").write_text(json.dumps({"results": {"v": said}}))
    run = framejury.score("ours.json", "rouge-l", references=[{"id": "v", "references": ["a b"]}])
    assert figures(run) == {"rouge-l": 1}


def test_sentences_and_timestamps_of_different_lengths_are_refused():
    Path("truth.json").write_text(json.dumps({"v": {"timestamps": [[0, 5]], "sentences": [DOG, CAT]}}))
    ours = write_predictions("ours.json", {"v": [(0, 5, DOG)]})
    with pytest.raises(framejury.InputError, match=r"video v needs .* a timestamp for each"):
        framejury.score(ours, "soda-c", references="truth.json", dense=True)


@pytest.mark.parametrize("name", ["soda-c", "segment-f1"])
def test_they_need_dense(name):
    with pytest.raises(framejury.InputError, match=f"{name} is for captions with times. Add --dense"):
        framejury.score([{"id": 1, "candidate": DOG, "references": [DOG]}], name)


def test_the_example_paper_and_the_commands_that_read_its_run(cli):
    examples = Path(__file__).parents[2] / "examples"
    shutil.copytree(examples / "activitynet", "activitynet")
    shutil.copy(examples / "dense-captions.toml", ".")
    assert cli("paper", "dense-captions.toml").exit_code == 0
    table = Path("runs/dense-captions/results.md").read_text()
    assert all(title in table for title in ("SODA-c", "segment-F1", "segment-precision", "CIDEr-D"))
    assert framejury.replay("runs/dense-captions/runs.zip").ok

    truth = {video: [(0, 10, DOG), (10, 20, CAT)] for video in "uvw"}
    dense(truth | {"w": [(0, 10, DOG)]}, truth, "soda-c,segment-f1", out="a")
    dense(truth, truth, "soda-c,segment-f1", out="b")
    compared = json.loads(cli("compare", "a", "b", "--json").stdout)["results"]
    differences = {row["metric"]: row["value"] for row in compared}
    assert (differences["soda-c"], differences["segment-f1"]) == pytest.approx((1 / 9, 1 / 11))
    assert cli("report", "a", "-o", "a.html").exit_code == 0


def test_compare_keeps_each_runs_own_thresholds(cli):
    sides = [{video: [(0, end, DOG)] for video in "uvw"} for end in (6, 10)]
    dense(*sides, "segment-f1", out="a")
    dense(*sides, "segment-f1", out="b", tiou=[0.3, 0.5, 0.7])
    compared = json.loads(cli("compare", "a", "b", "--json").stdout)["results"]
    f1 = next(row for row in compared if row["metric"] == "segment-f1")
    assert (f1["a"], f1["b"]) == pytest.approx((2 / 4, 2 / 3))


@pytest.mark.parametrize(("predictions", "corrected"), [(100, False), (101, True)])
def test_a_run_that_stopped_at_100_predictions_still_replays(monkeypatch, predictions, corrected):
    with monkeypatch.context() as patch:
        patch.setattr("framejury.metrics.overlap.dense.PREDICTIONS", 100)
        patch.setitem(NEWEST, "overlap", 2)
        dense({"v": [(0, 5, "a")] * (predictions - 1) + [(0, 5, "x")]}, {"v": [(0, 5, "a")]}, out="old")
    replayed = framejury.replay("old")
    assert replayed.ok
    assert ("another version of overlap" in json.dumps(replayed.to_dict())) == corrected
