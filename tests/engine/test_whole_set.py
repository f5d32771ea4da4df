"""Every system is held to one test set, and gains nothing by leaving rows out."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx

import framejury
from fixtures.make_format_1 import FORMAT_1, answer
from framejury import InputError
from framejury.schemas.versions import NEWEST
from support.browser import browser, server  # noqa: F401
from support.commands import figures, read_rows, write_rows
from support.pages import show, texts  # noqa: F401


def rows(ids, text="a cat", **more):
    return [{"id": n, "candidate": text, **more} for n in ids]


def references(count, **more):
    return [{"id": n, "reference": "a cat", **more} for n in range(count)]


def score(data, truth=None, **more):
    return framejury.score(data, "rouge-1", references=truth, **{"out": "run", "overwrite": True} | more)


def by_system(run, field="value"):
    return {result["system"]: result[field] for result in run.to_dict()["results"]}


def paper(*runs):
    framejury.report(list(runs), out="table.md", overwrite=True)
    return Path("table.md").read_text("utf-8").split("## Methods")


def test_up_to_one_row_in_twenty_counts_as_empty_and_more_need_a_choice(cli):
    run = score(rows(range(19)), references(20))
    assert (figures(run), figures(run, "total")) == ({"rouge-1": approx(0.95)}, {"rouge-1": 20})
    assert sum("no row for 1 of 20 ids, such as '19'. Those rows count as empty" in w for w in run.warnings) == 1
    words = [write_rows("ours.jsonl", rows(range(18))), "--references", write_rows("truth.jsonl", references(20))]
    refused = cli("score", *words, "--metric", "rouge-1", "-o", "cli")
    assert refused.exit_code == 2 and "--missing empty" in refused.stderr and "--missing skip" in refused.stderr
    assert cli("check", *words, "--for", "score").exit_code == 1
    assert cli("score", *words, "--metric", "rouge-1", "-o", "cli", "--missing", "empty").exit_code == 0
    assert [row["value"] for row in read_rows("cli/scores.jsonl")] == [1] * 18 + [0] * 2


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["a cat", "a dog", "no"]), min_size=40, max_size=40), st.integers(1, 3))
def test_deleting_its_worst_rows_never_raises_a_systems_figure(texts, lost):
    whole = [{"id": n, "candidate": text} for n, text in enumerate(sorted(texts))]  # the best first
    data = {"whole": whole, "part": whole[:-lost]}
    if lost > 2:
        with pytest.raises(InputError, match="--missing"):
            score(data, references(40))
    else:
        found = by_system(score(data, references(40)))
        assert found["part"] <= found["whole"]


def test_with_no_references_file_an_empty_row_has_the_truth_of_another_system():
    own = {"reference": "a cat", "level": "clip", "group": "g"}
    data = {"all": rows(range(4), **own), "half": rows(range(2), **own)}
    with pytest.raises(InputError, match="System 'half' has no row for 2 of 4 ids"):
        score(data)
    run = score(data, missing="empty")
    assert (by_system(run), by_system(run, "groups")) == ({"all": 1, "half": 0.5}, {"all": 1, "half": 1})


def test_the_test_set_is_the_splits_that_are_touched_and_limit_shortens_it():
    truth = [row | {"split": "test" if row["id"] < 4 else "train"} for row in references(10)]
    assert figures(score(rows(range(2)), truth, missing="empty"), "total") == {"rouge-1": 4}
    assert figures(score(rows(range(2)), truth, limit=2), "total") == {"rouge-1": 2}
    with pytest.raises(InputError, match="2 of 4 ids"):
        score(rows(range(2)), truth, limit=100)


def test_coco_results_set_their_own_test_set():
    Path("ours.json").write_text('[{"image_id": 1, "caption": "a cat"}, {"image_id": 2, "caption": "a cat"}]')
    Path("less.json").write_text('[{"image_id": 1, "caption": "a cat"}]')
    assert figures(score("ours.json", references(10)), "total") == {"rouge-1": 2}
    with pytest.raises(InputError, match="'less' has no row for 1 of 2 ids"):
        score(["ours.json", "less.json"], references(10))


def test_skip_leaves_out_rows_on_both_sides_and_every_table_says_so():
    run = score({"ours": rows([*range(150), "stray"])}, references(1000), missing="skip")
    assert figures(run, "total") == {"rouge-1": 150} and any("'stray'" in warning for warning in run.warnings)
    assert all("ours has 150 of 1,000" in part for part in paper("run"))
    with pytest.raises(InputError, match="'stray' is not in the references"):
        score({"ours": rows([1]), "other": rows(["stray"])}, references(3), missing="skip")


def test_systems_are_ranked_on_the_ids_that_they_share():
    # On ids 0 and 1, 'all' has 1 and 'easy' has 0.8. Over its own rows, 'all' has 0.5.
    data = {"all": rows([0, 1]) + rows([2, 3], "dog"), "easy": rows([0, 1], "a cat sits")}
    score(data, references(4), missing="skip")
    table, _ = paper("run")
    assert "| all | **50.0**" in table and "| easy | _80.0_" in table and "easy has 2 of 4" in table
    compared = framejury.compare("run").to_dict()
    assert compared["results"][0]["value"] == approx(-0.2) and "easy has 2 of 4 ids" in compared["notes"][-1]
    for name, own in data.items():
        score({name: own}, references(4), missing="skip", out=name)
    compared = framejury.compare("all", "easy").to_dict()
    assert compared["results"][0]["value"] == approx(-0.2) and "in B, easy has 2 of 4 ids" in compared["notes"][-1]
    assert "**80.0**" not in paper("all", "easy")[0]


def test_a_judge_run_and_a_system_that_is_added_to_it_follow_the_rule(server, judge):
    server.judge = lambda seen: True
    with pytest.raises(InputError, match="--missing"):
        judge("support", rows([0]), references=references(4))
    assert not server.requests
    old = judge("support", {"all": rows(range(4))}, references=references(4), out="old")
    again = {"data": {"mine": rows([0])}, "api_base": server.url, "out": "new", "overwrite": True}
    with pytest.raises(InputError, match="'mine' has no row for 3 of 4 ids"):
        framejury.rejudge(old, **again)
    assert by_system(framejury.rejudge(old, missing="empty", **again), "total") == {"all": 4, "mine": 4}
    assert by_system(framejury.rejudge(old, missing="skip", **again), "total") == {"all": 4, "mine": 1}
    assert "mine has 1 of 4" in paper("new")[0]


@pytest.mark.parametrize(
    ("protocol", "file", "lacking", "metric", "worst"),
    [
        ("caption-matching", "captions", "sign", "frame-accuracy", 0),
        ("support", "texts", "007", "support", 0),
        ("pairwise", "texts", "007", "win-rate", 0),
        ("likert", "clips", "007", "relevance", 1),
    ],
)
def test_a_lacking_row_scores_worst_with_no_call(server, judge, protocol, file, lacking, metric, worst):
    server.judge = (lambda seen: seen.schema["properties"]["answer"]["enum"][0]) if protocol == "pairwise" else answer
    run = judge(protocol, FORMAT_1 / "inputs" / f"{file}.jsonl", missing="empty", out="run")
    own = f"id == '{lacking}' and system == 'weak'"
    assert run.scores.query(own).set_index("metric")["value"].to_dict()[metric] == worst
    assert run.votes.query(own).empty and framejury.replay(run).ok


def test_an_empty_row_is_refused_if_its_ground_truth_is_unknown(judge):
    truth = [{"id": 0, "reference": "a cat"}, {"id": 1, "note": "none yet"}]
    with pytest.raises(InputError, match=r"--missing skip.*For id '1': data, row 2: 'support' needs 'references'"):
        judge("support", rows([0]), references=truth, missing="empty")


@pytest.mark.parametrize(
    ("column", "values", "groups"),
    [
        ("video", ["/home/me/a.mp4", "/home/me/a.mp4", "b.mp4"], ["a", "a", "b"]),
        ("Video ID", [7, 7.0, None], ["7", "7", "2"]),
        ("video", ["a.mp4", "b.mp4", "c.mp4"], ["0", "1", "2"]),
    ],
)
def test_the_clips_of_one_video_are_one_group(column, values, groups):
    data = [row | {column: value} for row, value in zip(rows(range(3), reference="a cat"), values, strict=True)]
    assert figures(score(data), "groups") == {"rouge-1": len(set(groups))}
    assert [row["group"] for row in read_rows("run/scores.jsonl")] == groups
    assert figures(score([row | {"group": row["id"]} for row in data]), "groups") == {"rouge-1": 3}


def test_videos_of_one_name_in_two_folders_are_two_groups():
    data = [row | {"video": f"{row['id'] // 2}/clip.mp4"} for row in rows(range(4), reference="a cat")]
    assert figures(score(data), "groups") == {"rouge-1": 2}


def test_the_terminal_a_plot_and_the_page_say_how_much_of_the_test_set_a_system_has(cli, show):
    # On ids 0 and 1, 'all' has 1 and 'easy' has 0.8. Over its own rows, 'all' has 0.5.
    write_rows("all.jsonl", rows([0, 1]) + rows([2, 3], "dog"))
    write_rows("easy.jsonl", rows([0, 1], "a cat sits"))
    words = ["--references", write_rows("truth.jsonl", references(4)), "--metric", "rouge-1", "--missing", "skip"]
    lines = cli("score", "all.jsonl", "easy.jsonl", *words, "-o", "run").stdout.splitlines()
    assert [line.split()[1] for line in lines if "2 of 4" in line] == ["easy"]
    replayed = cli("replay", "run")
    assert replayed.exit_code == 0 and "2 of 4" in replayed.stdout
    assert "2 of 4 ids" in framejury.report("run", "plot.svg").read_text("utf-8")
    page = show(Path("run"))
    assert (texts(page, "b.best"), texts(page, "td small.bad")) == (["0.500"], ["2 of 4 ids"])


def test_two_judges_rank_systems_on_the_ids_that_they_share(server, judge):
    server.judge = lambda seen: "cat" in seen.tagged("claim")
    data = {"all": rows([0, 1]) + rows([2, 3], "a dog"), "easy": rows([0, 1], "A cat. A cat sits. A dog.")}
    runs = [judge("support", data, model, references=references(4), missing="skip", out=model) for model in "ab"]
    assert framejury.compare(*runs).to_dict()["rankings"][0]["a"] == [["all"], ["easy"]]


@pytest.mark.parametrize("written", [[], [{"id": 1, "captions": []}]])
def test_a_row_with_no_captions_and_no_times_weighs_as_its_systems_other_rows(server, judge, written):
    server.judge = lambda seen: "A"  # right for one frame of three
    truth = [{"id": n, "video": str(FORMAT_1 / "inputs" / "fade.mp4")} for n in range(2)]
    data = [{"id": 0, "captions": ["Red.", "Green.", "Blue."]}, *written]
    run = judge("caption-matching", data, references=truth, missing="empty", out="run")
    assert figures(run)["frame-accuracy"] == approx(1 / 6) and framejury.replay(run).ok


def test_rejudge_groups_an_old_runs_clips_by_video_and_compare_follows(server):
    server.judge = answer
    old = FORMAT_1 / "runs" / "likert"
    assert len({row["group"] for row in read_rows(old / "scores.jsonl")}) == 3
    settings = {"api_base": server.url, "missing": "skip"}
    new = framejury.rejudge(old, media_root=FORMAT_1 / "inputs", out="new", **settings)
    assert set(new.scores["group"]) == {"fade"}
    assert {one["groups"] for one in framejury.compare(old, new).to_dict()["results"] if "p_value" in one} == {1}
    unknown = framejury.rejudge(FORMAT_1 / "runs" / "support", out="texts", **settings)
    assert any("which video a row is from" in warning for warning in unknown.warnings)


def test_rejudge_asks_about_an_old_text_run_whose_ids_look_like_clips(server, judge, cli):
    server.judge, clips = lambda seen: True, ["v1_0", "v1_1", "v2_0"]
    with pytest.MonkeyPatch.context() as older:
        older.delitem(NEWEST, "verdicts")  # as a release that did not group by video
        judge("support", rows(clips, reference="a cat"), out="old")
    server.requests.clear()
    words = ["rejudge", "old", "-m", "hosted_vllm/new", "--api-base", server.url, "-o"]
    stopped = cli(*words, "none")
    assert stopped.exit_code == 2 and "--group-by prefix" in stopped.output and not server.requests
    for by, groups in {"prefix": {"v1", "v2"}, "id": set(clips)}.items():
        assert "which video" not in cli(*words, by, "--group-by", by).output
        assert {row["group"] for row in read_rows(f"{by}/scores.jsonl")} == groups


@pytest.mark.parametrize("line", ["a cat, sitting (video{})", "a cat, sitting [{}]"])
def test_an_id_at_the_end_of_a_line_is_never_scored_as_text(line):
    Path("ours.txt").write_text("".join(line.format(n) + "\n" for n in (7, 5, 6)))
    Path("plain.txt").write_text("a cat, sitting\n" * 3)
    with pytest.raises(InputError, match=r"end in ids.*--format id-tab-text"):
        score("ours.txt", "plain.txt")
    with pytest.raises(InputError, match="not in the references"):
        score("ours.txt", "plain.txt", format="id-tab-text")
    truth = [{"id": f"video{n}" if "video" in line else n, "reference": "a cat, sitting"} for n in (5, 6, 7)]
    assert figures(score("ours.txt", truth, format="id-tab-text")) == {"rouge-1": 1}
    assert figures(score("ours.txt", "plain.txt", format="lines")) == {"rouge-1": approx(6 / 7)}
