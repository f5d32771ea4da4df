"""`score`: metrics that need no judge, in the same run folder as a judge's run."""

import logging
import math
import pickle
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from pydantic_core import to_json

from framejury.cache.store import Cache
from framejury.data.items import Loaded, load_items
from framejury.data.tables import uncollected
from framejury.engine import file_advice
from framejury.engine.finished import Finished
from framejury.engine.plan import by_id, new_manifest
from framejury.engine.runner import conclude
from framejury.metrics.catalog import Entry, Family, select
from framejury.models import cluster
from framejury.runs import records, signature
from framejury.runs.folder import Folder
from framejury.runs.result import Run
from framejury.runs.summary import at_levels, summarise
from framejury.schemas.errors import FramejuryError, InputError, RunStopped
from framejury.schemas.item import CATEGORY, Item, Kind, Needs
from framejury.schemas.manifest import Manifest
from framejury.schemas.score import Metric, RowScore, Score
from framejury.schemas.settings import ScoreSettings

_LINES = 2000  # of scores.jsonl, written at once

# On Dask workers, each builds the metric from all the rows, so idf stays corpus-wide, and scores its share.
SHARE = 256  # rows in one task, at least: enough to fill batches, and little to lose with a worker

Results = list[tuple[int, Any]]
_built: dict[str, tuple[Any, Any]] = {}  # on a worker: the latest metric, with its scratch folder
_one_at_a_time = threading.Lock()


def _on_workers(settings: ScoreSettings, connect: Callable[[], Any], *work: Any, **which: str) -> Iterator[Results]:
    """It takes the place of a family's `compute`, so the workers start only if some rows are not cached."""
    try:
        yield from _gather(connect(), which, *work)
    except (OSError, ValueError, CancelledError):
        raise cluster.unreachable(settings) from None


def _gather(client: Any, which: dict[str, str], recipe: Any, items: list[Item], due: list[int]) -> Iterator[Results]:
    from distributed import KilledWorker, as_completed

    if not client.nthreads():
        logging.getLogger("framejury").warning(cluster.NO_WORKER)
        client.wait_for_workers(1)
    portable = [
        Item({**item, "frames": list(cluster.anywhere(item.frames))}) if "frames" in item else item for item in items
    ]
    # A task and not a scatter, so that Dask can make it again when a worker is lost.
    job = client.submit(pickle.loads, pickle.dumps((uuid4().hex, *recipe, portable, cluster.ranks(client.nthreads()))))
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

    token, entry, names, settings, facts, items, ranks = job
    try:
        with _one_at_a_time:
            if token not in _built:
                _built.clear()
                cluster.take_a_gpu(ranks.get(get_worker().address, 0))
                scratch = tempfile.TemporaryDirectory(prefix="framejury-")
                quiet = settings.model_copy(update={"progress": False})
                _built[token] = entry.load()(names, quiet, items, Path(scratch.name)), scratch
            family = _built[token][0]
            if family.signature() != facts:
                raise RunStopped(
                    f"A worker would compute {family.signature().parts()}, and not {facts.parts()}. "
                    "Run the command on a machine of the same kind as the workers."
                )
            cluster.check_visible(frame for n in share for frame in items[n].get("frames", ()))
            return [result for part in family.compute(share, **which) for result in part]
    except FramejuryError as error:
        return error
    except (OSError, ValueError) as error:  # the driver would take these for a broken connection
        return RunStopped(
            f"On a worker: {type(error).__name__}: {error}. Correct that, then run the same command again."
        )


def score(data: Any, metrics: str | list[str], *, out: str | Path | None = None, **given: Any) -> Run:
    """Score `data` on overlap or embedding `metrics`, and write the run folder `out` (a temporary one if None).

    `data` is as for `run`, and the other settings are the options of the command line.
    """
    return score_rows(data, out, {"metrics": metrics, **given})


def score_rows(data: Any, out: str | Path | None, given: dict[str, Any], loaded: Loaded | None = None) -> Run:
    """`score`. A caller that has read `data` with these settings passes it as `loaded`."""
    settings, chosen, needs = prepare(given["metrics"], given)
    with Cache(settings.cache) as cache, nullcontext() if any(map(loads_a_model, chosen)) else uncollected():
        with file_advice.added(data, needs, settings, cache.memo):
            loaded = loaded or load_items(data, needs, settings, cache.memo, whole=True).checked()
            loaded = replace(loaded, warnings=list(loaded.warnings))
            loaded = file_advice.for_skipped(loaded, data, needs, settings, cache.memo)
            plan = partial(plan_scores, loaded, settings, chosen, needs, cache.folder)
            # The plan tells a model's weights and runtime. Without a model, the rows and settings fix it.
            planned = plan() if any(map(loads_a_model, chosen)) else None
            facts = planned and planned.manifest.facts.model_dump(mode="json")
            sources = [facts, loaded.warnings, loaded.test_set, list(loaded.seeds.items())]
            finished = None if out is None else Finished(cache, out, loaded.items, settings, sources)
            if finished and (made := finished.find()):
                return made
            planned = planned or plan()
        made = score_plan(planned, out)
        if finished:
            finished.keep(made, planned.manifest, made.warnings)
        return made


def loads_a_model(entry: Entry) -> bool:
    return "dense" not in entry.options


