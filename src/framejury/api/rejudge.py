"""`rejudge`: a stored run's rows and prompts, put to another panel."""

import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from framejury.api.run import carry_out
from framejury.cache.store import Cache
from framejury.data.items import Loaded
from framejury.execution.kept_readings import keep_readings
from framejury.execution.loop import blocking
from framejury.execution.plan import Plan, plan_rows
from framejury.execution.stored_media import with_media
from framejury.execution.stored_panel import CacheWithRun, panel_for
from framejury.execution.stored_rows import with_systems
from framejury.judges.catalog import ProtocolRef, Resolved, own_protocol, with_prompts
from framejury.judges.user_code import names_file
from framejury.runs.folder import PROBE
from framejury.runs.migrations import protocol_of
from framejury.runs.result import Run
from framejury.runs.stored import StoredRun
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.manifest import Manifest, Rules
from framejury.schemas.settings import Settings
from framejury.schemas.versions import using

# These are the stored run's, and cannot be given.
_FIXED = (
    "seed", "pack", "shuffle", "rotations", "baseline", "frames", "fps", "max_side", "native", "breakdown",
    "limit", "method_versions", "references", "references_format", "references_columns", "references_rows",
)  # fmt: skip
# These are the stored run's, unless they are given.
_KEPT = ("samples", "temperature", "scoring", "early_stop", "by_judge", "reply_schema", "min_coverage")
_FOR_DATA = ("format", "columns", "rows", "strip_from_ids", "ignore_id_case")


def rejudge(
    run: str | Path | Run,
    data: Any = None,
    *,
    out: str | Path | None = None,
    protocol: ProtocolRef | None = None,
    **settings: Any,
) -> Run:
    """Judge a run folder, or its zip, again: with other `models`, other `prompts`, or more systems in `data`.

    All else stays as the run had it, and its replies are not bought again. Of the original files only the media is
    needed, under `media_root` if it has moved. For a run of your own function, pass that as `protocol`.
    """
    stored, asked = StoredRun(Path(run)).complete(), Settings.parse(settings)
    manifest, is_probe = stored.manifest, stored.manifest.kind == "probe" or stored.has(PROBE)
    rules = _check(stored, data, out, asked)
    if is_probe and data is not None:
        raise InputError(f"{stored.path} is a probe, so no system can be added. Run 'framejury probe' on your file.")
    resolved = _resolved(stored, protocol, asked)
    chosen = _settings(manifest, rules, resolved, asked)
    with Cache(chosen.cache) as cache, using(manifest.methods):
        needs, loaded = resolved.protocol.needs, Loaded(with_media(stored.items(), chosen.media_root, cache.memo))
        if data is not None:
            loaded = with_systems(loaded.items, data, needs, chosen, cache.memo)
        doubts = Counter(filter(None, map(needs.warn, loaded.items)))
        loaded.warnings += [f"{count:,} rows {words}." for words, count in doubts.items()]
        # A probe's rows already hold their damaged copies.
        planned = plan_rows(resolved, loaded, chosen, (lambda items, needs, seed: items) if is_probe else None)
        keep_readings(planned, stored)
    planned.manifest.kind = "probe" if is_probe else "run"
    for warning in _unasked_changes(manifest, rules, planned, asked):
        logging.getLogger("framejury").warning(warning)
        planned.warnings.append(warning)
    judged = blocking(carry_out(planned, CacheWithRun(cache, stored, planned.judge_models, asked), out))
    if judged.path is None:
        document = judged.to_dict()
        return Run(document | {"estimate": document["estimate"] | {"packed": None}}, None)  # --pack is the run's
    if is_probe:
        from framejury.api.probe import with_findings  # it loads scipy

        return with_findings(judged, judged.path)
    return judged


def _check(stored: StoredRun, data: Any, out: str | Path | None, asked: Settings) -> Rules:
    manifest, given = stored.manifest, asked.model_fields_set
    if not manifest.rules or manifest.origin == "pipeline":
        command = manifest.kind if manifest.rules else "score"
        raise InputError(f"{stored.path} was made by '{command}'. Give a run that was made by 'run' or 'probe'.")
    if out is not None and Path(out).expanduser().resolve().is_relative_to(stored.path.resolve()):
        raise InputError(
            f"-o {out} would write into the run itself. Name a new folder, so that the two can be compared."
        )
    if not (asked.models or asked.prompts or data is not None):
        raise InputError(
            "Nothing would change. Give a judge with -m, a prompt with --prompt, or a file of your system."
        )
    if fixed := given.intersection(_FIXED):
        raise InputError(f"'{min(fixed)}' stays as the run has it. Leave it out, or make a new run with 'run'.")
    if data is None and (idle := given.intersection(_FOR_DATA)):
        raise InputError(f"'{min(idle)}' says how to read DATA, and none is given. Name a file, or leave it out.")
    return manifest.rules


def _resolved(stored: StoredRun, ref: ProtocolRef | None, asked: Settings) -> Resolved:
    manifest, prompts = stored.manifest, stored.prompts()
    if protocol := protocol_of(manifest, prompts):
        if ref:
            raise InputError(f"{stored.path} is not a run of a function, so it needs no --protocol. Leave it out.")
    elif not (callable(ref) or (ref and names_file(ref))):
        raise InputError(
            f"{stored.path} was judged by the author's function '{manifest.protocol}', and no code is taken from a "
            "run. Give its file with --protocol FILE.py:NAME."
        )
    elif (protocol := own_protocol(ref)).name != manifest.protocol:
        raise InputError(f"--protocol gives '{protocol.name}', and the run is of '{manifest.protocol}'. Name that one.")
    for step in () if protocol.steps else asked.prompts.keys() - prompts.keys():
        raise InputError(f"--prompt: the run has no step '{step}'. {suggest(step, prompts)}")
    if protocol.steps and protocol.prompts.keys() - prompts.keys():
        step = min(protocol.prompts.keys() - prompts.keys())
        raise InputError(f"'{protocol.name}' has a step '{step}', which the run lacks. Give the function as it was.")
    return with_prompts(protocol, manifest.origin, asked.prompts, prompts)


def _settings(manifest: Manifest, rules: Rules, resolved: Resolved, asked: Settings) -> Settings:
    kept = {name: value for name, value in manifest.settings.items() if name in (*_FIXED, *_KEPT)}
    given = {name: getattr(asked, name) for name in asked.model_fields_set}
    if asked.by_judge or asked.scoring == "weighted":  # they need the votes that it skips
        kept.pop("early_stop", None)
    return Settings.parse(kept | given | panel_for(manifest, rules, resolved.protocol, asked))


def _unasked_changes(manifest: Manifest, rules: Rules, planned: Plan, asked: Settings) -> Iterator[str]:
    then, now = manifest.signature_parts, planned.manifest.signature_parts
    if any(then.get(part) != now.get(part) for part in ("protocol", "code")):
        yield f"The code of '{manifest.protocol}' is not the run's, so the judge may not cause the difference."
    if not asked.models and asked.model_fields_set.isdisjoint(_KEPT) and planned.rules.judges != rules.judges:
        yield f"The run's panel was {then.get('panel')}, and here it is {now.get('panel')}. Every row is judged again."
    own = manifest.settings.get("own_servers") or any("api_base" in one for one in manifest.settings["models"])
    if own and not asked.models and not any(one.has_address for one in planned.judge_models.values()):
        yield "The run's judges were on a server of the author's choice. To send new calls to one, give --api-base."
