"""One run of `rejudge`: its stored rows, put to another panel or joined by a reader's systems."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from framejury.cache.store import Cache
from framejury.engine import score as scoring
from framejury.engine.estimate import combined, dry_run
from framejury.engine.loop import blocking
from framejury.engine.plan import Plan, plan_rows, rehearse
from framejury.engine.run import carry_out
from framejury.engine.stored_rows import is_probe, rows_to_judge, systems_of
from framejury.judges.catalog import PROTOCOLS, ProtocolRef, Resolved, from_prompt, own_protocol, with_prompts
from framejury.judges.protocol import Protocol
from framejury.judges.user_code import names_file
from framejury.metrics.catalog import FAMILIES
from framejury.models import servers
from framejury.models.judge_models import JudgeModel, is_another_servers
from framejury.pipelines.catalog import stored_pipeline
from framejury.prompts.prompt import Prompt
from framejury.runs.privacy import recall
from framejury.runs.result import Run
from framejury.runs.stored import Damaged, StoredRun
from framejury.schemas.call import Call, Identity, judge_name
from framejury.schemas.errors import InputError, suggest
from framejury.schemas.manifest import Manifest, Rules
from framejury.schemas.settings import CLAUSES, SENTENCES, Model, ScoreSettings, Settings
from framejury.schemas.versions import NEWEST, VERSION

# The judges of a stored run: their settings, and the replies that they gave.

# A run may come from a stranger, who must not choose where the reader's calls go, with which key, or at what price
# they count toward --max-cost.
_NEVER_TAKEN = ("api_base", "api_key_env", "input_price", "output_price")


def panel_for(manifest: Manifest, rules: Rules, protocol: Protocol, asked: Settings) -> dict[str, Any]:
    """The settings that name the judges: the stored ones, where `asked` names no others."""

    def stored(judge: Identity) -> Model:
        own = _stored_models(manifest).get(judge.name, {})
        changed = () if asked.models else asked.model_fields_set & {"temperature", "max_tokens"}
        own = {name: value for name, value in own.items() if name not in (*_NEVER_TAKEN, *changed)}
        name = recall(manifest).get(judge.model, judge.model)
        label = None if asked.label and not (asked.models or judge.local) else judge.label  # --label takes its place
        try:
            return Model.parse(own | {"name": name, "label": label}, "manifest.json")
        except InputError as error:
            raise InputError(
                f"{str(error).rstrip('.')}. So the run's settings for {judge.name} cannot be used. Name the judges "
                "with -m, which takes none of them. To give settings too, call framejury.rejudge with "
                "models=[{'name': ..., 'params': ...}]."
            ) from None

    models, writer, old = asked.models or list(map(stored, rules.judges)), asked.decomposer, rules.decomposer
    if not rules.judges:
        return {"models": models}
    if writer is None and old is None:
        # With a hosted judge, taking sentences as facts was the author's choice, and not a small model's limit.
        usual = rules.judges[0].local and rules.clauses == all(judge.reads_pairs for judge in rules.judges)
        chosen = protocol.writer == "optional" and not (asked.models and usual)
        writer = Model(name=CLAUSES if rules.clauses else SENTENCES) if chosen else None
    elif writer is None and asked.models:
        writer = _by_name(min(models, key=_name)) if protocol.writer == "named" else None
    elif old and (writer is None or (writer.model_fields_set <= {"name", "label"} and _name(writer) == old.name)):
        writer = stored(old)
        if _name(writer) in map(_name, models):
            writer = _by_name(writer)
        elif asked.api_base and _provider(writer) not in map(_provider, models):  # the address is the panel's alone
            address = asked.model_dump(include={"api_base", "api_key_env", "label"}, exclude_none=True)
            if len({_provider(one) for one in models if not one.api_base}) == 1 and not models[0].is_local:
                models = [one if one.api_base else one.model_copy(update=address) for one in models]
                return {"models": models, "decomposer": writer} | dict.fromkeys(address)
    return {"models": models, "decomposer": writer}


def _may_be_the_runs(judge: JudgeModel, manifest: Manifest, asked: Settings) -> bool:
    """Whether it may be the run's own judge, and not another server's model of the same name.

    A run does not say which server it had. A reader who names no judge gives the address of the run's own.
    """
    names, settings = {judge.identity.name, _name(judge.model)}, manifest.settings
    then = next((one for name, one in _stored_models(manifest).items() if name in names), None)
    if then is None or judge.model.label or judge.local or judge.any_server or _keeps_facts(judge, asked):
        return then is not None
    if "api_base" in then:  # before 0.2.0, a run kept its server's host
        return not asked.models or servers.host(judge.model) == urlsplit(then["api_base"]).netloc
    if names.isdisjoint(settings.get("own_servers", ())):
        return not judge.has_address or ("own_servers" not in settings and not asked.models)
    return not asked.models


class CacheWithRun(Cache):
    """The cache, behind the replies of a run. Those are not copied in: other runs must not get a stranger's replies."""

    def __init__(self, cache: Cache, run: StoredRun, judges: Mapping[str, JudgeModel], asked: Settings) -> None:
        super().__init__(cache.folder)
        self._stored: dict[str, str] = {}
        usable = {name: one for name, one in judges.items() if _may_be_the_runs(one, run.manifest, asked)}
        usable |= {_name(one.model): one for one in usable.values()}
        for number, line in enumerate(run.lines("calls.jsonl") if usable else (), 1):
            try:
                call, request = Call.load(line), json.loads(line)["request"]
            except ValueError as error:
                cause = str(error).splitlines()[0]
                raise Damaged(f"{run.path}, calls.jsonl, line {number}: {cause}. Get the run again.") from None
            judge = usable.get(judge_name(request["model"], request["label"]))
            if judge and (_keeps_facts(judge, asked) or not is_another_servers(self, call, judge)):
                self._stored[call.key] = line

    def get(self, key: str, server: str | None = None, claim: bool = True) -> Call | None:
        return Call.load(self._stored[key], key) if key in self._stored else super().get(key, server, claim)

    def servers(self, key: str) -> list[str]:
        return [] if key in self._stored else super().servers(key)


