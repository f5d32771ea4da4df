"""The judges of a stored run: their settings, and the replies that they gave."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from framejury.cache.store import Cache
from framejury.judges.protocol import Protocol
from framejury.models import servers
from framejury.models.cached import is_another_servers
from framejury.models.judge_models import JudgeModel
from framejury.runs.places import recall
from framejury.runs.stored import Damaged, StoredRun
from framejury.schemas.call import Call, Identity, judge_name
from framejury.schemas.manifest import Manifest, Rules
from framejury.schemas.settings import CLAUSES, SENTENCES, Model, Settings

# A run may come from a stranger, who must not choose where the reader's calls go, or with which key.
_NEVER_TAKEN = ("api_base", "api_key_env")


def panel_for(manifest: Manifest, rules: Rules, protocol: Protocol, asked: Settings) -> dict[str, Any]:
    """The settings that name the judges: the stored ones, where `asked` names no others."""

    def stored(judge: Identity) -> Model:
        listed = manifest.settings.get("models", ())
        own: dict[str, Any] = next((m for m in listed if judge_name(m["name"], m.get("label")) == judge.name), {})
        changed = () if asked.models else asked.model_fields_set & {"temperature", "max_tokens"}
        own = {name: value for name, value in own.items() if name not in (*_NEVER_TAKEN, *changed)}
        name = recall(manifest).get(judge.model, judge.model)
        label = None if asked.label and not (asked.models or judge.local) else judge.label  # --label takes its place
        return Model.parse(own | {"name": name, "label": label}, "manifest.json")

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
    then = next((one for one in settings.get("models", ()) if judge_name(one["name"], one.get("label")) in names), None)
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


def _keeps_facts(judge: JudgeModel, asked: Settings) -> bool:
    """--decomposer with the name of the run's own asks for the run's facts."""
    return not judge.votes and asked.decomposer is not None and not asked.decomposer.api_base


def _name(model: Model) -> str:
    return judge_name(model.name, model.label)


def _by_name(model: Model) -> Model:
    return Model(name=model.name, label=model.label)


def _provider(model: Model) -> str:
    return model.name.partition("/")[0]
