"""The judges of a stored run: their settings, and the replies that they gave."""

from collections.abc import Iterable
from typing import Any

from framejury.cache.store import Cache
from framejury.judges.protocol import Protocol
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
        return Model.parse(own | {"name": judge.model, "label": judge.label}, "manifest.json")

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
        if old.name in map(_name, models):
            writer = _by_name(writer)
        elif asked.api_base and _provider(writer) not in map(_provider, models):  # the address is the panel's alone
            address = {"api_base": asked.api_base}
            if len({_provider(one) for one in models if not one.api_base}) == 1 and not models[0].is_local:
                models = [one if one.api_base else one.model_copy(update=address) for one in models]
                return {"models": models, "decomposer": writer, "api_base": None}
    return {"models": models, "decomposer": writer}


class CacheWithRun(Cache):
    """The cache, behind the replies of a run. Those are not copied in: other runs must not get a stranger's replies."""

    def __init__(self, cache: Cache, run: StoredRun, judges: Iterable[str]) -> None:
        self._stored: dict[str, str] = {}
        if not _names(run.manifest.rules).isdisjoint(judges):
            for number, line in enumerate(run.lines("calls.jsonl"), 1):
                try:
                    self._stored[Call.load(line).key] = line
                except ValueError as error:
                    cause = str(error).splitlines()[0]
                    raise Damaged(f"{run.path}, calls.jsonl, line {number}: {cause}. Get the run again.") from None
        super().__init__(cache.folder)

    def get(self, key: str) -> Call | None:
        return Call.load(self._stored[key], key) if key in self._stored else super().get(key)


def _names(rules: Rules | None) -> set[str]:
    return {judge.name for judge in (*rules.judges, rules.decomposer) if judge} if rules else set()


def _name(model: Model) -> str:
    return judge_name(model.name, model.label)


def _by_name(model: Model) -> Model:
    return Model(name=model.name, label=model.label)


def _provider(model: Model) -> str:
    return model.name.partition("/")[0]
