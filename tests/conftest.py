import gc
import os
import re
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import framejury
from support.loopback import Server
from support.manual import share_cache

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # as the command does
if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):  # torch and ONNX Runtime would each take every core
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    os.environ.setdefault("OMP_NUM_THREADS", str(max(cores // int(workers), 1)))

gc.set_threshold(50_000, 20, 20)  # as the command does

# A shell's background job ignores Ctrl-C, and so would the commands that the tests stop with it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

DATA = os.environ.get("FRAMEJURY_TEST_DATA") and Path(os.environ["FRAMEJURY_TEST_DATA"]).resolve()

# The slowest files start first, so that no worker is left with one at the end.
SLOW = (
    "resilience", "dask", "docs", "local", "embedding", "demo", "examples", "client", "rate", "report", "meteor", "cli",
    "batch", "overwrite", "released", "scorer",
)  # fmt: skip

# `make test-fast` leaves out these, and any test that is marked `slow` where it is written.
NOT_FAST_FILES = (
    "resilience", "dask", "batch", "docs", "local", "embedding", "default_judge", "demo", "examples", "meteor",
    "budget", "client", "media_formats", "overwrite", "pairwise", "rejudge", "benchmarks", "pipelines", "providers",
    "packing", "breakdown", "many_systems", "archive", "prompt_caches",
    "recap", "transcribe",
)  # fmt: skip
NOT_FAST_FIXTURES = {"browser", "pdflatex", "shared_data"}
NOT_FAST_TESTS = {
    "test_dataframes_and_datasets",
    "test_the_iccs_equal_pingouin",
    "test_judging_through_a_real_transformers_serve",
    "test_calls_that_bring_nothing_are_not_bought_without_end",
    "test_intervals_cover_and_tests_hold_their_level_with_rows_clustered_by_video",
    "test_a_table_round_trips_through_each_format",
    "test_the_captions_shown_as_chosen_give_the_runs_own_scores",
    "test_a_folder_and_its_zip_replay_with_no_cache_or_server",
    "test_rouge_equals_rouge_score",
    "test_coco_metrics_equal_pycocoevalcap",
    "test_a_plot_places_each_system_and_keeps_its_name",
    "test_a_closed_prompt_is_put_to_people_as_to_the_judge",
    "test_the_order_is_even_and_fixed_by_seed_and_rater",
    "test_every_keyed_field_changes_the_key_and_no_other_does",
}


def is_slow_file(path):
    return path.name.removeprefix("test_").startswith(NOT_FAST_FILES)


def is_slow(item):
    needs_much = not NOT_FAST_FIXTURES.isdisjoint(item.fixturenames)
    return needs_much or is_slow_file(item.path) or item.originalname in NOT_FAST_TESTS


def pytest_ignore_collect(collection_path, config):
    """Just to collect the slow files takes seconds, as they import torch."""
    return (config.option.markexpr == "not slow" and is_slow_file(collection_path)) or None


@pytest.hookimpl(tryfirst=True)  # before -m selects by the marks
def pytest_collection_modifyitems(items):
    def place(item):
        return next((n for n, name in enumerate(SLOW) if item.path.name.startswith(f"test_{name}")), len(SLOW))

    items.sort(key=place)
    for item in filter(is_slow, items):
        item.add_marker("slow")


def pytest_runtest_logstart(frozen=[0]):  # noqa: B006
    """Each full collection would walk all the objects of torch, litellm and whatever else was imported since."""
    if len(sys.modules) > frozen[0] + 100:
        frozen[0] = len(sys.modules)
        gc.collect()
        gc.freeze()


@pytest.fixture(scope="session")
def shared_data():
    if not DATA or not DATA.is_dir():
        pytest.skip("FRAMEJURY_TEST_DATA does not name the folder of reference data")
    return DATA


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Each test has its own folder and cache, and no real key."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FRAMEJURY_CACHE", str(tmp_path / "test-cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "test-state"))
    for name in [name for name in os.environ if re.search(r"_API_(KEY|BASE)$", name)]:
        monkeypatch.delenv(name)


@pytest.fixture
def shared_cache(_isolated, monkeypatch, tmp_path_factory):
    """In place of the test's own, so that a real model answers once, and METEOR's index is built once."""
    return share_cache(monkeypatch, tmp_path_factory)


@pytest.fixture
def server():
    server = Server()
    yield server
    server.close()


@pytest.fixture
def no_waits(monkeypatch):
    monkeypatch.setattr("framejury.models.hosted.calls.FIRST_WAIT", 0.001)


@pytest.fixture
def judge(server):
    """`framejury.run` against the loopback server. `models` are names on that server."""

    def run(protocol, data, models="a", **settings):
        models = [f"hosted_vllm/{name}" for name in models] if isinstance(models, str) else models
        return framejury.run(protocol, data, models=models, **{"api_base": server.url} | settings)

    return run


@pytest.fixture
def cli():
    """The command line, in this process."""
    from click.testing import CliRunner

    from framejury.cli import cli

    return lambda *words: CliRunner().invoke(cli, [str(word) for word in words], catch_exceptions=False)
