"""Carrying out a plan: judge the rows, keep the record, and sum up."""

import json
import logging
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from framejury.cache.exchange import merge
from framejury.cache.store import Cache
from framejury.engine import advice
from framejury.engine.plan import Plan
from framejury.judges.rows import Judged, judge_rows
from framejury.judges.steps import Steps
from framejury.models.attempts import Attempts
from framejury.models.batch import BATCHES
from framejury.models.budget import LEDGER, Ledger, one_budget
from framejury.models.client import Client
from framejury.models.judge_models import is_another_servers
from framejury.progress import Display
from framejury.runs import records, signature
from framejury.runs.folder import Folder
from framejury.runs.privacy import Scrubber, public_item, remember, remember_servers, servers_of
from framejury.runs.questions import QUESTION_FILES, QuestionWriter
from framejury.runs.records import output_record, save_images
from framejury.runs.result import Run
from framejury.runs.seeds import merged
from framejury.runs.stored import StoredRun
from framejury.runs.summary import (
    CallTotals,
    Result,
    at_levels,
    coverage,
    overall,
    reported,
    summarise,
    with_floor,
    with_test_set,
)
from framejury.schemas.call import Call, judge_name
from framejury.schemas.errors import InputError, RunStopped, counted
from framejury.schemas.privacy import public_call
from framejury.schemas.score import Metric, RowScore
from framejury.schemas.settings import FolderSettings
from framejury.schemas.verdict import Place, Reading, Vote

log = logging.getLogger("framejury")

_LIBRARIES = ("litellm", "instructor", "transformers", "torch", "av")


def _calls(totals: CallTotals) -> str:
    cost = "cost unknown" if totals.spent is None else f"${totals.spent:.2f}"
    return f"{counted(totals.sent, 'calls')}, {totals.cached:,} cached, {cost}"


