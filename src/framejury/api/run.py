"""`run` and `arun`."""

import asyncio
from pathlib import Path
from typing import Any

from framejury.cache.store import Cache
from framejury.execution.config import read_config
from framejury.execution.defaults import methods_for, readings, to_resume
from framejury.execution.dry_run import estimate
from framejury.execution.kept_readings import keep_own_readings
from framejury.execution.loop import blocking, finishing_paid_calls
from framejury.execution.plan import Expand, Plan, plan, rehearse
from framejury.execution.runner import execute
from framejury.judges.catalog import ProtocolRef
from framejury.runs.result import Run
from framejury.schemas.errors import InputError
from framejury.schemas.settings import Settings
from framejury.schemas.versions import using


def run(protocol: ProtocolRef, data: Any = None, *, out: str | Path | None = None, **settings: Any) -> Run:
    """Judge `data` by `protocol`, and write the run folder `out` (a temporary one if None).

    `protocol` is a name, a prompt file, a TOML file, a function of your own or FILE.py:NAME. `data` is a path,
    a DataFrame, a list of dicts, a list of those, or a dict from system to those. `settings` are the options of
    the command line, such as `models=[...]` and `max_cost=5`.

    Raises InputError for bad input, and RunStopped if the run ends early. Works inside a notebook.
    """
    return blocking(carry_out(*prepare(protocol, data, out, settings)))


async def arun(protocol: ProtocolRef, data: Any = None, *, out: str | Path | None = None, **settings: Any) -> Run:
    """`run`, as a coroutine."""
    return await carry_out(*await asyncio.to_thread(prepare, protocol, data, out, settings))


def prepare(
    protocol: ProtocolRef, data: Any, out: Any, given: dict[str, Any], expand: Expand | None = None
) -> tuple[Plan, Cache, Any]:
    if not callable(protocol) and Path(protocol).suffix == ".toml":
        config = read_config(Path(protocol))
        protocol, its_data, its_out = config.pop("protocol"), config.pop("data", None), config.pop("out", None)
        data, out = its_data if data is None else data, out or its_out
        merged = ("prompts", "columns", "references_columns")
        given = config | given | {name: config.get(name, {}) | given.get(name, {}) for name in merged}
    settings = Settings.parse(given)
    earlier = to_resume(out, settings)
    meant = readings(protocol, settings, earlier)
    if data is None:
        raise InputError("No data is given. Name a file of rows after the protocol.")
    with Cache(settings.cache) as cache, using(methods_for(earlier, settings)):
        return plan(meant, data, settings, cache, expand, earlier), cache, out


async def carry_out(planned: Plan, cache: Cache, out: str | Path | None) -> Run:
    with cache, using(planned.manifest.methods):
        await rehearse(planned)
        keep_own_readings(planned, out)
        if planned.settings.dry_run:
            return await estimate(planned, cache)
        async with finishing_paid_calls():
            return await execute(planned, cache, out)