class ScorePlan(NamedTuple):
    """A run of `score`, checked and ready to be computed."""

    loaded: Loaded
    settings: ScoreSettings
    chosen: dict[Entry, list[str]]
    families: list[Family]
    manifest: Manifest


def plan_scores(
    loaded: Loaded, settings: ScoreSettings, chosen: dict[Entry, list[str]], needs: Needs, cache: Path
) -> ScorePlan:
    loaded = replace(loaded, items=(items := by_id(loaded.items)))
    families = [entry.load()(names, settings, items, cache) for entry, names in chosen.items()]
    asked = [name for names in chosen.values() for name in names]
    facts = signature.of_metrics(asked, [family.signature() for family in families], settings, items, needs)
    manifest = new_manifest("score", facts, items, settings, loaded.seeds, kind="score", test_set=loaded.test_set)
    return ScorePlan(loaded, settings, chosen, families, manifest)


def score_plan(planned: ScorePlan, out: str | Path | None) -> Run:
    loaded, settings, chosen, families, manifest = planned
    items = loaded.items
    for warning in loaded.warnings:
        logging.getLogger("framejury").warning(warning)
    with Folder(out, manifest, settings.overwrite) as folder, ExitStack() as closing:
        connect = lru_cache(lambda: closing.enter_context(cluster.dask_client(settings, asynchronous=False)))
        for family, (entry, names) in zip(families, chosen.items(), strict=True):
            # The overlap metrics have no such step: they take seconds, and stay in the driver.
            if settings.on_workers and hasattr(family, "compute"):
                recipe = entry, names, settings, family.signature()
                family.compute = partial(_on_workers, settings, connect, recipe, items)
        scored = [family.score() for family in families]
        columns: dict[Metric, list[Score]] = {m: column for part in scored for m, column in part.scores.items()}
        scores, reported = _by_level(items, columns)
        if summary := folder.figures_to_keep():
            folder.check_figures(summary["results"], summarise(scores, reported, settings.seed, manifest.seeds))
        home = folder.path.resolve()
        folder.write_records("items.jsonl", records.item_records(items, home, manifest))
        _write_scores(folder, scores)
        for grounding in filter(None, (part.grounding for part in scored)):
            folder.write_records("grounding.jsonl", grounding)
        account = {"cost_usd": 0.0, "total_cost_usd": 0.0, "calls": {"sent": 0, "cached": 0, "failed": 0}}
        late = [warning for part in scored for warning in part.warnings]
        return conclude(folder, scores, reported, settings, account, loaded.warnings, late, {})


def prepare(metrics: str | list[str], given: dict[str, Any]) -> tuple[ScoreSettings, dict[Entry, list[str]], Needs]:
    """The settings, the families of metrics with their names, and the fields that those read."""
    settings = ScoreSettings.parse({"metrics": metrics, **given})
    if settings.tiou and not settings.dense:
        raise InputError("--tiou is the threshold at which dense captions are paired. Add --dense, or leave it out.")
    chosen = select(settings.metrics, settings.model_fields_set)
    fields: dict[str, Kind] = {"candidate": "text", "references": "texts", "level": "text"}
    optional: tuple[str, ...] = ("references", "frames", "level")
    if settings.dense:
        if others := [name for entry, names in chosen.items() if "dense" not in entry.options for name in names]:
            raise InputError(f"--dense is for overlap metrics. Leave out {', '.join(others)}.")
        fields = {"segments": "segments", "reference_segments": "segments"}
    elif any(entry.sentences for entry in chosen):
        fields["segments"] = "segments"
        optional += ("segments",)
    if visual := [entry for entry in chosen if entry.visual and not (settings.mode == "T" and "mode" in entry.options)]:
        fields["frames"] = "images"
        if settings.fps is None and settings.frames is None:
            if len(visual) > 1:
                raise InputError("videoscore takes other frames than factvc and emscore. Score it in a run of its own.")
            settings = settings.model_copy(update=dict(zip(("fps", "frames"), visual[0].sampling, strict=True)))
    return settings, chosen, Needs("score", fields, optional, judged=False)


def _by_level(items: list[Item], columns: dict[Metric, list[Score]]) -> tuple[list[RowScore], list[Metric]]:
    """The rows' scores, and their metrics. A row that has a `level` counts toward METRIC@LEVEL alone."""
    levels = [item.get("level", "").strip() for item in items]
    *about, categories = ([item.get(name) for item in items] for name in ("id", "system", "group", CATEGORY))
    by_metric = []
    for metric, column in columns.items():
        names = {level: metric.at(level).name for level in set(levels)}
        by_metric.append(list(map(RowScore, *about, repeat(None), map(names.get, levels), column, categories)))
    return list(chain.from_iterable(zip(*by_metric, strict=True))), at_levels(list(columns), levels)


def _write_scores(folder: Folder, scores: list[RowScore]) -> None:
    """The standard library would take longer to write these lines than the overlap metrics take to compute them."""
    if not math.isfinite(sum(row.score.value or 0 for row in scores)):
        raise ValueError("a score is not a finite number")
    for start in range(0, len(scores), _LINES):
        lines = map(to_json, map(records.score_record, scores[start : start + _LINES]))
        folder.write("scores.jsonl", b"\n".join(lines).decode() + "\n")
