"""A cache on a disk that several machines share. The table of mounts is the only thing that is imitated."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

import framejury
from framejury import RunStopped
from framejury.cache.network_disk import may_be_shared
from framejury.cache.store import TextStore
from support.commands import candidates, write_prompt


@pytest.fixture
def mount(monkeypatch):
    disks = [SimpleNamespace(mountpoint="/", fstype="ext4", opts="rw")]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: disks)
    return lambda kind, at=".": disks.append(SimpleNamespace(mountpoint=str(Path(at).resolve()), fstype=kind, opts=""))


@pytest.mark.parametrize("kind", ["nfs4", "lustre", "gpfs", "cifs", "fuse.sshfs", "some-new-kind"])
def test_the_nearest_mount_decides(mount, kind):
    mount(kind, "home")
    mount("xfs", "home/scratch")
    Path("home").mkdir()
    Path("link").symlink_to("home")
    folders = ["home/cache", "link/other", "home/scratch/cache", "homely/cache"]
    assert [may_be_shared(Path(folder)) for folder in folders] == [True, True, False, False]


def test_runs_at_once_pay_once_and_open_no_database(server, mount):
    async def main():
        settings = {"models": "hosted_vllm/a", "api_base": server.url}
        prompt = write_prompt("type: bool")
        return await asyncio.gather(*(framejury.arun(prompt, candidates(20), **settings) for _ in range(2)))

    mount("nfs")
    server.delay = 0.05
    assert all(run.ok for run in asyncio.run(main())) and len(server.requests) == 20
    assert not list(Path("test-cache").rglob("*.db*"))


def test_replies_follow_a_cache_onto_the_network_and_off_it(server, judge, mount, cli):
    prompt = write_prompt("type: bool")
    judge(prompt, candidates(3))
    database = Path("test-cache/calls/cache.db").read_bytes()
    mount("nfs")
    assert judge(prompt, candidates(5)).ok and len(server.requests) == 5
    assert Path("test-cache/calls/cache.db").read_bytes() == database
    mount("ext4")
    assert judge(prompt, candidates(5)).ok and len(server.requests) == 5
    assert cli("cache", "export", "calls.jsonl").exit_code == 0
    assert len(Path("calls.jsonl").read_text().splitlines()) == 5


def test_what_a_killed_job_or_an_earlier_release_left_in_the_database_is_found(mount):
    with closing(TextStore(Path("old"))) as old:
        mount("nfs", "home")
        for key in ("first", "later"):
            old.add(key, "reply")
            shutil.copytree("old", "home", dirs_exist_ok=True)  # it is open, so the entry is only in its log
            assert TextStore(Path("home")).get(key) == "reply"


@pytest.mark.parametrize("has_links", [True, False])
def test_the_first_value_stays(mount, monkeypatch, has_links):
    def refuse(*_):
        raise PermissionError

    mount("nfs")
    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    stores = [TextStore(Path("store")) for _ in range(8)]
    with ThreadPoolExecutor(8 if has_links else 1) as pool:
        added = list(pool.map(lambda n: stores[n].add("a/key", f"é\n{n}"), range(8)))
    assert sum(added) == 1 and stores[0].get("a/key") == f"é\n{added.index(True)}"
    assert list(stores[0].keys()) == ["a/key"] and not list(Path("store").rglob("*.draft"))


def test_a_damaged_entry_stops_the_run(mount):
    mount("nfs")
    (store := TextStore(Path("store"))).add("key", "value")
    next(Path("store").rglob("*.json")).write_text('["key", "val')
    with pytest.raises(RunStopped, match="is damaged"):
        store.get("key")
