"""`rate --export label-studio`: blind tasks and their form, and answers that read back as the rating page's own."""

import json
import re
import zlib
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import av
import pandas as pd
import pytest

import framejury
from framejury.data.rating_columns import cell_text
from framejury.data.ratings import read_cells, read_ratings
from framejury.schemas.errors import InputError
from support.commands import write_prompt, write_rows
from support.manual_stand_ins import answer
from support.rating_server import get, served
from support.videos import make_video

MARKUP = '<img src="x/y"> &amp; $shown'
RATERS = ["ann@example.org", "bob@example.org"]


def rows(**fields):
    """Four ids of three systems. Each text has a mark of its own, such as #12."""
    texts = {(n, s): f"#{n}{s} {MARKUP}" for n in range(4) for s in range(3)}
    shared = {"references": ["A dog runs."], **fields}
    return [
        {"id": f"secret-v{n}", "system": f"secret-{s}", "candidate": text, "claims": [text]} | shared
        for (n, s), text in texts.items()
    ]


def chosen(rater, label, options, text, cards):
    """The place of an option. It follows from the texts that the rater sees, whatever their order."""
    marks = [re.search(r"#\d\d", card)[0] for card in cards]
    if label in ("Best", "Second best"):
        return marks.index(sorted(marks, reverse=rater == RATERS[0])[label != "Best"])
    about = [marks["ABC".index(rank[1])]] if (rank := re.match(r"Rank of (\w)", label)) else re.findall(r"#\d\d", text)
    return zlib.crc32(f"{rater} {label[:4]} {about}".encode()) % len(options)


def on_the_page(source, **study):
    with served(source, **study) as client:
        for rater in RATERS:
            for at in range(get(client, rater)["total"]):
                page = get(client, rater, page=at)
                cards = [card["text"] for card in page["cards"]]
                texts = dict(enumerate(cards)) | {None: str(page["source"]["blocks"])}
                answers = [chosen(rater, q["label"], q["options"], texts[q["card"]], cards) for q in page["questions"]]
                posted = {"rater": rater, "page": at, "answers": dict(enumerate(answers))}
                assert client.post("/T/api/answers", json=posted).status_code == 200


def in_label_studio(tasks="tasks.json"):
    """The JSON export, as Label Studio documents it, of raters who go down the form."""
    exported, form = json.loads(Path(tasks).read_text()), ElementTree.parse(Path(tasks).with_suffix(".xml")).getroot()
    for number, task in enumerate(exported, 1):
        filled = [(tag, task["data"][tag.get("value")[1:]]) for tag in form if tag.get("value")]
        cards = [value for tag, value in filled if tag.tag == "HyperText" and value][1:]
        task.update(id=number, annotations=[])
        for rater in RATERS:
            result, last = [], {}
            for tag, value in filled:
                last[tag.tag] = value or last.get(tag.tag)
                if tag.tag == "Choices" and value:
                    option = value[chosen(rater, last["Header"], value, last["HyperText"], cards)]["value"]
                    result.append({"from_name": tag.get("name"), "type": "choices", "value": {"choices": [option]}})
                assert value or tag.get("required") != "true"
            task["annotations"].append({"completed_by": {"email": rater}, "result": result, "was_cancelled": False})
    return exported


def saved(exported, path="export.json"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps(exported))
    return path


def flat(exported):
    """As JSON-MIN and CSV have it."""
    return [
        task["data"]
        | {"id": task["id"], "annotator": one["completed_by"]["email"], "annotation_id": 1}
        | {result["from_name"]: result["value"]["choices"][0] for result in one["result"]}
        for task in exported
        for one in task["annotations"]
    ]


def cells(path):
    return sorted(sorted(row.items()) for row in read_cells(path, [])[1].map(cell_text).to_dict("records"))


def export(cli, *words, out="tasks.json"):
    result = cli("rate", *words, "-o", out, "--export", "label-studio")
    assert result.exit_code == 0, result.output
    return in_label_studio(out)


@pytest.mark.parametrize(
    ("protocol", "study"),
    [
        ("support", {"sample": 7, "seed": 3, "by": "system"}),
        ("pairwise", {}),
        ("likert", {}),
        ("likert", {"form": "pick"}),
    ],
)
def test_answers_give_the_figures_of_the_same_answers_on_the_page(judge, server, cli, protocol, study):
    server.judge = answer
    judge(protocol, rows(transcript="Hello."), out="secret-run")
    exported = export(cli, "secret-run", *(f"--{name}={value}" for name, value in study.items()))
    assert "secret" not in Path("tasks.json").read_text() + Path("tasks.xml").read_text()
    on_the_page("secret-run", **study)
    pd.DataFrame(flat(exported)).to_csv("export.csv", index=False)
    for path in (saved(exported[::-1]), saved(flat(exported), "min.json"), "export.csv"):
        assert cells(path) == cells("r.jsonl")

    def figures(human):
        results = framejury.reliability("secret-run", human=human).to_dict()["results"]
        return sorted(json.dumps(one, sort_keys=True) for one in results)

    assert figures(saved(exported)) == figures("r.jsonl") != []


def test_each_task_has_its_own_options(judge, server, cli):
    server.judge = answer
    video = make_video("secret.mp4")
    captions = {n: [f"#{n}{at} It is {at}." for at in range(n)] for n in (2, 3)}
    data = [{"id": n, "video": video, "times": list(range(n)), "captions": own} for n, own in captions.items()]
    judge("caption-matching", data, out="run", shuffle=True)
    exported = export(cli, "run")
    assert len({len(task["data"]["options_general_1"]) for task in exported}) == 2
    on_the_page("run")
    assert cells(saved(exported)) == cells("r.jsonl")


