"""--dry-run: walk the protocol through the cache, and count what it would send and cost, and what --pack would save."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from framejury.cache.store import Cache
from framejury.engine.plan import Plan
from framejury.engine.runner import judge_plan
from framejury.judges.catalog import USUAL_PACK, packed
from framejury.judges.steps import Steps
from framejury.models import servers
from framejury.models.attempts import Attempts
from framejury.models.client import Client
from framejury.models.judge_models import JudgeModel
from framejury.runs.result import Run
from framejury.runs.summary import CallTotals
from framejury.schemas.answers import stand_in
from framejury.schemas.call import Question
from framejury.schemas.manifest import Manifest
from framejury.schemas.settings import BATCH_DISCOUNT
from framejury.schemas.verdict import Place, Reading, Vote

if TYPE_CHECKING:
    from framejury.models.hosted.prompt_caches import SharedStarts, Start


_COUNTS = ("calls", "input_tokens", "output_tokens")


class DryClient(Client):
    """Sends nothing. Each missing reply gets a stand-in, so that the steps after it are counted too."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._tally: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._counted: set[str] = set()
        self._starts: dict[str, tuple[SharedStarts, list[list[Start]]]] = {}

    async def request(self, attempts: Attempts, place: Place) -> Vote:
        judge_model, answer = self.judge_models[attempts.judge.name], attempts.question.answer
        if attempts.key not in self._counted:
            self._counted.add(attempts.key)
            self._tally[judge_model.identity.name]["calls"] += 1
            if not judge_model.local:
                self._count_tokens(judge_model, attempts.question)
        value = stand_in(answer, f"{attempts.key[:6]} {place.subject}")  # other questions get other replies
        if answer.each:
            value = [Reading("ok", one) for one in value]
        return attempts.vote(Reading("ok", value))

    def estimates(self) -> list[dict[str, Any]]:
        """For each model: the calls still to send, with their tokens and cost."""
        rows = []
        for name, judge_model in self.judge_models.items():
            counts = {part: self._tally[name][part] for part in _COUNTS}
            plain, cached = self._costs(judge_model) if name in self._starts else (0.0, 0.0)
            rows.append({"model": name, **counts, "cost_usd": plain, "cost_usd_with_prompt_caches": cached})
        return rows

    def _count_tokens(self, judge_model: JudgeModel, question: Question) -> None:
        from framejury.models.hosted import pricing, prompt_caches

        name, answer = judge_model.identity.name, question.answer
        output = 100 if answer.reason or not answer.closed else 10 * len(answer.leaves)
        if answer.each:  # an entry's reason is brief
            output = min(output, 50) * (answer.count or 1)
        self._tally[name]["input_tokens"] += pricing.input_tokens(question, judge_model.model.name)
        self._tally[name]["output_tokens"] += min(output, judge_model.cap or output)
        if name not in self._starts:
            self._starts[name] = prompt_caches.SharedStarts(judge_model.model), []
        shared, calls = self._starts[name]
        if starts := shared.announce(question):
            media = pricing.of_frames(question.frames, judge_model.model.name)
            each = pricing.count(question.text) / max(len(question.text), 1)  # counted as the whole input is
            calls.append([start._replace(tokens=media + int(start.end * each)) for start in starts])

    def _costs(self, judge_model: JudgeModel) -> tuple[float | None, float | None]:
        """Of a hosted model's calls: at the full price, and with what its prompt cache would take in and give back."""
        from framejury.models.hosted import pricing, prompt_caches

        tally, (shared, calls) = self._tally[judge_model.identity.name], self._starts[judge_model.identity.name]
        seen = set()
        for start in filter(None, map(shared.choose, calls)):
            if start.digest in seen:
                tally["read"] += start.tokens
            elif prompt_caches.marker(judge_model.model):
                tally["written"] += start.tokens
            seen.add(start.digest)
        calls.clear()  # a start can be chosen only once

        def cost(*parts: str) -> float | None:
            # Priced as average calls, since a long context can cost more for each token.
            price = pricing.price(judge_model.model, *(tally[part] // tally["calls"] for part in parts))
            return None if price is None else price * tally["calls"] * (BATCH_DISCOUNT if self.settings.batch else 1)

        plain = cost("input_tokens", "output_tokens")
        # In a batch no call can wait for another, so no saving is counted on.
        return plain, plain if self.settings.batch else cost("input_tokens", "output_tokens", "read", "written")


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
    return dry_run(plan.manifest, needed, plan.warnings, totals.cached)


def dry_run(manifest: Manifest, needed: dict[str, Any], warnings: list[str], cached: int = 0) -> Run:
    about = {"protocol": manifest.protocol, "dry_run": True, "results": [], "signature": manifest.signature}
    account = {"cost_usd": 0.0, "calls": {"sent": 0, "cached": cached, "failed": 0}}
    return Run(about | account | {"estimate": needed, "warnings": warnings}, None)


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