def _stored_models(manifest: Manifest) -> dict[str, dict[str, Any]]:
    """The settings of each of the run's models, by its name as a judge."""
    return {judge_name(one["name"], one.get("label")): one for one in manifest.settings.get("models", ())}


def _keeps_facts(judge: JudgeModel, asked: Settings) -> bool:
    """--decomposer with the name of the run's own asks for the run's facts."""
    return not judge.votes and asked.decomposer is not None and not asked.decomposer.api_base


def _name(model: Model) -> str:
    return judge_name(model.name, model.label)


def _by_name(model: Model) -> Model:
    return Model(name=model.name, label=model.label)


def _provider(model: Model) -> str:
    return model.name.partition("/")[0]


# `rejudge`: a stored run's rows and prompts, put to another panel.

# These are the stored run's, and cannot be given.
_FIXED = (
    "seed", "pack", "shuffle", "rotations", "baseline", "frames", "fps", "max_side", "native", "breakdown",
    "limit", "references", "references_format", "references_columns", "references_rows",
)  # fmt: skip
# These are the stored run's, unless they are given.
_KEPT = ("samples", "temperature", "scoring", "early_stop", "by_judge", "reply_schema", "min_coverage")
FOR_DATA = ("format", "columns", "rows", "strip_from_ids", "ignore_id_case")
# With any of these, a run's own rows are judged in another way.
OF_JUDGES = {"models", "prompts", "decomposer", "max_tokens", *_KEPT} - {"min_coverage"}
# A run of `score` keeps only the hashes of these, so a reader may have to give them.
OF_ENCODERS = {name for name, field in ScoreSettings.model_fields.items() if field.exclude}


class Asked(Settings):
    group_by: Literal["id", "prefix"] | None = None  # for an old run that does not name its videos


class Prepared(NamedTuple):
    """The new run, checked as far as it can be without a call."""

    manifest: Manifest
    systems: list[str]
    make: Callable[[], Run]


def is_older(manifest: Manifest) -> bool:
    return manifest.methods != NEWEST or manifest.versions.get("framejury") != VERSION


def prepare(
    stored: StoredRun, data: Any, out: str | Path | None, protocol: ProtocolRef | None, given: dict[str, Any]
) -> Prepared:
    """`given` are the settings that the reader gave."""
    files = {name: value for name, value in given.items() if name in OF_ENCODERS}
    asked = Asked.parse({name: value for name, value in given.items() if name not in files})
    _check(stored, data, out, asked)
    if not (rules := stored.manifest.rules):
        if idle := sorted(OF_JUDGES & asked.model_fields_set) or (["protocol"] if protocol else []):
            raise InputError(f"{stored.path} was made by 'score', which has no judge. Leave out '{idle[0]}'.")
        return _scored(stored, data, out, asked, files)
    if files:
        raise InputError(f"'{min(files)}' is for a run of 'score', and {stored.path} is not one. Leave it out.")
    return _judged(stored, rules, data, out, protocol, asked)


