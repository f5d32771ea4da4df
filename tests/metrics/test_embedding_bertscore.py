"""BERTScore and the batch path, on a tiny random RoBERTa, against bert-score."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import framejury
from framejury.metrics.embedding.engine import OutOfMemory, batched
from support.commands import read_rows, write_rows
from support.text_encoder import (
    LIMIT,
    encoder,  # noqa: F401
    torch,
)

bert_score = pytest.importorskip("bert_score")

PARTS = ("bertscore-precision", "bertscore-recall", "bertscore")
ROWS = [
    {"id": "a", "candidate": "A man lifts weights.", "references": ["Someone is lifting.", "A gym, and a coach."]},
    {"id": "b", "candidate": "  dogs run\n", "references": ["Two dogs run across a wet field of grass."]},
    {"id": "c", "candidate": "개가 달린다", "references": ["Someone is lifting.", "x"]},
    {"id": "d", "candidate": "She chops an onion and fries it. " * 5, "references": ["She cooks."]},
    {"id": "e", "candidate": "A </s> sign.", "references": ["A sign hangs over the door. " * 4]},
    {"id": "f", "candidate": "Rain", "references": ["Rain"]},
]


@pytest.fixture(scope="module")
def graphs(encoder, tmp_path_factory):
    """A cache that holds the encoder's graph."""
    folder = tmp_path_factory.mktemp("graphs")
    framejury.score(ROWS[:1], "bertscore", encoder=encoder, layer=2, cache=folder)
    return folder


@pytest.fixture
def score(encoder, graphs, monkeypatch, tmp_path):
    """The graph is exported once for all the tests. Row results are cached for one test."""
    monkeypatch.setenv("FRAMEJURY_CACHE", str(graphs))
    usual = {"encoder": encoder, "layer": 2, "cache": tmp_path / "rows"}
    return lambda rows, **given: framejury.score(rows, "bertscore", **usual | given)


@pytest.fixture
def fed(monkeypatch):
    """The length of each text that reaches the model."""
    from framejury.metrics.embedding.onnx_engine import OnnxEngine

    lengths, run = [], OnnxEngine.run
    monkeypatch.setattr(OnnxEngine, "run", lambda self, **x: lengths.extend(x["mask"].sum(1)) or run(self, **x))
    return lengths


def values(run, system=None):
    scores = run.scores if system is None else run.scores[run.scores.system == system]
    return np.array([scores[scores.metric == name].value for name in PARTS], float).T


def expected(encoder, rows=ROWS, **options):
    references = [row["references"] for row in rows]
    candidates = [row["candidate"] for row in rows]
    found = bert_score.score(candidates, references, model_type=str(encoder), num_layers=2, nthreads=0, **options)
    return torch.stack(found, 1).numpy()


@pytest.mark.parametrize("idf", [False, True])
@pytest.mark.parametrize(("precision", "bound"), [("fp32", 1e-5), ("fp16", 1e-3)])
def test_every_row_agrees_with_bert_score(score, encoder, idf, precision, bound):
    run = score(ROWS, idf=idf, precision=precision)
    assert np.abs(values(run) - expected(encoder, idf=idf)).max() < bound
    assert f",{precision}|" in run.to_dict()["signature"]


def test_both_spellings_of_a_precision_share_a_signature_and_cached_rows(score, fed):
    short = score(ROWS, precision="fp32")
    fed.clear()
    full = score(ROWS, precision="float32", out="full")
    assert not fed
    assert full.signature == short.signature
    assert json.loads(Path("full/manifest.json").read_text())["settings"]["precision"] == "fp32"


def test_a_graph_that_a_killed_run_left_half_written_is_removed(score):
    score(ROWS[:1], cache="given", layer=0)
    [graph] = Path("given").glob("onnx/*/fp32")
    abandoned = graph.rename(graph.with_name(".0a1b2c3d.partial"))
    score(ROWS[1:2], cache="given", layer=0)
    assert (graph / "model.onnx").is_file() and not abandoned.exists()


def test_int8_is_close_and_has_its_own_cache_entries(score, encoder):
    exact, rough = values(score(ROWS)), values(score(ROWS, precision="int8"))
    assert np.corrcoef(rough.ravel(), expected(encoder).ravel())[0, 1] > 0.99
    assert np.abs(exact - rough).max() > 1e-5


def test_a_graph_goes_to_the_cache_that_is_given_unless_the_default_one_has_it(score, graphs):
    before = set(graphs.glob("onnx/*/*"))
    score(ROWS[:1], cache="given")
    assert not Path("given/onnx").exists()
    score(ROWS[:1], cache="given", layer=1)
    assert len(list(Path("given").glob("onnx/*/fp32/model.onnx"))) == 1
    assert set(graphs.glob("onnx/*/*")) == before


def test_rescaling_agrees_with_bert_score(score, encoder):
    Path("base.tsv").write_text("LAYER,P,R,F\n0,0.1,0.1,0.1\n1,0.2,0.2,0.2\n2,0.3,0.4,0.5\n")
    theirs = expected(encoder, rescale_with_baseline=True, baseline_path="base.tsv", lang="en")
    run = score(ROWS, rescale="base.tsv")
    assert np.abs(values(run) - theirs).max() < 1e-5
    assert "rescaled#" in run.to_dict()["signature"]