async def execute(plan: Plan, cache: Cache, out: str | Path | None) -> Run:
    settings, manifest, protocol = plan.settings, plan.manifest, plan.resolved.protocol
    # Batch jobs are paid for, so they must outlive a temporary folder.
    jobs = cache.folder / BATCHES / manifest.identity[:16] if out is None else Path(out).expanduser() / BATCHES
    totals, steps = CallTotals(), Steps(protocol, plan.resolved.prompts)
    scores: list[RowScore] = []
    written = dict.fromkeys(protocol.files, 0)
    with (
        Folder(out, manifest, settings.overwrite) as folder,
        Display(len(plan.items), "row", settings.progress, partial(_calls, totals)) as bar,
        _alone_in(jobs) if out is None and settings.batch else nullcontext(),
        one_budget(
            settings.max_cost, ledger := Ledger(_ledger_file(out, jobs, settings.batch), manifest.identity[:16])
        ),
    ):

        def record(judge: str, call: Call, bought: bool) -> None:
            if totals.add(judge, call := public_call(call), bought):
                folder.write("calls.jsonl", call.line + "\n")
                bar.update(0)

        def done(row: Judged) -> None:
            stored = {item["system"]: public_item(dict(item.items()), manifest) for item in row.items}
            for asked in row.asked:
                for name, line in questions.records(asked, stored[asked.system], steps.prompts[asked.step]):
                    folder.write_records(name, [line])
            folder.write_records("scores.jsonl", map(records.score_record, row.scores))
            scores.extend(row.scores)
            for name, output in row.outputs:
                manifest.images |= save_images(output, home, images)
                folder.write_records(name, [output_record(output, home)])
                written[name] += 1
            bar.update(len(row.items))

        def refill() -> None:
            """The folder's own replies were paid for, even if this cache has never seen them."""
            if folder.earlier and folder.earlier.has("calls.jsonl"):
                merge(cache, folder.earlier.lines("calls.jsonl"), sources)

        sources = servers_of(folder.earlier.manifest, folder.path) if folder.earlier else {}
        if folder.earlier and folder.earlier.manifest.status == "complete" and not settings.overwrite:
            _check_same_servers(folder.earlier, plan, cache, sources)
        if settings.overwrite or folder.is_older:
            refill()
        metrics = at_levels(protocol.metrics, map(protocol.needs.level_of, plan.items))
        if summary := folder.figures_to_keep():
            await _check_same_figures(folder, summary, plan, cache, metrics)
        home, manifest.fields = folder.path.resolve(), list(protocol.needs.fields)
        images = ChainMap(manifest.images, folder.earlier.manifest.images if folder.earlier else {})
        folder.write_records("items.jsonl", records.item_records(plan.items, home, manifest))
        questions = QuestionWriter()
        names = ((one.identity.model, one.model.name) for one in plan.judge_models.values())
        remember(manifest, {public: full for public, full in names if public != full})
        if out is not None:
            tags = {
                name: sources.get(name) if one.any_server else one.server for name, one in plan.judge_models.items()
            }
            remember_servers(manifest, folder.path, tags)
        for name in ("calls.jsonl", *QUESTION_FILES, *written):
            folder.write(name, "")
        client = Client(plan.judge_models, settings, cache, record, refill)
        try:
            if settings.batch and not settings.offline:
                from framejury.engine.batch_rounds import BatchClient  # it imports litellm

                refill()
                client = BatchClient(plan, cache, record, jobs)
                await client.fill()
            elif _has_open_jobs(jobs):
                raise InputError(
                    f"{jobs} has batch jobs that are not collected yet. Collect them with --batch and without "
                    "--offline; or, to pay for their requests again, delete that folder."
                )
            await judge_plan(plan, steps, client, done)
        except BaseException:
            # The stopped run is about to take the place of an earlier unfinished one.
            if folder.earlier and folder.earlier.manifest.status != "complete":
                with suppress(RunStopped):  # the first error is the one to show
                    refill()
            raise
        bar.close()
        for prompt in {prompt.file_name: prompt for prompt in steps.prompts.values()}.values():
            folder.write(f"prompts/{prompt.file_name}", prompt.source)
        manifest.steps = {step: prompt.file_name for step, prompt in steps.prompts.items()}
        manifest.facts = signature.of_protocol(
            protocol, plan.rules, steps.prompts, plan.items, totals.dropped, manifest.facts.truth
        )
        manifest.served = {judge: sorted(served) for judge, served in sorted(totals.served.items())}
        manifest.replies_dated = totals.dates
        account = {
            "cost_usd": totals.spent,
            "total_cost_usd": totals.total,
            "calls": totals.calls(len(client.failed)),
            **({"files": written} if written else {}),
        }
        late = list(advice.about_calls(plan.rules, totals, client.failed.values()))
        run = conclude(folder, scores, metrics, settings, account, plan.warnings, late, protocol.warnings)
        if out is None or not client.failed:  # no later command of this run has anything to buy
            ledger.clear()
        return run


def conclude(
    folder: Folder,
    scores: Sequence[RowScore],
    metrics: Sequence[Metric],
    settings: FolderSettings,
    account: dict[str, Any],
    shown: list[str],
    late: list[str],
    meanings: Mapping[str, str],
) -> Run:
    """Sum up and publish any kind of run. `shown` are the warnings already logged, and `late` those not yet."""
    manifest = folder.manifest
    manifest.metrics = reported(metrics, scores)
    manifest.signature = manifest.facts.line()
    manifest.versions |= _versions()
    results = with_floor(summarise(scores, manifest.metrics, settings.seed, manifest.seeds), settings.min_coverage)
    meanings = {**advice.about_ties(manifest.rules), **meanings}
    late = [*late, *advice.about_figures(results, scores, settings.min_coverage, meanings)]
    document = {
        "protocol": manifest.protocol,
        "ok": is_covered(results, settings.min_coverage),
        "results": results,
        "signature": manifest.signature,
        **account,
        "warnings": shown + late,
    }
    folder.publish(Scrubber([manifest], (result["system"] for result in results)).document(document))
    for warning in late:
        log.warning(warning)
    if manifest.test_set:
        document["results"] = with_test_set(results, merged(scores, manifest.seeds), manifest.test_set)
    return Run(document, folder.path)


