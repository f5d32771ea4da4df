"""What commit e74cdd5 stored. Expected figures are the ones that it wrote or printed."""

import base64
import hashlib
import json
import re
import shutil
import zipfile
import zlib
from contextlib import closing
from pathlib import Path

import pytest

import framejury
from fixtures.make_format_1 import study
from fixtures.make_format_2 import BATCHES, CACHED, COMMANDS, FINISHED, FORMAT_2, KEY, RATINGS, answer, words
from support.batch_servers import BatchServer
from support.commands import read_rows, write_rows

FIGURES = json.loads((FORMAT_2 / "figures.json").read_text("utf-8"))
OWN_CODE = {"own-protocol": "mine.py:events", "one-class": "mine.py:one_class", "function": "backed.py:backed"}
# What tells one row of results from another.
LABELS = ("section", "metric", "about", "system", "baseline", "category", "rater", "among", "dataset")


@pytest.fixture(autouse=True)
def _inputs(_isolated, monkeypatch):
    """The user's folder, on a machine with an empty cache."""
    shutil.copytree(FORMAT_2 / "inputs", ".", dirs_exist_ok=True)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def copied(name):
    """A test never hands over the fixture itself, which a faulty reader could change."""
    source, copy = FORMAT_2 / name, Path(name)
    copy.parent.mkdir(exist_ok=True)
    return Path((shutil.copytree if source.is_dir() else shutil.copy)(source, copy))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stored(name, file="summary.json"):
    return json.loads((FORMAT_2 / "runs" / name / file).read_text("utf-8"))


