import functools
import gc
import os
import re
import signal
import ssl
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

# litellm makes new clients for each run and each look at a batch, and each would read all the certificates again.
ssl.create_default_context = functools.cache(ssl.create_default_context)

# A shell's background job ignores Ctrl-C, and so would the commands that the tests stop with it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

DATA = os.environ.get("FRAMEJURY_TEST_DATA") and Path(os.environ["FRAMEJURY_TEST_DATA"]).resolve()

# The slowest files start first, so that no worker is left with one at the end.
SLOWEST = (
    "docs", "dask", "resilience", "local", "transcribe", "examples", "demo", "embedding", "client", "budget", "cli",
    "rate", "report", "meteor", "signals", "batch", "released", "finished", "overwrite", "scorer",
)  # fmt: skip
SLOW_FIXTURES = {"browser", "pdflatex", "shared_data"}


@pytest.hookimpl(tryfirst=True)  # before -m selects by the marks
def pytest_collection_modifyitems(items):
    def place(item):
        return next((n for n, name in enumerate(SLOWEST) if item.path.name.startswith(f"test_{name}")), len(SLOWEST))

    items.sort(key=place)
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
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