def _judged(
    stored: StoredRun, rules: Rules, data: Any, out: str | Path | None, protocol: ProtocolRef | None, asked: Asked
) -> Prepared:
    manifest, probed = stored.manifest, is_probe(stored)
    resolved = _resolved(stored, protocol, asked)
    chosen = _settings(manifest, rules, resolved, asked)
    with Cache(chosen.cache) as cache:
        loaded = rows_to_judge(stored, data, resolved.protocol.needs, chosen, cache.memo, asked.group_by)
        # A probe's rows already hold their damaged copies.
        planned = plan_rows(resolved, loaded, chosen, (lambda items, needs, seed: items) if probed else None)
    planned.manifest.kind = "probe" if probed else "run"
    _check_addresses(manifest, planned, asked, asks_more=data is not None or bool(asked.prompts))
    for warning in _unasked_changes(manifest, rules, planned, asked):
        logging.getLogger("framejury").warning(warning)
        planned.warnings.append(warning)
    blocking(rehearse(replace(planned, warnings=[])))  # `carry_out` does so again, and keeps the warnings

    def make() -> Run:
        judged = blocking(carry_out(planned, CacheWithRun(cache, stored, planned.judge_models, asked), out))
        if judged.path is None:
            document = judged.to_dict()
            return Run(document | {"estimate": document["estimate"] | {"packed": None}}, None)  # --pack is the run's
        if probed:
            from framejury.engine.probe import with_findings  # it loads scipy

            return with_findings(judged, judged.path)
        return judged

    return Prepared(planned.manifest, systems_of(loaded), make)


def _scored(stored: StoredRun, data: Any, out: str | Path | None, asked: Asked, files: dict[str, Any]) -> Prepared:
    manifest, fields = stored.manifest, ScoreSettings.model_fields
    names = {*_FIXED, *_KEPT, *(option for entry in FAMILIES for option in entry.options)} & fields.keys() - OF_ENCODERS
    kept = {name: value for name, value in manifest.settings.items() if name in names and value != fields[name].default}
    then = _encoders(manifest)
    if len(models := {details[0].partition("@")[0] for details in then.values()}) == 1:
        kept["encoder"] = models.pop()
    given = {name: getattr(asked, name) for name in asked.model_fields_set & fields.keys()}
    settings, chosen, needs = scoring.prepare(manifest.settings["metrics"], kept | given | files)
    with Cache(settings.cache) as cache:
        loaded = rows_to_judge(stored, data, needs, settings, cache.memo, asked.group_by)
        loaded.warnings += _older_methods(manifest, ignored=("sentences", "verdicts"))
        planned = scoring.plan_scores(loaded, settings, chosen, needs, cache.folder)
    tokenizers = [one.facts.parts().get("tok") for one in (manifest, planned.manifest)]
    if manifest.methods == NEWEST and tokenizers[0] != tokenizers[1]:
        raise InputError("The run's texts are split into words, and yours are not. Split them in the same way.")
    for metric, now in _encoders(planned.manifest).items():
        if now != then.get(metric, now):
            raise InputError(
                f"The run computed {metric} with {', '.join(then[metric])}, and here it would be {', '.join(now)}. "
                "Give what the author used, with --encoder, --rescale, --checkpoint or --videoscore-prompt."
            )

    def make() -> Run:
        if asked.dry_run:
            return dry_run(planned.manifest, combined([]), loaded.warnings)
        return scoring.score_plan(planned, out)

    return Prepared(planned.manifest, systems_of(loaded), make)


def _encoders(manifest: Manifest) -> dict[str, tuple[str, ...]]:
    """The model and settings of each embedding metric, less the last two details, which depend on the machine."""
    embedding = {name for entry in FAMILIES if "encoder" in entry.options for name in entry.names}
    details = {name: own for family in manifest.facts.families for name, own in family.details.items()}
    return {name: own[:-2] for name, own in details.items() if name in embedding and own[:-2]}


