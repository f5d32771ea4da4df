"""SIGTERM and SIGHUP, which clusters and closing terminals send, lose no paid call."""

import asyncio
import os
import pty
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

from framejury.cache.store import Cache
from support.commands import COMMAND, candidates, write_prompt, write_rows
from support.forked import Forked

TWO_RUNS = """
import asyncio, framejury, sys
async def main():
    shared = {"api_base": sys.argv[1], "concurrency": 4}
    runs = [framejury.arun("q.v1.jinja", "rows.jsonl", models=f"hosted_vllm/{name}", **shared) for name in "ab"]
    await asyncio.gather(*runs)
asyncio.run(main())
"""
IN_A_NOTEBOOK = """
import asyncio, framejury, sys
async def main():
    framejury.run("q.v1.jinja", "rows.jsonl", models="hosted_vllm/a", api_base=sys.argv[1], concurrency=8)
asyncio.run(main())
"""


@pytest.fixture
def words(server):
    prompt, rows = write_prompt("type: bool"), write_rows("rows.jsonl", candidates(20))
    judge = ["-m", "hosted_vllm/a", "--api-base", server.url]
    return ["run", prompt, rows, *judge, "--concurrency", "8", "-o", "run"]


def signalled(server, start, number, before=lambda: None):
    """Signal the process group twice while eight calls are in flight. Returns the exit status and the replies kept."""
    sent = threading.Event()

    async def held(seen):
        while not sent.is_set():
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.5 if seen.model == "a" else 1.5)
        return True

    server.judge = held
    process = start()
    try:
        while len(server.requests) < 8:
            assert process.poll() is None
            time.sleep(0.01)
        before()
        for _ in range(2):
            os.killpg(process.pid, number)
            time.sleep(0.3)
        sent.set()
        process.wait(60)
    finally:
        process.kill()
    with Cache() as cache:
        return process.returncode, len(list(cache.lines()))


@pytest.mark.parametrize("workers", [[], ["--workers", "1"]], ids=["alone", "workers"])
def test_sigterm_keeps_the_calls_in_flight(server, words, workers):
    if workers:
        pytest.importorskip("distributed")
    assert signalled(server, lambda: Forked(*words, *workers), signal.SIGTERM) == (143, 8)
    assert len(server.requests) == 8


def test_a_closed_terminal_keeps_the_calls_in_flight(server, words):
    window, terminal = pty.openpty()
    name = os.ttyname(terminal)
    status, kept = signalled(server, lambda: Forked(*words, terminal=name), signal.SIGHUP, lambda: os.close(window))
    os.close(terminal)
    assert status != 0 and kept == len(server.requests) == 8


def test_under_nohup_the_run_goes_on(server, words):
    def start():
        return subprocess.Popen(["nohup", COMMAND, *words], start_new_session=True, stdout=subprocess.DEVNULL)

    assert signalled(server, start, signal.SIGHUP) == (0, 20)


@pytest.mark.parametrize("program", [TWO_RUNS, IN_A_NOTEBOOK], ids=["two runs", "notebook"])
def test_a_python_program_keeps_its_calls_and_then_exits(server, words, program):
    Path("program.py").write_text(program)
    assert signalled(server, lambda: Forked(server.url, program="program.py"), signal.SIGTERM) == (143, 8)
    assert len(server.requests) == 8