def is_covered(results: Sequence[Result], floor: float) -> bool:
    """A run's `ok`."""
    return all(coverage(result) >= floor for result in overall(results) if result["rater"] is None)


async def judge_plan(plan: Plan, steps: Steps, client: Client, done: Callable[[Judged], None]) -> None:
    # More rows than calls are open, so that slow rows do not idle the line and local batches fill.
    workers = max(2 * plan.settings.concurrency, 64)
    try:
        await judge_rows(plan.resolved.protocol, plan.items, plan.rules, steps, client, done, workers)
    finally:
        await client.close()


class _CacheOnly(Client):
    """A reply that the cache lacks counts as a call that failed."""

    async def request(self, attempts: Attempts, place: Place) -> Vote:
        return attempts.vote(Reading("error"))


async def _check_same_figures(
    folder: Folder, summary: dict[str, Any], plan: Plan, cache: Cache, metrics: Sequence[Metric]
) -> None:
    """Judge the rows on the replies so far. Calls that failed in the stored run may then be tried again."""
    settings, scores = plan.settings.model_copy(update={"retry_failed": False}), list[RowScore]()
    client = _CacheOnly(plan.judge_models, settings, cache, lambda *call: None)
    steps = Steps(plan.resolved.protocol, plan.resolved.prompts)
    await judge_plan(plan, steps, client, lambda row: scores.extend(row.scores))
    if (lacking := len(client.failed) - summary["calls"]["failed"]) > 0:
        raise folder.would_change(f"ask new questions ({lacking:,}), which can change its figures")
    folder.check_figures(
        summary["results"], summarise(scores, reported(metrics, scores), settings.seed, plan.manifest.seeds)
    )


def _check_same_servers(earlier: StoredRun, plan: Plan, cache: Cache, sources: Mapping[str, str]) -> None:
    """Before another server's replies are paid for, which the finished folder would then refuse."""
    unchecked = {name: one for name, one in plan.judge_models.items() if one.server and not one.any_server}
    for line in earlier.lines("calls.jsonl") if unchecked and earlier.has("calls.jsonl") else ():
        with suppress(ValueError):  # a damaged call is not used at all
            call, asked = Call.load(line), json.loads(line)["request"]
            judge = unchecked.pop(name := judge_name(asked["model"], asked["label"]), None)
            if judge and (sources.get(name, judge.server) != judge.server or is_another_servers(cache, call, judge)):
                raise InputError(
                    f"{earlier.path} holds replies of {judge.identity.name} from another server. To use them, give "
                    "--offline and no address. To ask this server, choose another -o or pass --overwrite. For a "
                    "model whose address changes, use --label from the start."
                )
        if not unchecked:
            return


def _alone_in(jobs: Path) -> AbstractContextManager[Any]:
    """The jobs of a run without a folder are in the cache, where no run folder's lock guards them."""
    try:
        return FileLock(jobs.with_suffix(".lock"), thread_local=False).acquire(blocking=False)
    except Timeout:
        raise InputError("Another process is making this same run in batches. Wait for it to end.") from None


def _ledger_file(out: str | Path | None, jobs: Path, batch: bool) -> Path | None:
    """Without a folder, only a run in batches is resumed by a later command."""
    if out is None:
        return jobs / LEDGER if batch else None
    return Path(out).expanduser() / LEDGER


def _has_open_jobs(folder: Path) -> bool:
    """A job has its state from its upload on, and its requests until it is collected."""
    return any(
        path.with_name(path.name.replace("job.json", "requests.jsonl")).exists() for path in folder.glob("*.job.json")
    )


def _versions() -> dict[str, str]:
    """Of the libraries that this process used; a warm run has used none."""
    return {name: _version(name) for name in _LIBRARIES if name in sys.modules}


@lru_cache
def _version(library: str) -> str:
    from importlib.metadata import version

    return version(library)
