"""Ratings as spreadsheets and rating tools save them."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

import framejury
from framejury.data.ratings import Mapped, read_ratings, weights_of
from framejury.schemas.errors import InputError

MTURK = """HITId,WorkerId,AssignmentStatus,Input.video,Input.system,Answer.fluent,Answer.true
h1,A,Approved,v1,ours,4,1
h1,B,Rejected,v1,ours,1,1
h1,C,Submitted,v1,ours,5,0
"""
STUDIO = """annotation_id,annotator,clip,id,lead_time,stars,side
1,7,v1,11,4.2,"[{""rating"":4}]",Left
2,8,v1,11,5.0,"[{""rating"":5}]",Right
3,9,v1,11,0.4,,
"""
STUDIO_READ = [
    ("v1", "side", "7", "left"), ("v1", "side", "8", "right"), ("v1", "stars", "7", 4), ("v1", "stars", "8", 5),
]  # fmt: skip


def read(content, name="ratings.csv", **columns):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    warnings = []
    found = read_ratings(Mapped(name, columns), warnings)
    return sorted(zip(found.id, found.metric, found.rater, found.value, strict=True)), " ".join(warnings)


def test_mturk_without_rejected_work():
    found, warned = read(MTURK, id="Input.video")
    assert found == [("v1", "fluent", "A", 4), ("v1", "fluent", "C", 5), ("v1", "true", "A", 1), ("v1", "true", "C", 0)]
    assert "1 assignment that you rejected" in warned
    found, warned = read(MTURK, value="Answer.fluent")
    assert found == [("h1", "", "A", 4), ("h1", "", "C", 5)] and "each HIT" in warned
    assert set(read_ratings("ratings.csv").system) == {"ours"}


def test_label_studio_csv():
    assert read(STUDIO, id="clip")[0] == STUDIO_READ
    found, warned = read(STUDIO, value="stars")
    assert found == [("11", "", "7", 4), ("11", "", "8", 5)] and "number for the task" in warned
    assert ("v1", "side", "8", "left") in read(STUDIO.replace("Right", "Left"), id="clip")[0]


@pytest.mark.parametrize("path", ["clip", "data.clip"])
def test_label_studio_json(path):
    def annotation(rater, stars, side, cancelled=False):
        values = {"stars": {"rating": stars}, "side": {"choices": [side]}, "note": {"text": ["Fine."]}}
        result = [{"from_name": name, "value": value} for name, value in values.items()]
        return {"id": 1, "completed_by": rater, "was_cancelled": cancelled, "result": result}

    annotations = [annotation(7, 4, "Left"), annotation({"id": 8}, 5, "Right"), annotation(9, 1, "Left", True)]
    found, warned = read(
        [{"id": 11, "data": {"clip": "v1", "value": 3}, "annotations": annotations}], "tasks.json", id=path
    )
    assert found == STUDIO_READ and "1 cancelled" in warned


def test_paths_reach_into_rows():
    rows = [{"id": 9, "of": {"clip": "v1"}, "who": who, "marks": [mark, 0]} for who, mark in [("A", 4), ("B", 5)]]
    columns = {"id": "of.clip", "rater": "who", "value": "marks[0]"}
    assert read(rows, "r.json", **columns)[0] == [("v1", "", "A", 4), ("v1", "", "B", 5)]
    for wrong, words in [
        ({"value": "marks"}, r"entry 1: 'marks' holds \[4, 0\]"),
        ({"id": "of.video"}, "entry 1: the path 'of.video' matches nothing. What is there: id, of.clip"),
        ({"raters": "who"}, "no such field"),
    ]:
        with pytest.raises(InputError, match=words):
            read(rows, "r.json", **columns | wrong)


def test_columns_are_for_the_human_file_where_there_is_one():
    judge = pd.DataFrame({"id": list("abcd"), "rater": "judge", "value": [1, 2, 3, 4]})
    people = pd.DataFrame({"clip": list("abcd"), "Ann": [1, 3, 2, 4]})
    results = framejury.reliability(judge, human=people, columns={"id": "clip"}).to_dict()["results"]
    assert next(r["value"] for r in results if r["metric"] == "pearson") == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("text", "ids", "warning"),
    [
        ("id,a,b\nx,1,2\nTOTAL:,1,2\nMean,1,2\n", {"x"}, "line 4: the row 'Mean'"),
        ("system,id,a,b\ns,x,1,2\nAverage,,1,2\n", {"x"}, "the row 'Average'"),
        ("id,rater,value\nx,a,1\nx,b,2\nTotal,,3\n", {"x"}, "the row 'Total'"),
        ("id,a,b\nMean,1,2\nx,1,2\n", {"Mean", "x"}, None),
        ("id,rater,value\nx,a,1\nmean,a,1\n", {"mean", "x"}, None),
        ("id,rater,value,shown\nx,a,1,s\ntotal,a,2,s\n", {"total", "x"}, None),
    ],
)
def test_a_last_row_that_sums_up_is_no_item(text, ids, warning):
    found, warned = read(text)
    assert {row[0] for row in found} == ids
    assert warning in warned if warning else not warned


def test_a_sheet_with_a_mean_column_and_row():
    pd.DataFrame({"id": ["x", "Mean"], "a": [1, 1], "b": [2, 2], "Average": [1.5, 1.5]}).to_excel("r.xlsx")
    warnings = []
    assert read_ratings("r.xlsx", warnings)[["id", "rater", "value"]].values.tolist() == [["x", "a", 1], ["x", "b", 2]]
    assert len(warnings) == 2


def test_a_yes_or_no_metric_is_not_left_out_for_its_name():
    found, warned = read("id,rater,clear,feedback\nx,a,yes,no\n")
    assert len(found) == 2 and not warned


def test_typed_sheets():
    found, warned = read("id,a,b,Notes\nx,\uff13\uff0e\uff15,2,checked\n")
    assert found == [("x", "", "a", 3.5), ("x", "", "b", 2)] and "'Notes' is left out" in warned


SCORES = {"p1": [4, 2, 3, 5, 1, 2], "p2": [5, 2, 1, 4, 2, 4], "p3": [3, 1, 2, 5, 4, 5]}
CLEAN = pd.DataFrame(SCORES, index=pd.Index([f"clip{n}" for n in range(6)], name="id"))
BY_PERSON = CLEAN.T.rename_axis("Name").reset_index()
LONG = CLEAN.reset_index().melt("id", var_name="annotator", value_name="stars")
STUDIO_ROWS = LONG.assign(annotation_id=range(18), video="/data/" + LONG.id + ".mp4")
QUALTRICS = """StartDate,Status,Duration (in seconds),ResponseId,clip0,clip1,clip2,clip3,clip4,clip5,T_Page Submit,arm
Start Date,Response Type,Duration (in seconds),Response ID,Good?,Good?,Good?,Good?,Good?,Good?,Timing,arm
{}
2026-03-01 09:00:00,1,9,R_0,1,1,1,1,1,1,2.2,1
2026-03-01 10:00:00,0,300,R_1,4,2,3,5,1,2,3.1,1
2026-03-01 11:00:00,0,240,R_2,5,2,1,4,2,4,4.7,2
2026-03-01 12:00:00,0,250,R_3,3,1,2,5,4,5,1.9,1
""".format(
    ",".join(
        f'"{{""ImportId"":""{name}""}}"'
        for name in ["startDate", "status", "duration", "_recordId", *(f"QID{n}" for n in range(7)), "arm"]
    )
)


def form(**before):
    times = [f"2026/03/0{day} 9:15:02 AM GMT+1" for day in (1, 2, 3)]
    return pd.DataFrame({"Zeitstempel": times, **before}).join(BY_PERSON.drop(columns="Name"))


def alpha(cli, table, *options):
    """The first figure of agreement, or else the refusal."""
    text = table if isinstance(table, str) else table.to_csv(index=table.index.name == "id")
    Path("r.csv").write_text(text, encoding="utf-8")
    done = cli("reliability", "r.csv", "--json", *options)
    return done.output if done.exit_code else [r["value"] for r in json.loads(done.stdout)["results"]]


@pytest.mark.parametrize(
    "table",
    [
        CLEAN.rename(columns={"p2": "SD", "p3": "Max"}),
        CLEAN.assign(mean_score=CLEAN.mean(axis=1).round(1), spread=CLEAN.std(axis=1).round(2)),
        CLEAN.assign(Summe=CLEAN.sum(axis=1), Median=CLEAN.median(axis=1)),
        CLEAN.assign(Mean=CLEAN.mean(axis=1).round())[["Mean", *SCORES]],
        CLEAN.assign(why=[f"it names {n} things" for n in range(6)]),
        QUALTRICS,
        form(),
        form(Username=["a@example.org", "b@example.org", "c@example.org"]),
        form().rename(columns=lambda name: f"How good? [{name}]" if "clip" in name else name),
        STUDIO_ROWS,
    ],
)
def test_only_the_ratings_are_read(cli, table):
    assert alpha(cli, table) == pytest.approx(alpha(cli, CLEAN))


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (CLEAN.assign(secs=[12, 40, 9, 31, 22, 18], frames=[90, 300, 120, 64, 88, 70]), []),
        (CLEAN.assign(wait=[1.2, 4.4, 3.1, 2.7, 1.9, 3.3]), []),
        (CLEAN.assign(duration=[3, 3, 4, 2, 5, 1]), []),
        (CLEAN.assign(gold=CLEAN.median(axis=1)), []),
        (CLEAN.assign(Mittel=(CLEAN.p1 + CLEAN.p2) / 2)[["p1", "p2", "Mittel", "p3"]], []),
        (CLEAN.assign(file=CLEAN.index + ".mp4"), []),
        (form(**{"Your name, please": ["Ann", "Bo", "Cy"], "Years": [31, 25, 47]}), []),
        (BY_PERSON.assign(Country=["NZ", "NZ", "DE"]), ["--column", "rater=Name"]),
        (STUDIO_ROWS.assign(model=["x", "y"] * 9), []),
    ],
)
def test_a_doubtful_column_is_asked_about_and_the_advice_works(cli, table, options):
    refusal = alpha(cli, table, *options)
    advice = shlex.split(re.search(r"add (--column .*?) \. ", refusal)[1])
    assert alpha(cli, table, *options, *advice) == pytest.approx(alpha(cli, CLEAN))


@pytest.mark.parametrize("names", ["p1,p2,duration", "*", "p*,duration"])
def test_the_columns_that_the_user_lists_are_ratings(cli, names):
    table = CLEAN.rename(columns={"p3": "duration"})
    assert alpha(cli, table, "--column", f"value={names}") == pytest.approx(alpha(cli, CLEAN))


def test_a_label_studio_choice_on_which_all_agree_is_kept():
    text = STUDIO_ROWS.assign(side=["Left", "Right"] * 9).to_csv(index=False)
    with pytest.raises(InputError, match="line 2: does 'side' hold ratings"):
        read(text)
    assert {row[1] for row in read(text, value="stars,side")[0]} == {"stars", "side"}
    assert {row[1] for row in read(text, skip="stars")[0]} == {"side"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("id,a,b\nx,A,A\ny,B,5\nz,B,B\n", "line 3: the rating '5' is a number"),
        ("id,a,b\nx,A,A\ny,B,B\nz,1,B\n", "line 4: the rating '1' is a number"),
        ("id,a,b\nx,yes,no\ny,no,3\nz,no,yes\n", "line 3: the rating '3' is a number"),
        ("id,rater,value\nx,Ann,1\ny,ann,2\n", r"'Ann' \(line 2\) and 'ann' \(line 3\) may be one rater"),
        (",".join(f"column{n}" for n in range(2000)) + "\n1\n", "ratings need 'id'"),
    ],
    ids=lambda text: text[:30],
)
def test_a_refusal_is_short_and_points_at_the_fault(text, words):
    with pytest.raises(InputError, match=words) as refusal:
        read(text)
    assert len(str(refusal.value)) < 600


def test_a_rater_named_sd_may_agree_with_the_mean():
    assert {row[2] for row in read("id,AK,JL,SD\nx,3,5,4\ny,2,2,2\nz,1,1,1\n")[0]} == {"AK", "JL", "SD"}


@pytest.mark.parametrize("option", [{"value": "p1,p22"}, {"skip": "p22"}])
def test_a_misspelt_column_in_a_list_is_refused(option):
    with pytest.raises(InputError, match="p22"):
        read(CLEAN.to_csv(), **option)


TWELVE = pd.concat([CLEAN, CLEAN.rename("{}b".format)])


@pytest.mark.parametrize(
    "extra",
    [{"No": range(1, 13)}, {"batch": 1}, {"arm": [1, 2] * 6}, {"p4": [1, 2] * 6}, {"Your gender?": [1, 2, 3] * 4}],
)
@pytest.mark.parametrize("key", ["id", "rater"])
def test_a_code_on_the_raters_scale_is_asked_about(extra, key):
    clean = TWELVE.rename_axis(key)
    with pytest.raises(InputError, match="add --column") as refusal:
        read(clean.assign(**extra).to_csv())
    [skip] = shlex.split(re.search(r"add --column (.*?) \. ", str(refusal.value))[1])
    assert read(clean.assign(**extra).to_csv(), skip=skip.removeprefix("skip="))[0] == read(clean.to_csv())[0]


def test_a_rater_who_uses_two_points_is_a_rater():
    assert len(read(TWELVE.assign(p4=[4, 5] * 6).to_csv())[0]) == 48


@pytest.mark.parametrize("asks", ["Rate clip {}", "{} is good?", "{}"])
def test_a_code_that_is_named_and_scaled_like_the_items_is_told_by_its_question(asks):
    titles = [asks.format(name) for name in ("dog", "cat", "fox", "owl")]
    lines = ["ResponseId,Q1,Q2,Q3,Q4,Q5", f"Response ID,Your age band?,{','.join(titles)}"]
    text = "\n".join([*lines, "R_1,3,4,2,3,5", "R_2,1,5,2,1,4", "R_3,4,3,1,2,5"])
    with pytest.raises(InputError, match=r"does 'Q1' hold ratings.* --column skip=Q1 "):
        read(text)
    assert len(read(text, skip="Q1")[0]) == 12 and len(read(text, value="Q*")[0]) == 15


def test_qualtrics_without_its_dates(cli):
    text = "".join(line.partition(",")[2] for line in QUALTRICS.splitlines(keepends=True))
    assert alpha(cli, text) == pytest.approx(alpha(cli, CLEAN))


@pytest.mark.parametrize("stray", ["inf", "-Infinity", "#DIV/0!", "?"])
def test_a_failed_calculation_is_no_side_of_a_comparison(stray):
    with pytest.raises(InputError, match=f"line 3: the rating '{re.escape(stray)}' is not a number"):
        read(f"id,a,b\nx,tie,1\ny,2,{stray}\nz,1,1\n")


@pytest.mark.parametrize(
    "text",
    [
        "id,rater,value,stratum,stratum_share\nx,a,1,few,0.2\ny,a,2,many,0.8\nz,a,4,many,0.8\n",
        "ID,Rater,Value,Stratum,Stratum Share\nx,a,1,few,0.2\ny,a,2,many,0.8\nz,a,4,many,0.8\n",
        "id,rater,value,stratum,stratum_share\nx,a,1,few,20%\ny,a,2,many ,80%\nz,a,4,many,80 %\n",
        "id,rater,fluency,stratum,stratum_share\nx,a,1,few,0.2\ny,a,2,many,0.8\nz,a,4,many,0.8\n",
        "id,Ann,stratum,stratum_share\nx,1,few,0.2\ny,2,many,0.8\nz,4,many,0.8\n",
    ],
)
def test_strata_weight_the_ratings_in_any_layout(text):
    Path("r.csv").write_text(text)
    ratings = read_ratings("r.csv")
    assert list(ratings.value) == [1, 2, 4]
    assert weights_of(ratings) == pytest.approx([0.6, 1.2, 1.2])  # 0.2, 0.8 / 2 and 0.8 / 2, with a mean of 1


def test_a_rating_with_no_stratum_is_pointed_at():
    with pytest.raises(InputError, match="line 3: each rating needs its 'stratum'"):
        read("id,rater,value,stratum,stratum_share\nx,a,1,few,0.2\ny,a,2,many,\n")


def test_strata_with_no_shares_are_told_and_numbered_raters_are_one():
    found, warned = read("id,rater,value,stratum\nx,7,1,few\ny,7.0,2,many\n")
    assert found == [("x", "", "7", 1), ("y", "", "7", 2)] and "not weighted" in warned
