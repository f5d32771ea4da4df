"""Files as people really save them."""

import csv
import io
import json
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from pytest import approx

import framejury
from framejury import InputError
from framejury.data.ratings import read_ratings
from framejury.schemas.item import Needs
from support.commands import figures, write_prompt, write_rows
from support.data_files import TEXTS, load, read, save

CLEAN = 'id,candidate,reference_1,reference_2\n007,"Café, “naïve”",a,b\n8,None,NA,\n'
ROWS = [("007", "Café, “naïve”", ["a", "b"]), ("8", "None", ["NA"])]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((CLEAN, encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        (CLEAN.replace("\n", "\r\n"), "utf-8"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (CLEAN.replace(",", ";").replace("Café;", "Café,"), "utf-8"),
        ("sep=;\n" + CLEAN.replace(",", ";").replace("Café;", "Café,").replace('"', ""), "utf-8"),
        (CLEAN.replace(",", "\t").replace("Café\t", "Café,").replace('"', ""), "utf-16"),
        (CLEAN.replace("id,candidate,reference_1,reference_2", " ID , Candidate ,Reference 1,REFERENCE2"), "utf-8"),
        (CLEAN.replace("\n", "\n\n,,,\n"), "utf-8"),
        ("Our results, second try\n\n" + CLEAN, "utf-8"),
        (CLEAN.replace("\n", ",,\n"), "utf-8"),
        ('id,candidate,references\n007,"Café, “naïve”","[""a"", ""b""]"\n8,None,NA\n', "utf-8"),
        (",id,candidate,references\n0,007,\"Café, “naïve”\",\"['a', 'b']\"\n1,8,None,['NA']\n", "utf-8"),
        ("id,candidate,references\n007,\"Café, “naïve”\",\"('a', 'b')\"\n8,None,\"('NA',)\"\n", "utf-8"),
    ],
)
def test_an_ordinary_variation_reads_like_the_clean_file(text, encoding):
    assert read(save("rows.csv", text, encoding)) == ROWS


RECORDS = [{"id": id, "candidate": candidate, "references": references} for id, candidate, references in ROWS]


@pytest.mark.parametrize(
    "content",
    [
        RECORDS,
        {"version": 1, "data": RECORDS},
        {row["id"]: {"candidate": row["candidate"], "references": row["references"]} for row in RECORDS},
        pd.DataFrame(RECORDS).to_json(),
        "\r\n\r\n".join(json.dumps(row, indent=2) for row in RECORDS),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_shapes_of_json(content, encoding):
    assert read(save("rows.json", content, encoding)) == ROWS


def write_xlsx(name, *sheets):
    book = openpyxl.Workbook()
    for n, rows in enumerate(sheets):
        sheet = book.create_sheet() if n else book.active
        for row in rows:
            sheet.append(row)
    for cell in (cell for sheet in book for row in sheet.iter_rows() for cell in row):
        cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type
        cell.number_format = "000" if cell.value == 7 else "General"
    book.save(name)
    return name


def test_a_spreadsheet_with_a_title_notes_and_numbers_for_ids():
    table = [
        ["Results"],
        [],
        ["ID", "Candidate", "Reference 1", "Reference 2"],
        [7, ROWS[0][1], "a", "b"],
        [8, "None", "NA"],
    ]
    assert read(write_xlsx("rows.xlsx", [["Notes"]], table)) == ROWS
    with pytest.raises(InputError, match="several sheets"):
        read(write_xlsx("rows.xlsx", table, table))


def test_a_spreadsheets_formulas_and_failed_look_ups_and_line_ends():
    book = openpyxl.Workbook()
    for row in (
        ["id", "candidate", "reference_1", "reference_2"],
        [1, "=) a cat", "a_x000D_\nb", "#N/A"],
        [2, "=A1", "=B1", "c"],
    ):
        book.active.append(row)
    book.save("typed.xlsx")
    # The second row's formulas get results, as Excel saves them.
    with zipfile.ZipFile("typed.xlsx") as typed, zipfile.ZipFile("rows.xlsx", "w") as saved:
        for name in typed.namelist():
            part = typed.read(name)
            for formula, result in ((b"A1", b"a dog"), (b"B1", b"")):
                part = re.sub(rb"><f>%b</f>.*?</c>" % formula, b' t="str"><f>X1</f><v>%b</v></c>' % result, part)
            saved.writestr(name, part)
    assert read("rows.xlsx") == [("1", "=) a cat", ["a\nb"]), ("2", "a dog", ["c"])]


def test_a_label_that_only_some_rows_have_is_pointed_out():
    rows = pd.DataFrame(
        {"system": "ours", "group": ["v", "v", "w"], "id": [1, 2, 3], "candidate": "a", "reference": "b"}
    )
    rows.to_excel("whole.xlsx", index=False)
    assert load("whole.xlsx").warnings == load(rows.drop(columns=["system", "group"])).warnings == []
    rows.set_index(["system", "group", "id"]).to_excel("merged.xlsx")
    with pytest.raises(InputError, match=r"line 3: 'system' is blank in 2 of 3 rows.*SYSTEM=PATH"):
        load("merged.xlsx")
    named = load({"ours": "merged.xlsx"})
    assert [item.system for item in named.items] == ["ours"] * 3
    assert "line 3: 'group' is blank in 1 of 3 rows" in named.warnings[0]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Собака бежит по пляжу.", "cp1251"), ("一只狗在沙滩上跑。", "gbk"), ("Ένας σκύλος τρέχει.", "cp1253")],
)
def test_another_script_in_an_old_encoding_is_not_read_as_accented_letters(text, encoding):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        load(save("rows.csv", f"id,candidate,reference\n1,{text},{text}\n", encoding))


@pytest.mark.parametrize("text", ["“Ää…” hän sanoi päivällä.", "Það er þægilegt að sjá.", "« Été à Noël »"])
def test_many_accents_are_still_windows_1252(text):
    assert read(save("rows.csv", f"id,candidate,reference\n1,{text},a\n", "cp1252")) == [("1", text, ["a"])]


def test_a_video_that_the_media_root_lacks_is_not_judged_unseen():
    needs = Needs("test", {"candidate": "text", "frames": "images"}, ("frames",))
    Path("media").mkdir()
    Image.new("RGB", (8, 8)).save("media/a.png")
    rows = [{"id": "a", "candidate": "x"}, {"id": "b", "candidate": "y"}]
    with pytest.raises(InputError, match="no video or frames for 1 of 2 ids, such as 'b'"):
        load(rows, needs, media_root="media")
    named = load([rows[0] | {"frames": ["a.png"]}, rows[1]], needs, media_root="media")
    assert ["frames" in item for item in named.items] == [True, False]


def test_nan_in_a_list_is_padding_and_never_a_word():
    wide = pd.DataFrame({"first": ["a", "c"], "second": ["b", np.nan]})
    rows = pd.DataFrame({"id": [1, 2], "candidate": "x", "references": wide.to_numpy().tolist()})
    assert read(rows) == [("1", "x", ["a", "b"]), ("2", "x", ["c"])]
    with pytest.raises(InputError, match="row 2: 'captions' holds nan"):
        load(rows.rename(columns={"references": "captions"}), Needs("test", {"captions": "texts"}))


def test_parquet_keeps_ids_that_pandas_saved_as_a_range():
    pytest.importorskip("pyarrow")
    pd.DataFrame({"candidate": ["a", "b"], "reference": "c"}, pd.RangeIndex(5, 9, 2, name="id")).to_parquet("a.parquet")
    assert read("a.parquet") == [("5", "a", ["c"]), ("7", "b", ["c"])]
    with pytest.raises(InputError, match=r"holds no \.txt files"):
        read(".")


@pytest.mark.slow
def test_dataframes_and_datasets():
    datasets = pytest.importorskip("datasets")
    dataset = datasets.Dataset.from_list(RECORDS)
    assert (
        read(dataset)
        == read(dataset.to_pandas().set_index("id"))
        == read(pd.DataFrame(RECORDS).convert_dtypes())
        == ROWS
    )
    with pytest.raises(InputError, match="has splits"):
        read(datasets.DatasetDict(test=dataset))


cells = st.text(st.sampled_from("ab ,;\t\n\"'é猫🎬=|07"), max_size=8).map(lambda text: f"x{text}")
tables = st.dictionaries(
    st.from_regex(r"[0-9a-c]{1,3}", fullmatch=True),
    st.tuples(cells, st.lists(cells, min_size=1, max_size=3)),
    min_size=1,
    max_size=5,
)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["jsonl", "json", "csv", "tsv", "xlsx", "parquet"])
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(tables, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_a_table_round_trips_through_each_format(form, table, encoding):
    name = f"rows.{form}"
    records = [{"id": id, "candidate": text, "references": listed} for id, (text, listed) in table.items()]
    flat = [["id", "candidate", "reference_1", "reference_2", "reference_3"]]
    flat += [[id, text, *listed] for id, (text, listed) in table.items()]
    if form == "parquet":
        pytest.importorskip("pyarrow")
        pd.DataFrame(records).to_parquet(name)
    elif form == "xlsx":
        write_xlsx(name, flat)
    elif form in ("csv", "tsv"):
        csv.writer(text := io.StringIO(), delimiter="," if form == "csv" else "\t").writerows(flat)
        save(name, text.getvalue(), encoding)
    else:
        values = records if form == "jsonl" else [records]
        save(name, "\n".join(json.dumps(value, ensure_ascii=False) for value in values), encoding)
    assert read(name) == [(id, *rest) for id, rest in table.items()]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", "id,candidate,reference\n1,a, b,c\n", "line 2: 4 fields under a header of 3"),
        ("a.csv", 'id,candidate,reference\n1,"a,b\n2,c,d\n', "line 2: .*Close the quote"),
        ("a.csv", "id,candidate,Candidate\n1,a,b\n", "two columns are named 'candidate'"),
        ("a.csv", "id,candidate,references\n1,a,['b' 'c']\n", "looks like a list"),
        ("a.csv", "id,candidate,reference\n", "has no rows"),
        ("a.csv", f"id,candidate,reference\n1,{'a' * 10_000_001},b\n", "field limit"),
        ("a.jsonl", json.dumps({"id": 1, "candidate": "a" * 10_000_001, "reference": "b"}), "the limit is 10,000,000"),
        ("a.jsonl", '{"id": 1}\n{"id": 2,}\n', "line 2: not valid JSON"),
        ("a.jsonl", '{"id": 1, "candidate": "\\ud83c", "reference": "b"}', "half of a character"),
        ("a.json", '{"1": "a", "1": "b"}', "'1' appears twice"),
        ("a.json", "[" * 101 + "]" * 101, "nested over 100"),
        ("a.json", "[" * 100_000, "nested over 100"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><papers><paper>&b;</paper></papers>', "never expanded"),
        ("a.xml", "<rows><row/></rows>", "no plain <paper> elements"),
        ("a.xlsx", "id,candidate", "not a readable xlsx"),
        ("a.pkl", str(pickle.dumps([1])), "never opened"),
        ("a.dat", "x", "use --format"),
    ],
    ids=lambda value: value[:20],
)
def test_an_ambiguous_or_oversized_file_is_refused_with_its_cause(name, content, words):
    with pytest.raises(InputError, match=words):
        read(save(name, content))


def test_predictions_are_joined_to_references_by_id():
    save("ours.json", {"7": "a", "8": ["b"]})
    save("truth.csv", "id,reference\n7,x\n7,y\n8,z\n9,unused\n")
    write_rows("more.jsonl", [{"id": 8, "reference": "w"}])
    assert read("ours.json", references=["truth.csv", "more.jsonl"]) == [("7", "a", ["x", "y"]), ("8", "b", ["z", "w"])]
    with pytest.raises(InputError, match="no row for 1 of 3 ids, such as '9'"):
        framejury.score("ours.json", "bleu-1", references="truth.csv")
    with pytest.raises(InputError, match="id '7' is not in the references"):
        read("ours.json", references="more.jsonl")


def test_parallel_text_files_and_folders_of_text():
    save("ours.txt", "a, b\r\n\r\nc\r\n\r\n")
    assert read("ours.txt", references=save("r.txt", "x\ny\nz")) == [
        ("1", "a, b", ["x"]),
        ("2", "", ["y"]),
        ("3", "c", ["z"]),
    ]
    for lines in ("x\ny", "1\n2\n3\n4\n5"):
        with pytest.raises(InputError, match="Parallel files"):
            read("ours.txt", references=save("r.txt", lines))
    save("ours/v1.txt", "One.\nTwo.\n"), save("truth/v1.txt", "Ref.")
    assert read("ours", references="truth") == [("v1", "One.\nTwo.", ["Ref."])]
    assert read(save("rows.dat", CLEAN), format="csv") == ROWS


def test_activitynet_gives_paragraphs_and_segments():
    save("truth.json", {v: {"timestamps": [[5, 9], [0, 4]], "sentences": [" Then b.", "A"]} for v in ("v1", "v2")})
    save("ours.json", {"version": "1", "results": {"v1": [{"sentence": "c", "timestamp": [1, 2]}]}})
    assert read("ours.json", references="truth.json") == [("v1", "c.", ["A. Then b."])]
    dense = Needs("test", {"segments": "segments", "reference_segments": "segments"})
    first, second = load("ours.json", dense, whole=True, references="truth.json", missing="empty").items
    assert first.segments == [{"start": 1, "end": 2, "text": "c"}] and second.segments == []


def test_vista_and_ego4d():
    for video in ("v/23.acl.1.mp4", "v\\23.acl.1.mp4"):
        paper = f"<paper><title>T</title><abstract>A &amp; B</abstract><video>{video}</video></paper>"
        save("papers.xml", f"<papers>{paper}</papers>")
        assert read([{"id": "23.acl.1", "candidate": "c"}], references="papers.xml") == [("23.acl.1", "c", ["A & B"])]
    spans = [
        {"vid": "v", "start_sec": n, "end_sec": n + 180, "segment_description": "r", "generated_text": "c"}
        for n in (0, 180, 180)
    ]
    items = load(save("hcap.json", spans), Needs("test", {**TEXTS.fields, "level": "text"})).items
    assert [(i.id, i.group, i.level) for i in items] == [
        (id, "v", "segment") for id in ("v:0:180", "v:180:360", "v:180:360#2")
    ]


def test_check_names_every_problem_at_once(cli):
    entry = {"idx": "01", "image_files": ["v/1.png", "v/2.png"], "response0": "<Frame 1>: a\n<Frame 2>: b"}
    save("caps.json", [entry, entry | {"image_files": ["w/1.png", "w/2.png"], "response0": ["a", {}]}])
    done = cli("check", "caps.json", "--for", "caption-matching", "--json")
    report = json.loads(done.stdout)
    assert done.exit_code == 1 and report["files"][0]["format"] == "progresscaptioner" and len(report["problems"]) == 3
    assert "v/1.png, v/2.png" in report["problems"][0]
    done = cli("check", save("rows.csv", CLEAN), "--for", "support")
    assert done.exit_code == 0 and "id: '007'" in done.stdout and "2 of 'rows'" in done.stdout


VTT = (
    "WEBVTT\n\nintro\n00:00.000 --> 00:01.000\n<v Ann>Tea &amp; <i>cake</i>?</v>\n\n"
    "NOTE cut\n\nnext\n00:01.000 --> 00:02.000\nYes,\nplease.\n"
)
SRT = (
    "1\r\n00:00:00,000 --> 00:00:01,000\r\nAnn: Tea & <i>cake</i>?\r\n\r\n"
    "2\r\n00:00:01,000 --> 00:00:02,000\r\nYes,\r\nplease.\r\n"
)


def test_a_transcript_is_inline_or_a_file():
    said, needs = "Ann: Tea & cake?\nYes, please.", Needs("test", {"transcript": "text"})
    given = [said, said.split("\n"), save("t.txt", said), save("t.vtt", VTT), save("t.srt", SRT, "utf-16")]
    assert {
        item.transcript for item in load([{"id": n, "transcript": t} for n, t in enumerate(given)], needs).items
    } == {said}
    for name, words in [
        ("gone.srt", "No such file"),
        ("t.docx", "not in a format"),
        ("https://a.example/t.srt", "never fetched"),
    ]:
        with pytest.raises(InputError, match=words):
            load([{"id": 1, "transcript": name}], needs)


@pytest.mark.parametrize(
    "text",
    [
        "id,rater,value\n007,Ann,3.5\n007,Bo,4\n8,Ann,1\n",
        "Round 2\nID;Rater;Value\n007;Ann;3,5\n007;Bo;4\n\n8;Ann;1\n8;Bo;NA\n",
        "id,Ann,Bo\n007,3.5,4\n8,1,\n",
        "Unnamed: 0,id,Ann,Bo\n0,007,3.5,4\n1,8,1,\n",
        "id,rater,value,shown\n007,Ann,3.5,s1\n007,Bo,4,s1\n8,Ann,1,s2\n8,Bo,n/a,s2\n",
    ],
)
def test_ratings_long_or_wide(text):
    ratings = read_ratings(save("ratings.csv", text)).dropna()
    assert sorted(zip(ratings.id, ratings.rater, ratings.value, strict=True)) == [
        ("007", "Ann", 3.5),
        ("007", "Bo", 4),
        ("8", "Ann", 1),
    ]


def test_a_side_of_a_comparison_is_one_label_however_its_number_is_spelt(monkeypatch):
    """pandas writes 1.0 in a column with a gap, and 1 in a column with a word."""
    monkeypatch.setenv("HOME", str(Path.cwd()))
    save("sides.csv", "id,Ann,Bo\n1,1,1.0\n2,Tie,\n3,2,2.0\n")
    assert read_ratings("~/sides.csv").value.tolist() == ["1", "tie", "2", "1", None, "2"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("id;a\n1;1,234\n2;5\n", "line 2: the rating '1,234' could have a decimal comma"),
        ("id,a\n1,4\n2,5\n3,4?\n", "line 4: the rating '4\\?' is not a number"),
        ("id,rater,value\n1,a,4\n1,a,5\n", "line 3: 'a' has rated id '1' already"),
        ("item,rater,value\n1,a,4\n", "ratings need 'id'"),
    ],
)
def test_ambiguous_ratings_are_refused(text, words):
    with pytest.raises(InputError, match=words):
        read_ratings(save("ratings.csv", text))


