"""A Dask scheduler and two workers, as processes of their own on loopback."""

import asyncio
import json
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image
from pytest import approx

import framejury
from framejury import RunStopped
from framejury.engine.score import _score
from framejury.models import cluster
from framejury.schemas.call import Frame
from framejury.schemas.settings import ScoreSettings
from support.commands import candidates, command, figures, write_prompt, write_rows
from support.forked import Forked
from support.judges import REFERENCE, episode, fact_judge
from support.steady_judge import expected_scores, steady

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    """The scheduler's address, and its workers' processes, and their cache."""
    home = tmp_path_factory.mktemp("dask")
    shared = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0", "--scheduler-file=s.json"]
    roles = [["scheduler", "--port", "0"], *[["worker", "--no-nanny", "--nthreads", "1"]] * 2]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        patch.setenv("FRAMEJURY_CACHE", str(home / "cache"))
        patch.setenv("DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED", "False")
        processes = [Forked(*role, *shared, program="dask") for role in roles]
    try:
        with distributed.Client(scheduler_file=str(home / "s.json"), set_as_default=False, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        yield json.loads((home / "s.json").read_text())["address"], processes[1:], home / "cache"
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_workers_give_the_same_scores_signature_and_number_of_calls(dask, server, judge):
    server.judge = fact_judge
    data = {name: [episode(f"seen{n} {name}", REFERENCE, id=n) for n in (1, 2)] for name in "xy"}
    alone, shared = judge("mfactsum", data, cache="alone"), judge("mfactsum", data, scheduler=dask[0])
    assert shared.to_dict() == alone.to_dict() and framejury.replay(shared).ok


def test_the_budget_holds_for_the_whole_run(dask, server, judge):
    priced = [{"name": "hosted_vllm/a", "input_price": 90, "output_price": 100}]  # a call costs $0.01
    with pytest.raises(RunStopped, match="--max-cost"):
        judge(write_prompt("type: bool"), candidates(50), priced, scheduler=dask[0], max_cost=0.2)
    assert 17 <= len(server.requests) <= 20


def test_media_that_a_worker_cannot_see_stops_the_run_which_then_resumes(dask, server, judge):
    async def vanishing(panel, item):
        if not Path("hidden.png").exists():
            Path("f.png").rename("hidden.png")
        return {"score": (await panel.ask("alignment", candidate="x", frames=item.frames)).value}

    server.judge, rows = lambda seen: 3, [{"id": 1, "frames": "f.png"}]
    Image.new("RGB", (8, 8)).save("f.png")
    with pytest.raises(RunStopped, match=r"A worker cannot see .*f\.png"):
        judge(vanishing, rows, scheduler=dask[0], out="run")
    Image.new("RGB", (8, 8)).save("f.png")
    assert figures(judge(vanishing, rows, scheduler=dask[0], out="run")) == {"score": 3}
    with pytest.raises(RunStopped, match="sees another file"):
        cluster.check_visible([Frame("0" * 64, None, 8, Path("f.png"))])


def test_local_judges_and_encoders_run_on_workers_with_corpus_wide_idf(dask, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr("framejury.engine.score.SHARE", 2)
    monkeypatch.setenv("FRAMEJURY_CACHE", str(dask[2]))  # so that the encoder is compiled once
    words = ["a", "man", "dog", "runs", "cooks", "sleeps", "outside"]
    rows = [{"id": n, "candidate": " ".join(words[n:]), "reference": " ".join(words[n : n + 2])} for n in range(6)]
    places = [{"cache": "alone"}, {"cache": "shared", "scheduler": dask[0]}]
    judged = [framejury.run("support", rows, models="local/google/flan-t5-small", **place) for place in places]
    encoder = {"encoder": "distilbert/distilbert-base-uncased", "layer": 1, "idf": True}
    scored = [framejury.score(rows, ["bertscore", "cider"], **encoder, **place) for place in places]
    for alone, shared in (judged, scored):
        assert shared.signature == alone.signature and list(shared.scores.value) == approx(
            list(alone.scores.value), abs=1e-4
        )


def test_a_workers_own_error_is_not_blamed_on_the_scheduler(dask):
    class Full:
        def load(self):
            raise OSError("No space left on device")

    job = ("token", Full(), [], ScoreSettings(metrics=["bertscore"]), {}, [], {})
    with distributed.Client(dask[0], set_as_default=False) as client:
        outcome = client.submit(_score, job, [], {}).result()
    assert isinstance(outcome, RunStopped) and "On a worker: OSError: No space left" in str(outcome)


def test_a_worker_killed_mid_run_costs_only_its_calls_in_flight(dask, server, judge):
    killed = asyncio.Event()

    async def killing(seen):
        if len(server.requests) == 100 + 16:  # every slot is held by now, so both workers have calls in flight
            dask[1][0].kill()
            killed.set()
        if len(server.requests) > 100:
            await killed.wait()
        return steady(seen)

    server.judge, server.delay = killing, 0.02
    run = judge(write_prompt("type: scale, min: 1, max: 5"), candidates(100), "abc", scheduler=dask[0], concurrency=16)
    assert list(run.scores.value) == expected_scores(100, "abc") and 300 < len(server.requests) <= 300 + 16


def test_an_unreachable_scheduler_stops_the_run(judge, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(RunStopped, match=r"scheduler at .* cannot be reached"):
            judge(write_prompt("type: bool"), candidates(20), scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")


def test_a_local_cluster_through_the_command(server):
    server.judge = lambda seen: "A longer summary." if "Talk 1" in seen.text else "A summary."
    rows = write_rows("rows.jsonl", [{"id": n, "transcript": f"Talk {n}."} for n in range(20)])
    done = command(
        "generate", "direct-summary", rows, "-m", "hosted_vllm/a", "--api-base", server.url, "--workers", 2, "-o", "run"
    )
    assert (done.returncode, done.stderr) == (0, "") and "20 sent" in done.stdout


def test_a_local_cluster_leaves_dasks_usual_port_alone():
    with cluster.dask_client(SimpleNamespace(scheduler=None, workers=0), asynchronous=False) as client:
        server = client.cluster.scheduler.http_server
        assert server.address == "127.0.0.1" and server.port != 8787


def test_the_workers_of_each_host_are_numbered_apart():
    addresses = ["tcp://b:2", "tcp://a:9", "tcp://b:1", "tcp://a:3"]
    assert cluster.ranks(addresses) == {"tcp://a:3": 0, "tcp://a:9": 1, "tcp://b:1": 0, "tcp://b:2": 1}