def test_no_score_depends_on_its_batch_or_chunk_and_each_text_is_encoded_once(score, fed, monkeypatch):
    together = values(score(ROWS))
    distinct = {text.strip() for row in ROWS for text in (row["candidate"], *row["references"])}
    assert len(fed) == len(distinct)
    monkeypatch.setattr("framejury.metrics.embedding.onnx_engine.OnnxEngine.budget", 1)
    monkeypatch.setattr("framejury.metrics.embedding.onnx_engine.OnnxEngine.room", 30)
    assert np.abs(values(score(ROWS, cache="another")) - together).max() < 1e-6
    assert len(fed) == 2 * len(distinct)  # rows a and c share a reference, two chunks apart


@pytest.mark.parametrize("idf", [False, True])
def test_adding_a_system_costs_only_its_new_rows_and_moves_no_score(score, fed, idf):
    first = [row | {"system": "one"} for row in ROWS]
    second = [row | {"system": "two"} for row in ROWS]
    second[1]["candidate"] = "Cats."
    alone = values(score(first, idf=idf))
    fed.clear()
    assert np.array_equal(values(score(first + second, idf=idf), "one"), alone)
    assert sorted(fed) == [len("Cats.") + 2, len(ROWS[1]["references"][0]) + 2]


def test_empty_cut_and_unreferenced_rows_are_told_apart(score):
    odd = [{"id": "g", "candidate": " \n", "references": ["Rain"]}, {"id": "h", "candidate": "Rain", "references": []}]
    run = score(ROWS + odd, out="run")
    lines = {line["id"]: line for line in read_rows("run/scores.jsonl") if line["metric"] == "bertscore"}
    assert {key: line["flags"] for key, line in lines.items() if line["flags"]} == {
        "d": ["cut"],
        "e": ["cut"],
        "g": ["empty-candidate"],
    }
    assert (lines["g"]["value"], lines["h"]["value"], lines["h"]["status"]) == (0, None, "no-reference")
    assert not run.ok
    assert "1 candidate and 1 reference were cut" in " ".join(run.to_dict()["warnings"])


def test_idf_over_one_reference_leaves_recall_undefined(score):
    score([ROWS[5] | {"candidate": "Snow"}], idf=True, out="run")
    statuses = {line["metric"]: line["status"] for line in read_rows("run/scores.jsonl")}
    assert statuses == {"bertscore": "undefined", "bertscore-precision": "ok", "bertscore-recall": "undefined"}


def test_running_out_of_memory_shrinks_the_batch_and_goes_on(score, encoder, monkeypatch):
    from framejury.metrics.embedding.networks import Tokens

    forward, refused, most = Tokens.forward, [], LIMIT

    def cramped(self, ids, mask):
        if ids.numel() > most:
            refused.append(ids.shape)
            raise torch.OutOfMemoryError
        return forward(self, ids, mask)

    monkeypatch.setattr(Tokens, "forward", cramped)
    assert np.abs(values(score(ROWS, precision="fp16")) - expected(encoder)).max() < 1e-3
    assert refused
    most = 1
    with pytest.raises(framejury.RunStopped, match="too little free memory"):
        score(ROWS, precision="fp16", cache="another")


@given(st.lists(st.integers(1, 50), max_size=60), st.integers(1, 400), st.integers(50, 400), st.integers(1, 3))
def test_batches_cover_each_input_once_and_keep_to_the_budget(sizes, budget, memory, workers):
    def work(batch):
        padded = len(batch) * max(sizes[n] for n in batch)
        assert padded <= budget or len(batch) == 1
        if padded > memory:
            raise OutOfMemory

    engine = type("Engine", (), {"budget": budget, "workers": workers})
    assert sorted(n for batch, _ in batched(engine, sizes, work) for n in batch) == list(range(len(sizes)))


def test_a_warm_run_loads_no_model_and_replay_and_compare_take_it(score, encoder, tmp_path):
    data = write_rows("rows.jsonl", [row | {"system": system} for row in ROWS for system in "xy"])
    cold = score(data, out="cold")
    words = ["score", data, "--metric", "bertscore", "--encoder", encoder, "--layer", 2, "--cache", tmp_path / "rows"]
    command = [sys.executable, "-X", "importtime", "-m", "framejury", *map(str, words), "-o", "warm", "--json"]
    warm = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(warm.stdout)["results"] == cold.to_dict()["results"]
    imported = {line.split("|")[-1].strip() for line in warm.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"transformers", "onnxruntime"}
    replayed = framejury.replay("warm")
    assert replayed.ok and "taken as stored" in replayed.to_dict()["not_checked"][0]
    assert {result["value"] for result in framejury.compare("warm").to_dict()["results"] if "p_value" in result} == {0}
    assert str(encoder) not in Path("warm/manifest.json").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layer": 4}, "has 3 layers"),
        ({"layer": None}, "Give --layer, from 0 to 3"),
        ({"rescale": "base.tsv"}, "one line for layer 2"),
        ({"encoder": "."}, "needs config.json"),
        ({"encoder": "./no/such/folder"}, "is not a folder, and could not be fetched"),
        ({"mode": "V"}, "--mode does nothing"),
    ],
)
def test_bad_settings_get_one_line_that_names_the_fix(score, settings, message):
    Path("base.tsv").write_text("LAYER,P,R,F\n0,0.1,0.1,0.1\n")
    with pytest.raises(framejury.InputError, match=message) as caught:
        score(ROWS, **settings)
    assert "\n" not in str(caught.value)


def test_a_missing_extra_gives_the_install_command(score, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(framejury.InputError, match=r"pip install '\.\[embed\]'"):
        score(ROWS)