def succeeded(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def assert_holds(now, then):
    """Each record has its stored fields and values. A later release may add fields."""
    assert len(now) == len(then) > 0
    for ours, theirs in zip(now, then, strict=True):
        close = {name: pytest.approx(value) if isinstance(value, float) else value for name, value in theirs.items()}
        assert {name: ours[name] for name in theirs} == close


def assert_same_values(now, then):
    """Intervals and tests are computed by today's methods, so only the figures themselves must agree."""

    def values(rows):
        return {tuple(map(row.get, LABELS)): row["value"] for row in rows if row["value"] is not None}

    found, expected = values(now), values(then)
    assert expected
    assert {labels: found.get(labels) for labels in expected} == pytest.approx(expected)


def shown(page):
    """The data that an HTML report holds."""
    packed = re.findall(r'id="(?:data|block-\d+)">(.*?)</script>', Path(page).read_text("utf-8"))
    return "".join(zlib.decompress(base64.b64decode(one)).decode() for one in packed)


def replies(folder):
    return {call["key"]: call["reply"]["text"] for call in read_rows(Path(folder, "calls.jsonl"))}


@pytest.mark.parametrize("name", FINISHED)
def test_a_run_replays_with_its_own_figures(name):
    run = copied(f"runs/{name}")
    replayed = framejury.replay(run).to_dict()
    assert (replayed["problems"], replayed["signature"]) == ([], stored(name)["signature"])
    assert_holds(replayed["results"], stored(name)["results"])
    assert contents(run) == contents(FORMAT_2 / run)


@pytest.mark.parametrize("name", OWN_CODE)
def test_a_run_replays_with_the_users_code(name, cli):
    assert succeeded(cli("replay", copied(f"runs/{name}"), "--protocol", OWN_CODE[name], "--json"))["problems"] == []


@pytest.mark.parametrize("name", FINISHED)
def test_a_run_is_compared_reported_and_exported_and_stays_unchanged(name, cli):
    run = copied(f"runs/{name}")
    if name != "generate":  # it has one system
        assert_same_values(succeeded(cli("compare", run, "--json"))["results"], FIGURES["compare"][name])
    for out in ("page.html", "table.tex"):
        succeeded(cli("report", run, "-o", out, "--json"))
    assert stored(name)["signature"] in shown("page.html")
    assert r"\begin{tabular}" in Path("table.tex").read_text("utf-8")
    assert framejury.export(run, "scores.csv") == len(read_rows(run / "scores.jsonl"))
    if (run / "votes.jsonl").exists():
        assert framejury.export(run, "votes.csv", table="votes") == len(read_rows(run / "votes.jsonl"))
    assert contents(run) == contents(FORMAT_2 / run)


def test_a_run_is_compared_with_its_rejudged_run():
    compared = framejury.compare(copied("runs/support"), copied("runs/rejudged"))
    assert_same_values(compared.to_dict()["results"], FIGURES["judge-change"])


@pytest.mark.parametrize("name", ["levels", "prisma-v1", "vdc-packed", "decoder"])
def test_a_run_is_rejudged_by_its_own_judge_with_no_server(name, cli):
    run = copied(f"runs/{name}")
    again = succeeded(cli("rejudge", run, "-m", "hosted_vllm/a", "-o", "again", "--json"))
    assert again["calls"]["sent"] == 0
    assert_same_values(again["results"], stored(name)["results"])
    assert contents(run) == contents(FORMAT_2 / run)


@pytest.mark.parametrize("name", ["levels", "priced", "own-protocol", "score", "curate", "prisma-v1"])
def test_repeating_a_finished_runs_command_buys_nothing(name, cli, server):
    run = copied(f"runs/{name}")
    command = COMMANDS[name].replace("prisma.v1", "prisma") + (" --missing skip" if name == "score" else "")
    again = succeeded(cli(*words(command, server.url), "-o", run, "--json"))
    assert server.requests == []
    assert_same_values(again["results"], stored(name)["results"])
    assert framejury.replay(run).ok


def test_a_finished_run_whose_clips_are_now_one_group_keeps_its_intervals_until_overwritten(cli, server):
    run = copied("runs/decoder")
    command = [*words(COMMANDS["decoder"], server.url), "-o", run, "--json"]
    refused = cli(*command)
    assert refused.exit_code == 2 and "would change the interval" in refused.output
    assert contents(run) == contents(FORMAT_2 / run)
    again = succeeded(cli(*command, "--overwrite"))
    assert server.requests == [] and {result["groups"] for result in again["results"]} == {1}
    assert_same_values(again["results"], stored("decoder")["results"])


def test_repeating_a_run_with_ties_keeps_its_figures(cli, server):
    run = copied("runs/panel")
    again = cli(*words(COMMANDS["panel"], server.url), "-o", run)
    assert (again.exit_code, server.requests) == (2, []) and "today's methods would change" in again.output
    assert (run / "summary.json").read_bytes() == (FORMAT_2 / run / "summary.json").read_bytes()


def test_a_stopped_run_asks_only_for_the_rest(cli, server):
    server.judge, run = answer, copied("runs/stopped")
    paid, whole = replies(run), replies(FORMAT_2 / "runs/levels")
    finished = succeeded(cli(*words(COMMANDS["levels"], server.url), "-o", run, "--json"))
    assert (len(paid), len(server.requests)) == (3, len(whole) - 3)
    assert_same_values(finished["results"], stored("levels")["results"])
    assert framejury.replay(run).ok


@pytest.mark.parametrize("name", CACHED)
def test_a_cache_serves_the_same_command_with_no_request(name, cli, server):
    """The server has another port now. A reply that names no address belongs to the first that asks for it."""
    shutil.unpack_archive(FORMAT_2 / "cache.zip", "cache")
    succeeded(cli(*words(COMMANDS[name], server.url), "--cache", "cache", "-o", "new", "--json"))
    assert server.requests == []
    assert sorted(replies("new").values()) == sorted(replies(FORMAT_2 / "runs" / name).values())
    assert framejury.replay("new").ok


@pytest.mark.parametrize(("name", "like"), [("open-batch", "prisma"), ("in-cache", "priced")])
def test_an_open_batch_job_is_collected_and_not_bought_again(name, like):
    shutil.unpack_archive(FORMAT_2 / "batch/cache.zip", "cache")
    copied("runs/open-batch")
    held = json.loads((FORMAT_2 / "batch/server.json").read_text("utf-8"))[name]
    bought = {line["custom_id"] for file in held["files"].values() for line in file}
    with closing(BatchServer()) as server:
        server.judge, server.files, server.jobs = answer, held["files"], held["jobs"]
        run = framejury.run(**BATCHES[name], api_base=server.url, batch=True, cache="cache")
    assert not bought & {line["custom_id"] for line in server.batched} and server.requests == []
    assert len(bought) + len(server.batched) == len(replies(FORMAT_2 / "runs" / like))
    assert {job["status"] for job in server.jobs.values()} == {"completed"}
    assert_same_values(run.to_dict()["results"], stored(like)["results"])
    assert framejury.replay(run).ok


def test_a_papers_zip_replays_and_its_runs_open(cli):
    paper = copied("paper")
    replayed = succeeded(cli("replay", paper / "runs.zip", "--json"))
    assert replayed["problems"] == []
    for name in ("Everyday-score", "Everyday-support"):
        summary = json.loads(zipfile.Path(paper / "runs.zip", f"{name}/summary.json").read_text("utf-8"))
        assert_holds(framejury.replay(paper / "runs.zip" / name).to_dict()["results"], summary["results"])
        assert succeeded(cli("compare", paper / "runs.zip" / name, "--json"))["results"]
        assert summary["signature"] in shown(framejury.report(paper / "runs.zip" / name, f"{name}.html"))
    assert contents(paper) == contents(FORMAT_2 / paper)


def test_a_papers_file_runs_again_from_the_replies_in_its_zip(cli, server):
    file = Path("paper.toml")
    file.write_text(re.sub(r'http://[^"]+', server.url, file.read_text()))
    succeeded(cli("cache", "import", copied("paper/runs.zip") / "Everyday-support", "--json"))
    succeeded(cli("paper", file, "-o", "new", "--json"))
    assert server.requests == []
    assert all(figure in Path("new/results.md").read_text("utf-8") for figure in ("33.3", "37.8", "335.2", "120.6"))


@pytest.mark.parametrize("table", ["results.md", "results.tex"])
def test_an_edited_figure_in_a_papers_table_fails_replay(table, cli):
    with zipfile.ZipFile(FORMAT_2 / "paper/runs.zip") as old, zipfile.ZipFile("runs.zip", "w") as new:
        assert b"335.2" in old.read(table)
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"335.2", b"353.2") if name == table else old.read(name))
    result = cli("replay", "runs.zip")
    assert result.exit_code == 1 and table in result.output


