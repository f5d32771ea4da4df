"""The link of `framejury rate` outlasts a restart."""

import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from framejury.rating.ratings_file import RatingsFile
from framejury.rating.server import serve
from framejury.rating.study import prepare
from framejury.schemas.errors import InputError
from support.commands import write_prompt, write_rows


class Ready(Exception):
    pass


def started(out="study/r.csv", sample=4, seed=0, port=0):
    """The link, and what each page shows."""

    def ready(link):
        raise Ready(link)

    rows = [{"id": n, "system": s, "candidate": s, "reference": "b"} for n in range(9) for s in "xy"]
    study = prepare([str(write_rows("rows.jsonl", rows))], str(write_prompt("type: bool")), sample, seed)
    with RatingsFile(Path(out), study) as ratings_file, pytest.raises(Ready) as told:
        serve(study, ratings_file, "", "127.0.0.1", port, ready)
    return str(told.value), [page.shown for page in study.pages]


def test_the_link_and_the_page_numbers_outlast_a_restart_and_a_larger_sample():
    link, pages = started()
    assert started() == (link, pages)
    again, more = started(sample=9)
    assert (again, more[:8], len(more)) == (link, pages, 18)
    secret = urlsplit(link).path.strip("/")
    (kept,) = [path for path in Path().rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]
    assert (kept.parts[0], kept.stat().st_mode & 0o777) == ("test-state", 0o600)
    assert secret not in started(out="other.csv")[0]


def test_other_pages_get_another_secret_so_that_an_open_tab_cannot_answer_the_wrong_one(caplog):
    assert urlsplit(started(sample=9)[0]).path != urlsplit(started(sample=9, seed=1)[0]).path
    assert "earlier link no longer works" in caplog.text


def test_a_port_that_is_taken_is_not_silently_changed():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    started(port=port)
    with socket.create_server(("127.0.0.1", port)), pytest.raises(InputError, match=f"link has the port {port}"):
        started()
