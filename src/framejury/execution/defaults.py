"""What a command leaves unsaid: the judge and its prompts, and the versions that the run in its folder has."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from framejury.judges.catalog import (
    PROTOCOLS,
    VERSIONS,
    ProtocolRef,
    Resolved,
    as_prompt,
    is_also_a_prompt,
    resolve,
    with_prompts,
)
from framejury.judges.packing import packed
from framejury.judges.protocol import Protocol
from framejury.prompts.registry import is_path
from framejury.runs.places import recall
from framejury.runs.stored import StoredRun
from framejury.schemas.errors import InputError
from framejury.schemas.manifest import Manifest
from framejury.schemas.privacy import public_model
from framejury.schemas.settings import FolderSettings, Model, Settings
from framejury.schemas.versions import FIRST, NEWEST


def to_resume(out: str | Path | None, settings: FolderSettings) -> Manifest | None:
    """The run in `out`. The command that made it must still resume it, whatever has a newer version since."""
    with suppress(InputError):  # no run is there yet
        return None if out is None or settings.overwrite else StoredRun(out, check=False).manifest
    return None


def methods_for(earlier: Manifest | None, settings: FolderSettings) -> dict[str, int]:
    return (FIRST | earlier.methods if earlier else NEWEST) | settings.method_versions


def readings(ref: ProtocolRef, settings: Settings, earlier: Manifest | None) -> list[Resolved]:
    """What `ref` may mean. NAME.vN is a protocol; or the prompt of that name, for rows that hold only its inputs."""
    if earlier and earlier.origin == "prompt" and is_also_a_prompt(ref):
        return [as_prompt(str(ref), settings.prompts)]
    stored = earlier.signature_parts.get("protocol", "") if earlier and ref in PROTOCOLS else ""
    resolved = resolve(stored if stored in VERSIONS and VERSIONS[stored].name == ref else ref, {})
    if not settings.models:
        resolved = resolved._replace(protocol=_with_earlier_judge(resolved.protocol, earlier))
    protocol, origin, prompts = packed(resolved) if _packs(resolved.protocol, settings) else resolved
    resolved = with_prompts(protocol, origin, settings.prompts, prompts)
    found = [resolved if settings.models else _for_default_judge(resolved, settings, earlier)]
    if is_also_a_prompt(ref) and not settings.prompts:
        found.append(as_prompt(str(ref), {}))
    return found


def default_judge(resolved: Resolved, images: bool, warnings: list[str]) -> Model:
    from framejury.models import local

    if (protocol := resolved.protocol).keyless_judge is False:
        raise InputError(f"'{protocol.name}' has no keyless judge. Name a model with -m, such as -m openai/gpt-5.4.")
    writes = protocol.writer == "needed" and not all(p.answer.closed for p in resolved.prompts.values())
    name = local.VISION_DEFAULT if images else local.WRITER_DEFAULT if writes else local.TEXT_DEFAULT
    name = protocol.keyless_judge or name
    prompts = "".join(f", asked with {resolved.prompts[step].ref}" for step in protocol.keyless_prompts)
    if protocol.judge_is_kept:
        warnings.append(f"The judge is {name}{prompts}, as it made this folder. A new folder gets the default judge.")
    else:
        advice = "It is small. For a paper, name larger judges with -m."
        warnings.append(f"The judge is the default, {name}{prompts}. {advice}")
    return Model(name=name)


def _with_earlier_judge(protocol: Protocol, earlier: Manifest | None) -> Protocol:
    """A folder keeps the local judge that made it, though the protocol's keyless judge may be another by now."""
    judges = earlier.rules.judges if earlier and earlier.rules and earlier.protocol == protocol.name else ()
    if not earlier or len(judges) != 1 or not judges[0].local:
        return protocol
    name = recall(earlier).get(judges[0].model, judges[0].model)  # the run has only the last part of a path
    usual = protocol.keyless_judge
    kept = usual and name != usual and judges[0].model != public_model(usual)
    return replace(protocol, keyless_judge=name, judge_is_kept=True) if kept else protocol


def _packs(protocol: Protocol, settings: Settings) -> bool:
    """Local judges get one entry at a time, so with no other judge the prompts about one entry stay."""
    models = settings.models or [Model(name=name) for name in filter(None, [protocol.keyless_judge])]
    return (settings.pack or protocol.pack or 1) > 1 and not all(model.is_local for model in models)


def _for_default_judge(resolved: Resolved, settings: Settings, earlier: Manifest | None) -> Resolved:
    """With the prompts that suit the default judge, but for those that the user chose or the earlier run has."""
    protocol = resolved.protocol
    used = earlier.signature_parts.get("prompts", "").rpartition("#")[0].split("+") if earlier else ()
    if set(used) == {prompt.ref for prompt in resolved.prompts.values()}:
        return resolved
    pins = {
        step: protocol.home / ref if is_path(ref) else ref
        for step, ref in protocol.keyless_prompts.items()
        if step not in settings.prompts and not (step in protocol.packed_prompts and resolved.prompts[step].answer.each)
    }
    return with_prompts(protocol, resolved.origin, pins, dict(resolved.prompts))
