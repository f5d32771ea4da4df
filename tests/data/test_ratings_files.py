"""Ratings as spreadsheets and rating tools save them."""

import json
from pathlib import Path

import pandas as pd
import pytest

import framejury
from framejury.data.ratings import Mapped, read_ratings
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
    assert "1 rejected" in warned
    found, warned = read(MTURK, value="Answer.fluent")
    assert found == [("h1", "", "A", 4), ("h1", "", "C", 5)] and "each HIT" in warned
    assert set(read_ratings("ratings.csv").system) == {"ours"}


def test_label_studio_csv():
    assert read(STUDIO, id="clip")[0] == STUDIO_READ
    found, warned = read(STUDIO, value="stars")
    assert found == [("11", "", "7", 4), ("11", "", "8", 5)] and "number for the task" in warned
    assert "not read as ratings: side" in read(STUDIO.replace("Right", "Left"), id="clip")[1]


@pytest.mark.parametrize("path", ["clip", "data.clip"])
def test_label_studio_json(path):
    def annotation(rater, stars, side, cancelled=False):
        values = {"stars": {"rating": stars}, "side": {"choices": [side]}, "note": {"text": ["Fine."]}}
        result = [{"from_name": name, "value": value} for name, value in values.items()]
        return {"id": 1, "completed_by": rater, "was_cancelled": cancelled, "result": result}

    annotations = [annotation(7, 4, "Left"), annotation({"id": 8}, 5, "Right"), annotation(9, 1, "Left", True)]
    found, warned = read([{"id": 11, "data": {"clip": "v1"}, "annotations": annotations}], "tasks.json", id=path)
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
    assert "'Ann' and 'ann' count as two raters" in read("id,rater,value\nx,Ann,1\ny,ann,2\n")[1]