def _check(stored: StoredRun, data: Any, out: str | Path | None, asked: Settings) -> None:
    manifest, given = stored.manifest, asked.model_fields_set
    if manifest.origin == "pipeline":
        raise InputError(
            f"{stored.path} was made by '{manifest.kind}'. Give a run that was made by 'run', 'score' or 'probe'."
        )
    if out is not None and Path(out).expanduser().resolve().is_relative_to(stored.path.resolve()):
        raise InputError(
            f"-o {out} would write into the run itself. Name a new folder, so that the two can be compared."
        )
    if fixed := given.intersection(_FIXED):
        raise InputError(f"'{min(fixed)}' stays as the run has it. Leave it out, or make a new run with 'run'.")
    if data is None and (idle := given.intersection(FOR_DATA)):
        raise InputError(f"'{min(idle)}' says how to read DATA, and none is given. Name a file, or leave it out.")
    if data is not None and is_probe(stored):
        raise InputError(f"{stored.path} is a probe, so no system can be added. Run 'framejury probe' on your file.")


def _on_own_servers(manifest: Manifest) -> set[str]:
    """The names of the run's models that were on a server of the author's choice. Before 0.2.0, a run kept its host."""
    with_host = (name for name, one in _stored_models(manifest).items() if "api_base" in one)
    return {*manifest.settings.get("own_servers", ()), *with_host}


def _check_addresses(manifest: Manifest, planned: Plan, asked: Settings, asks_more: bool) -> None:
    """A model on the author's server may have a provider's name. Its rows must not go to that provider."""
    own = _on_own_servers(manifest)
    for name, judge in planned.judge_models.items():
        is_the_runs = not asked.models or (asks_more and _keeps_facts(judge, asked))
        has_server = judge.has_address or judge.any_server
        if is_the_runs and not has_server and own & {name, judge.identity.model, _name(judge.model)}:
            raise InputError(
                f"In the run, {name} was on a server of the author's choice, and not at its provider. "
                "Give a server's address with --api-base, or name another model."
            )


def protocol_of(manifest: Manifest, prompts: dict[str, Prompt]) -> Protocol | None:
    """Today's version of a run's protocol. None for a user's function, which is never taken from a run."""
    if manifest.origin == "function":
        return None
    if manifest.origin == "pipeline":
        return stored_pipeline(manifest.protocol, manifest.settings)
    if manifest.origin == "prompt":
        return next((from_prompt(prompt, step) for step, prompt in prompts.items()), None)
    if manifest.protocol not in PROTOCOLS:
        raise InputError(f"The protocol '{manifest.protocol}' is from a newer framejury. Upgrade to use this run.")
    return PROTOCOLS[manifest.protocol]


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
    if ref and protocol.steps and protocol.prompts.keys() - prompts.keys():  # a shipped one may have gained a step
        step = min(protocol.prompts.keys() - prompts.keys())
        raise InputError(f"'{protocol.name}' has a step '{step}', which the run lacks. Give the function as it was.")
    return with_prompts(protocol, manifest.origin, asked.prompts, prompts)


def _settings(manifest: Manifest, rules: Rules, resolved: Resolved, asked: Settings) -> Settings:
    kept = {name: value for name, value in manifest.settings.items() if name in (*_FIXED, *_KEPT)}
    given = {name: getattr(asked, name) for name in asked.model_fields_set - {"group_by"}}
    if asked.by_judge or asked.scoring == "weighted":  # they need the votes that it skips
        kept.pop("early_stop", None)
    return Settings.parse(kept | given | panel_for(manifest, rules, resolved.protocol, asked))


def _unasked_changes(manifest: Manifest, rules: Rules, planned: Plan, asked: Settings) -> Iterator[str]:
    then, now = manifest.facts.parts(), planned.manifest.facts.parts()
    if any(then.get(part) != now.get(part) for part in ("protocol", "code")):
        yield f"The code of '{manifest.protocol}' is not the run's, so the judge may not cause the difference."
    if not asked.models and asked.model_fields_set.isdisjoint(_KEPT) and planned.rules.judges != rules.judges:
        yield f"The run's panel was {then.get('panel')}, and here it is {now.get('panel')}. Every row is judged again."
    if (
        not asked.models
        and _on_own_servers(manifest)
        and not any(one.has_address for one in planned.judge_models.values())
    ):
        yield "The run's judges were on a server of the author's choice. To send new calls to one, give --api-base."
    yield from _older_methods(manifest, ignored=("overlap",))


def _older_methods(manifest: Manifest, ignored: tuple[str, ...]) -> Iterator[str]:
    """`ignored` are those that do not bear on this kind of run."""
    older = [method for method, number in NEWEST.items() if manifest.methods.get(method) != number]
    if older := [method for method in older if method not in ignored]:
        yield f"The run has older methods ({', '.join(older)}). Today's are used, which can also cause a difference."
