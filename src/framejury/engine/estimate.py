"""--dry-run: what a plan would send and cost, and what --pack would save."""

from dataclasses import replace
from typing import Any

from framejury.cache.store import Cache
from framejury.engine.plan import Plan
from framejury.engine.runner import judge_plan
from framejury.judges.catalog import USUAL_PACK, packed
from framejury.judges.steps import Steps
from framejury.models import servers
from framejury.models.dry_run import DryClient
from framejury.runs.result import Run
from framejury.runs.summary import CallTotals

_COUNTS = ("calls", "input_tokens", "output_tokens")


async def estimate(plan: Plan, cache: Cache) -> Run:
    """A dry run: nothing is sent, and no folder is written."""
    totals = CallTotals()
    needed = await _needed(plan, cache, totals)
    hosted = {name: one.model for name, one in plan.judge_models.items() if not one.local}
    needed["servers"] = [
        {"model": name, "host": servers.host(model), "key_variable": servers.key_variable(model)}
        for name, model in hosted.items()
    ]
    needed["packed"] = None
    if needed["calls"] and (other := _with_packs(plan)):
        fewer = await _needed(other, cache, CallTotals())
        if fewer["calls"] < needed["calls"]:
            parts = (*_COUNTS, "cost_usd")
            saved = {n: None if None in (needed[n], fewer[n]) else needed[n] - fewer[n] for n in parts}
            needed["packed"] = {"pack": USUAL_PACK, **fewer, "saved": saved}
    document = {
        "protocol": plan.manifest.protocol,
        "dry_run": True,
        "results": [],
        "signature": plan.manifest.signature,
        "cost_usd": 0.0,
        "calls": {"sent": 0, "cached": totals.cached, "failed": 0},
        "estimate": needed,
        "warnings": plan.warnings,
    }
    return Run(document, None)


async def _needed(plan: Plan, cache: Cache, totals: CallTotals) -> dict[str, Any]:
    client = DryClient(plan.judge_models, plan.settings, cache, totals.add)
    await judge_plan(plan, Steps(plan.resolved.protocol, plan.resolved.prompts), client, lambda row: None)
    models = client.estimates()
    exact = not (
        any(model["calls"] for model in models) and (plan.resolved.protocol.asking.staged or plan.rules.early_stop)
    )
    return _summed(models, exact)


def combined(dry_runs: list[dict[str, Any]]) -> dict[str, Any]:
    """One estimate for several dry runs, with a row for each model. A question that two runs share counts twice."""
    estimates = [document["estimate"] for document in dry_runs]
    rows = [row for one in estimates for row in one["models"]]
    names = dict.fromkeys(row["model"] for row in rows)
    models = [{"model": name, **_totals([row for row in rows if row["model"] == name])} for name in names]
    hosts = {str(server): server for one in estimates for server in one.get("servers", ())}
    return _summed(models, all(one["calls_exact"] for one in estimates)) | {"servers": list(hosts.values())}


def _summed(models: list[dict[str, Any]], exact: bool) -> dict[str, Any]:
    return {**_totals(models), "calls_exact": exact, "models": models}


def _totals(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """One unknown cost makes the sum unknown."""
    parts = {part: [row[part] for row in rows] for part in (*_COUNTS, "cost_usd", "cost_usd_with_prompt_caches")}
    return {part: None if None in each else sum(each) for part, each in parts.items()}


def _with_packs(plan: Plan) -> Plan | None:
    """The plan that adding --pack would give, if it could save anything."""
    protocol, settings = plan.resolved.protocol, plan.settings
    if (settings.pack or 1) > 1 or all(judge.local for judge in plan.rules.judges):
        return None
    plain = {step for step in protocol.asking.packed_prompts if not plan.resolved.prompts[step].answer.each}
    if plain & settings.prompts.keys():  # the user's own prompt is about one entry
        return None
    if not plain and (plan.rules.pack or USUAL_PACK) >= USUAL_PACK:
        return None
    resolved = packed(plan.resolved) if plain else plan.resolved
    return replace(plan, resolved=resolved, rules=plan.rules.model_copy(update={"pack": USUAL_PACK}))
