"""`score` on Dask workers. Each builds the metric from all the rows, so idf stays corpus-wide, and scores its share."""

import logging
import pickle
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from framejury.cache.store import Cache
from framejury.metrics.catalog import Entry
from framejury.models.workers import agent, cluster
from framejury.schemas.errors import FramejuryError, RunStopped
from framejury.schemas.item import Item
from framejury.schemas.score_settings import ScoreSettings

SHARE = 256  # rows in one task, at least: enough to fill batches, and little to lose with a worker

Results = list[tuple[int, Any]]
_built: dict[str, tuple[Any, Any]] = {}  # on a worker: the latest metric, with its scratch folder
_one_at_a_time = threading.Lock()


@contextmanager
def on_workers(settings: ScoreSettings, items: list[Item]) -> Iterator[Callable[[Any, Entry, list[str]], None]]:
    """Gives a function that sends a family's uncached rows to the workers. They start only if there are any."""
    with ExitStack() as stack:
        clients: list[Any] = []

        def spread(family: Any, entry: Entry, names: list[str]) -> None:
            def compute(due: list[int], **which: str) -> Iterator[Results]:
                try:
                    if not clients:
                        clients.append(stack.enter_context(cluster.dask_client(settings, asynchronous=False)))
                    yield from _gather(clients[0], (entry, names, settings, family.signature()), items, due, which)
                except (OSError, ValueError, CancelledError):
                    raise cluster.unreachable(settings) from None

            # The overlap metrics have no such step: they take seconds, and stay in the driver.
            if settings.on_workers and hasattr(family, "compute"):
                family.compute = compute

        yield spread


def _gather(
    client: Any, recipe: tuple[Any, ...], items: list[Item], due: list[int], which: dict[str, str]
) -> Iterator[Results]:
    from distributed import KilledWorker, as_completed

    if not client.nthreads():
        logging.getLogger("framejury").warning(cluster.NO_WORKER)
        client.wait_for_workers(1)
    portable = [
        Item({**item, "frames": list(agent.anywhere(item.frames))}) if "frames" in item else item for item in items
    ]
    # A task and not a scatter, so that Dask can make it again when a worker is lost.
    job = client.submit(pickle.loads, pickle.dumps((uuid4().hex, *recipe, portable, agent.ranks(client.nthreads()))))
    tasks = [client.submit(_score, job, share, which, pure=False) for share in _shares(items, due)]
    try:
        for task in as_completed(tasks, loop=client.loop):
            if isinstance(results := task.result(), FramejuryError):
                raise results
            yield results
    except KilledWorker:
        raise RunStopped("Dask workers keep being lost. See their logs, then run the same command again.") from None


def _shares(items: list[Item], due: list[int]) -> Iterator[list[int]]:
    """Rows of one video stay together, so that it is decoded and encoded once."""
    groups = defaultdict(list)
    for n in due:
        groups[items[n].frames[0].sha256 if "frames" in items[n] else items[n].group].append(n)
    size, share = 8 if "frames" in items[due[0]] else SHARE, list[int]()
    for rows in groups.values():
        share += rows
        if len(share) >= size:
            yield share
            share = []
    if share:
        yield share


def _score(job: tuple[Any, ...], share: list[int], which: dict[str, str]) -> Results | FramejuryError:
    """On a worker. Its cache is scratch space: only the driver writes the real one."""
    from distributed import get_worker

    token, entry, names, settings, signature, items, ranks = job
    try:
        with _one_at_a_time:
            if token not in _built:
                _built.clear()
                agent.take_a_gpu(ranks.get(get_worker().address, 0))
                scratch = tempfile.TemporaryDirectory(prefix="framejury-")
                quiet = settings.model_copy(update={"progress": False})
                _built[token] = entry.load()(names, quiet, items, Cache(Path(scratch.name))), scratch
            family = _built[token][0]
            if family.signature() != signature:
                raise RunStopped(
                    f"A worker would compute {family.signature()}, and not {signature}. "
                    "Run the command on a machine of the same kind as the workers."
                )
            agent.check_visible(frame for n in share for frame in items[n].get("frames", ()))
            return [result for part in family.compute(share, **which) for result in part]
    except FramejuryError as error:
        return error
    except (OSError, ValueError) as error:  # the driver would take these for a broken connection
        return RunStopped(
            f"On a worker: {type(error).__name__}: {error}. Correct that, then run the same command again."
        )