@pytest.mark.parametrize("name", RATINGS)
def test_ratings_still_match_their_run(name):
    run, ratings = copied(RATINGS[name].split()[0]), copied(f"ratings/{name}")
    found = framejury.reliability(run, human=ratings).to_dict()["results"]
    then = FIGURES["reliability"][name]
    if "step" in ratings.read_text("utf-8").partition("\n")[0]:
        # These raters answered different numbers of questions, and that release counted each rater equally.
        means = ("rest-agreement", "rest-gap", "people-agreement", "people-pearson")
        then = [row for row in then if row["metric"] not in means or (row["section"] == "people" and row["rater"])]
    assert_same_values(found, then)
    assert ratings.read_bytes() == (FORMAT_2 / ratings).read_bytes()


@pytest.mark.parametrize("name", ["support.csv", "rotations.jsonl", "likert.csv"])
def test_a_study_resumes(name):
    copied(RATINGS[name].split()[0])
    ratings = copied(f"ratings/{name}")
    with study(name, RATINGS) as ask:
        assert [ask(f"api/page?rater={rater}")["page"] for rater in ("Ann", "Bo", "Cy")] == [None, None, 1]
        page = ask("api/page?rater=Ann&page=1")
        assert page["answers"] == {str(n): (n + 1) % len(one["options"]) for n, one in enumerate(page["questions"])}
        ask("api/answers", {"rater": "Cy", "page": 1, "answers": {0: 1}})
    then, now = (set(path.read_text("utf-8").splitlines()) for path in (FORMAT_2 / ratings, ratings))
    assert then < now


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def hide_edits(run):
    """Make format 2's hashes and checksum again, as someone who edits a folder on purpose would."""

    def whole_numbers(text):
        return int(float(text)) if float(text).is_integer() else float(text)

    manifest = json.loads((run / "manifest.json").read_text("utf-8"))
    manifest["hashes"] = {name: hashlib.sha256((run / name).read_bytes()).hexdigest() for name in manifest["hashes"]}
    normal = json.loads(json.dumps(manifest | {"checksum": ""}), parse_float=whole_numbers)
    manifest["checksum"] = digest(json.dumps(normal, sort_keys=True))
    (run / "manifest.json").write_text(json.dumps(manifest))


