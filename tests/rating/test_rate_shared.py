"""`rate --per-item`: any number of raters share one sample."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from framejury.data.ratings import read_ratings
from framejury.rating import progress
from framejury.rating.progress import Link
from framejury.rating.ratings_file import RatingsFile
from framejury.rating.server import application
from framejury.rating.study import prepare
from support.commands import write_rows
from support.rating_server import get


@contextmanager
def shared(ids, per_item):
    rows = [{"id": n, "candidate": f"text {n}", "reference": "b"} for n in range(ids)]
    study = prepare([str(write_rows("rows.jsonl", rows))], None, None, 0, per_item=per_item)
    with RatingsFile(Path("r.csv"), study) as ratings_file:
        state = progress.progress_of(study, ratings_file, Link.of(ratings_file.path, study))
        yield application(study, ratings_file, "", "T", {"localhost"}, state).test_client
        state.report_all()


def answer(client, view, questions=5):
    body = {"rater": view["rater"], "page": view["page"], "answers": dict.fromkeys(range(questions), 2)}
    assert client.post("/T/api/answers", json=body).status_code == 200


def after(client, view):
    """As the button Next does."""
    return get(client, view["rater"], page=view["page"] + 1 if view["page"] + 1 < view["total"] else "end")


def work(client, rater, pages=99):
    view = get(client, rater)
    while view["page"] is not None and (pages := pages - 1) >= 0:
        answer(client, view)
        view = after(client, view)
    return view


def raters_of_each():
    return Counter(read_ratings("r.csv").groupby(["id", "metric"])["rater"].nunique())


def test_raters_at_once_give_each_item_three_ratings_and_all_are_told_that_they_are_done(caplog):
    with shared(8, 3) as client, ThreadPoolExecutor(7) as pool:
        ends = list(pool.map(lambda rater: work(client(), rater), "ABCDEFG"))
    assert raters_of_each() == {3: 40}
    assert [(end["total"] - end["done"], end["skipped"]) for end in ends] == [(0, [])] * 7
    assert "Every item has its 3 raters" in caplog.text


def test_a_page_that_is_skipped_or_abandoned_goes_to_another_rater(monkeypatch, caplog):
    with shared(4, 1) as new:
        client = new()
        answer(client, after(client, get(client, "Ann")), questions=2)  # she skips one, and walks away from the next
        assert work(client, "Bo")["done"] == 3
        assert get(client, "Ann", page=1)["skipped"] == [1]
        monkeypatch.setattr(progress, "monotonic", lambda: float("inf"))
        assert work(client, "Bo")["done"] == 4
        end = get(client, "Ann")
        assert (end["page"], end["total"] - end["done"], end["skipped"]) == (None, 0, [])
    assert "unfinished" not in caplog.text


def test_a_raters_page_numbers_outlast_a_restart(caplog):
    with shared(6, 2) as new:
        for rater in ("Ann", "Bo"):
            work(new(), rater, pages=2)
        waiting = get(new(), "Cy")
    assert "still lack their 2 raters: 4 of 6. Pages left to rate: 8." in caplog.text
    with shared(6, 2) as new:
        answer(new(), waiting)
        ratings = read_ratings("r.csv")
        assert {f"text {one}" for one in ratings["id"][ratings["rater"] == "Cy"]} == {waiting["cards"][0]["text"]}
        for rater in ("Ann", "Bo", "Cy"):
            work(new(), rater)
    assert raters_of_each() == {2: 30}