def test_exported_text_cannot_run_as_a_formula_and_reads_back(judge, cli):
    judge(write_prompt("type: bool"), {"@sys": [{"id": id, "candidate": "x"} for id in ("=1+1", "-AbC")]}, out="run")
    for table in ("votes", "summary", "scores"):
        assert cli("export", "run", "-o", "out.csv", "--table", table).exit_code == 0
        assert not any(
            cell.startswith(("=", "@", "-"))
            for row in csv.reader(Path("out.csv").read_text().splitlines())
            for cell in row
        )
    assert [item.id for item in load("out.csv", Needs("test", {})).items] == ["=1+1", "-AbC"]
    pytest.importorskip("pyarrow")
    framejury.export("run", "out.parquet")
    assert pd.read_parquet("out.parquet")[["id", "value"]].to_numpy().tolist() == [["=1+1", 1], ["-AbC", 1]]


def test_the_benchmark_samples_need_no_conversion(shared_data, judge):
    coco, expected = shared_data / "coco", json.loads((shared_data / "coco/expected.json").read_text())["corpus"]
    run = framejury.score(coco / "results.json", ["bleu-4", "cider"], references=coco / "annotations.json")
    assert figures(run) == approx({"bleu-4": expected["Bleu_4"], "cider-d": expected["CIDEr"]}, abs=1e-4)
    videos = shared_data / "activitynet"
    assert len(load(videos / "bmt_val_1.json", references=videos / "val_1.json").items) == 4483
    episodes = shared_data / "summscreen3d"
    run = judge("mfactsum", episodes / "generated", references=episodes, decomposer="sentences", limit=1)
    assert figures(run)["fact-recall"] == 1
    report = framejury.check(shared_data / "framecap/htc_sample.json", "caption-matching").to_dict()
    assert len(report["problems"]) == 20 and "frame036.png" in report["problems"][0]


