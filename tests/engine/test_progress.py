"""Progress in a log, where standard error is not a terminal."""

import asyncio
import io
import re
import sys
import threading
import time

import pytest

from framejury import progress
from framejury.metrics.embedding.store import Store
from framejury.progress import Display, line
from support.commands import candidates, write_prompt


class Log(io.StringIO):
    terminal = False

    def isatty(self):
        return self.terminal

    def wait_for(self, words):
        deadline = time.monotonic() + 30
        while words not in self.getvalue() and time.monotonic() < deadline:
            time.sleep(0.002)


@pytest.fixture
def open_log(monkeypatch):
    """Called in the test itself, since pytest puts back its own standard error after the fixtures."""

    def opened(pause=0.01):
        monkeypatch.setattr(sys, "stderr", log := Log())
        monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
        if pause:
            monkeypatch.setattr(progress, "FIRST_PAUSE", pause)
            monkeypatch.setattr(progress, "LONGEST_PAUSE", pause)
        return log

    return opened


def test_a_line_gives_the_count_and_the_time_left_at_the_pace_since_the_first_line():
    first = (60, 9000)  # mostly from the cache
    assert line(20_000, "row", first, first, "") == "Progress: 9,000 of 20,000 rows (45%) in 1 min."
    # 200 rows in 2 minutes, so the other 10,800 take 108.
    assert line(20_000, "row", (180, 9200), first, "200 calls") == (
        "Progress: 9,200 of 20,000 rows (46%) in 3 min, about 1 h 48 min left, 200 calls."
    )
    assert line(20_000, "row", (180, 9000), first, "") == "Progress: 9,000 of 20,000 rows (45%) in 3 min."
    assert "(99%)" in line(20_000, "row", (180, 19_999), first, "")


def test_a_run_that_waits_writes_plain_lines(server, judge, open_log, capsys):
    async def last_is_slow(seen):
        if seen.tagged("text") == "text 2":
            await asyncio.to_thread(log.wait_for, "2 of 3 rows")
        return True

    log, server.judge = open_log(), last_is_slow
    judge(write_prompt("type: bool"), candidates(3))
    assert "Progress: 2 of 3 rows (66%) in 1 min, " in log.getvalue() and "2 calls, 0 cached, " in log.getvalue()
    assert re.fullmatch(r"(Progress: [ -~]+\.\n)+", log.getvalue()) and not capsys.readouterr().out


def test_the_embedding_metrics_write_lines_too(open_log, tmp_path):
    def compute(due):
        yield [(0, 0.5)]
        log.wait_for("1 of 2 rows")
        yield [(1, 0.25)]

    log = open_log()
    assert Store(tmp_path).results(["a", "b"], compute, True) == ["0.5", "0.25"]
    assert "Progress: 1 of 2 rows (50%) in 1 min" in log.getvalue()


@pytest.mark.parametrize(("pause", "shown"), [(None, True), (0.01, False)], ids=["short", "hidden"])
def test_a_short_run_or_one_with_progress_off_writes_nothing(server, judge, open_log, pause, shown):
    log, server.delay = open_log(pause), 0.1
    assert judge(write_prompt("type: bool"), candidates(2), progress=shown).ok and not log.getvalue()


def test_a_terminal_gets_a_bar_and_no_lines(open_log):
    (log := open_log()).terminal = True
    with Display(4, "frame", True, lambda: "a note") as display:
        time.sleep(0.15)  # tqdm draws ten times a second
        display.update(1)
    assert "1/4" in log.getvalue() and "a note" in log.getvalue() and "Progress" not in log.getvalue()


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_closed_log_does_no_harm_and_no_thread_is_left(open_log):
    log, before = open_log(), set(threading.enumerate())
    with Display(4, "frame", True):
        log.close()
        time.sleep(0.05)
    assert set(threading.enumerate()) <= before