def edit_reply(run):
    calls = read_rows(run / "calls.jsonl")
    call = next(call for call in calls if '"answer": true' in call["reply"]["text"])
    call["reply"]["text"] = call["reply"]["text"].replace('"answer": true', '"answer": false')
    call["checksum"] = digest([call["key"], call["reply"]])
    write_rows(run / "calls.jsonl", calls)


def edit_vote(run):
    votes = read_rows(run / "votes.jsonl")
    next(vote for vote in votes if vote["value"] is True)["value"] = False
    write_rows(run / "votes.jsonl", votes)


def edit_score(run):
    scores = read_rows(run / "scores.jsonl")
    next(score for score in scores if score["value"])["value"] /= 2
    write_rows(run / "scores.jsonl", scores)


def edit_figure(run):
    summary = json.loads((run / "summary.json").read_text("utf-8"))
    next(row for row in summary["results"] if row["value"])["value"] /= 2
    (run / "summary.json").write_text(json.dumps(summary))


def with_a_marker(run):
    """Make it a run of rows with a marker that its release kept, and today's drops."""
    manifest = json.loads((run / "manifest.json").read_text("utf-8"))
    (run / "manifest.json").write_text(json.dumps(manifest | {"identity": "of the rows with the marker"}))
    for file in (run / "items.jsonl", Path("good.jsonl")):
        rows = read_rows(file)
        rows[0]["candidate"] = "◁think▷Hm.◁/think▷" + rows[0]["candidate"]
        write_rows(file, rows)
    edit_figure(run)
    hide_edits(run)


def test_a_paper_stops_before_it_replaces_a_run_whose_rows_now_read_differently(cli, server):
    file, run = Path("paper.toml"), Path("paper/runs/Everyday-score")
    file.write_text(re.sub(r'http://[^"]+', server.url, file.read_text()))
    shutil.unpack_archive(copied("paper") / "runs.zip", run.parent)
    with_a_marker(run)
    before = contents(run), Path("paper/results.md").read_bytes()
    result = cli("paper", file)
    assert result.exit_code and "today's methods would change" in result.output and "--overwrite" in result.output
    assert (contents(run), Path("paper/results.md").read_bytes()) == before


def test_a_paper_stops_before_it_replaces_an_old_run_that_has_another_judge(cli, server):
    file, run = Path("paper.toml"), Path("paper/runs/Everyday-support")
    file.write_text(re.sub(r'http://[^"]+', server.url, file.read_text()).replace("vllm/a", "vllm/b"))
    shutil.unpack_archive(copied("paper") / "runs.zip", run.parent)
    before = contents(run), Path("paper/results.md").read_bytes()
    result = cli("paper", file)
    assert result.exit_code and "differs in: panel" in result.output and "--overwrite" in result.output
    assert (contents(run), Path("paper/results.md").read_bytes()) == before and server.requests == []
    succeeded(cli("paper", file, "--overwrite", "--json"))
    assert "hosted_vllm/b" in (run / "summary.json").read_text()


def test_a_figure_of_texts_with_markers_is_shown_with_a_warning(caplog):
    framejury.compare(run := copied("runs/score"))
    assert "corrected" not in caplog.text
    with_a_marker(run)
    framejury.compare(run)
    assert "corrected: the removal of models' own markers" in caplog.text


EDITED = ["support", "prisma-v1", "panel", "old-methods", "own-protocol", "grounding"]


@pytest.mark.parametrize("name", EDITED)
def test_making_the_hashes_again_is_no_edit(name):
    hide_edits(run := copied(f"runs/{name}"))
    assert framejury.replay(run).to_dict()["problems"] == []


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("edit", [edit_reply, edit_vote, edit_score, edit_figure])
@pytest.mark.parametrize("name", EDITED)
def test_an_edit_fails_replay(name, edit, hidden, cli):
    edit(run := copied(f"runs/{name}"))
    if hidden:
        hide_edits(run)
    assert cli("replay", run).exit_code == 1