def test_real_subtitles(shared_data):
    files = sorted((shared_data / "subtitles").iterdir())
    items = load([{"id": f.name, "transcript": f} for f in files], Needs("test", {"transcript": "text"})).items
    assert all(
        item.transcript.count("\n") > 3 and not any(s in item.transcript for s in ("-->", "<", "NOTE", "\0"))
        for item in items
    )


@pytest.mark.parametrize(("stem", "columns"), [("caption", {}), ("Said", {"captions": "said"})])
def test_a_null_caption_keeps_its_place_as_a_blank_cell_does(stem, columns):
    cells = [["a", None, "c", None], [None, "b", None, None]]
    rows = pd.DataFrame(cells, columns=[f"{stem}_{n}" for n in range(1, 5)]).assign(id=[1, 2])
    rows.to_csv("rows.csv", index=False)
    for source in (rows, "rows.csv"):
        items = load(source, Needs("test", {"captions": "texts"}), columns=columns).items
        assert [item["captions"] for item in items] == [["a", "", "c"], ["", "b"]]


def test_a_numbered_column_is_passed_over_only_when_the_user_says_so():
    rows = save("rows.csv", "id,candidate,references,references_2\n1,x,a,b\n2,y,c,d\n")
    with pytest.raises(InputError, match=r"line 2: both 'references' and 'references_2'.*'references=references'"):
        load(rows)
    assert [item.references for item in load(rows, columns={"references": "references"}).items] == [["a"], ["c"]]
    assert not load(save("rows.csv", "id,candidate,reference,reference_2\n1,x,a,b\n")).warnings


def test_parquet_columns_of_one_name_are_refused():
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = pyarrow.table([["1"], ["x"], ["y"], ["a"]], names=["id", "candidate", "candidate", "references"])
    parquet.write_table(table, "rows.parquet")
    with pytest.raises(InputError, match="two columns are named 'candidate'"):
        load("rows.parquet")