def test_one_form_serves_ids_with_more_and_fewer_systems(cli):
    exported = export(cli, write_rows("rows.jsonl", rows()[2:]))
    assert {sum(bool(task["data"][f"shown_{card}"]) for card in "ABC") for task in exported} == {1, 3}
    on_the_page("rows.jsonl")
    assert cells(saved(exported)) == cells("r.jsonl")


def test_a_csv_that_pandas_saved_again_gives_the_same_ratings(cli):
    exported = export(cli, write_rows("rows.jsonl", rows()[2:]))
    pd.DataFrame(flat(exported)).to_csv("export.csv", index=False)
    pd.read_csv("export.csv").to_csv("export.csv", index=False)
    assert re.search(r",\d\.0", Path("export.csv").read_text())
    assert cells("export.csv") == cells(saved(exported))


def test_each_field_is_a_question(judge, server, cli):
    server.judge = answer
    prompt = write_prompt("type: fields, fields: {fluent: {type: bool}, detail: {type: scale, min: 0, max: 3}}")
    judge(str(prompt), rows(), out="run")
    exported = export(cli, "run", "--step", "q")
    on_the_page("run", step="q")
    assert {dict(row)["metric"] for row in cells("r.jsonl")} == {"fluent", "detail"}
    assert cells(saved(exported)) == cells("r.jsonl")


def test_texts_stay_texts_and_media_has_blind_names(cli):
    write_rows("rows.jsonl", rows(video=make_video("secret.mp4"), start=1, end=3)[:2])
    body, inputs = "{{ candidate | tagged('text') }}", "candidate: text, frames: images"
    prompt = write_prompt("type: choice, options: ['$shown <b>', 'n/a']", body, inputs)
    Path("rules.txt").write_text("Pay $5 <b>")
    exported = export(cli, "rows.jsonl", "--form", prompt, "--guidelines", "rules.txt", out="sent/tasks.json")
    data = exported[0]["data"]
    shown = [unescape(text) for text in re.split("<[^>]*>", data["shown"])]
    assert "Pay $5 <b>" in shown
    assert any(text.endswith(MARKUP) for text in shown)
    assert "$" not in json.dumps(data["options_general_1"])
    assert unescape(data["options_general_1"][0]["html"]) == "$shown <b>"
    files = re.findall(r'src="/data/local-files/\?d=([^"#]*)', data["shown"])
    assert sorted(Path("sent", file) for file in set(files)) == sorted(Path("sent/tasks-media").iterdir())
    assert Path("sent", files[0]).read_bytes() == Path("secret.mp4").read_bytes()
    assert re.search(r"#t=1(\.0)?,3", data["shown"])
    assert "secret" not in json.dumps(exported)
    on_the_page("rows.jsonl", form=str(prompt))
    hosted = json.loads(json.dumps(exported).replace("/data/local-files/?d=", "https://example.org/"))
    assert cells(saved(hosted, "downloads/export.json")) == cells("r.jsonl")


def test_a_video_that_starts_late_is_exported_from_zero(cli):
    export(cli, write_rows("rows.jsonl", rows(video=make_video("late.mp4", range(50, 100)), start=1, end=3)[:1]))
    (copy,) = Path("tasks-media").glob("*.mp4")
    with av.open(copy) as video:
        assert next(video.decode(video=0)).time == 0


def test_only_whole_answers_to_the_exported_texts_count(cli):
    exported = export(cli, write_rows("rows.jsonl", rows()[:3]), "--form", "pick")
    (task,), warnings = exported, []
    ann, bob = task["annotations"]
    twice = [bob["result"][0], bob["result"][1] | {"value": bob["result"][0]["value"]}]
    task["annotations"] = [ann, bob | {"was_cancelled": True}, bob | {"completed_by": 3, "result": twice}]
    read = read_ratings(saved(exported), warnings)
    assert set(read["rater"]) == {RATERS[0]}
    assert dict(zip(read["system"], read["value"], strict=True)) == {
        "secret-2": "best", "secret-1": "second", "secret-0": "other",
    }  # fmt: skip
    assert "left out 1 pick without" in warnings[-1]

    data = task["data"]
    swapped = task | {"data": data | {"shown_A": data["shown_B"], "shown_B": data["shown_A"]}}
    with pytest.raises(InputError, match="texts or media were changed"):
        read_ratings(saved([swapped]))
    key = Path("tasks.key.json")
    key.write_text(key.read_text().replace("secret-2", "secret-9"))
    with pytest.raises(InputError, match="no key has this task"):
        read_ratings(saved(exported))


def test_answers_to_another_runs_texts_are_refused(judge, server, cli):
    server.judge = answer
    judge("support", rows()[:2], out="run")
    judge("support", rows(references=["A cat sits."])[:2], out="other")
    with pytest.raises(InputError, match="none of those questions on the same texts"):
        framejury.reliability("other", human=saved(export(cli, "run")))


def test_an_export_replaces_no_other_file(cli):
    data = write_rows("rows.jsonl", rows())
    saved(export(cli, data))
    export(cli, data)
    Path("tasks.json").unlink()
    before = {path: path.read_bytes() for path in Path().glob("*.*") if path.is_file()}
    for words in (["export.json"], ["rows.jsonl"], ["tasks.json", "--sample", 1]):
        assert cli("rate", data, "--export", "label-studio", "-o", *words).exit_code != 0
    assert {path: path.read_bytes() for path in Path().glob("*.*") if path.is_file()} == before
