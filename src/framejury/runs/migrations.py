"""Reading the manifests of earlier formats, and finding the protocol that made a run."""

from collections.abc import Mapping

from framejury.judges.catalog import VERSIONS
from framejury.judges.lone_prompt import from_prompt
from framejury.judges.protocol import Protocol, Writer
from framejury.pipelines.catalog import stored_pipeline
from framejury.prompts.prompt import Prompt
from framejury.schemas.errors import InputError
from framejury.schemas.item import Needs
from framejury.schemas.manifest import Declared, Manifest
from framejury.schemas.score import Metric, undeclared
from framejury.schemas.settings import CLAUSES, SENTENCES


def protocol_of(manifest: Manifest, prompts: Mapping[str, Prompt]) -> Protocol | None:
    """None for a user's function, which is never taken from a run, and for a run of `score`."""
    if manifest.origin == "function" or not manifest.rules:
        return None
    if manifest.origin == "pipeline":
        return stored_pipeline(manifest.protocol, manifest.settings)
    if manifest.origin == "prompt":
        return next((from_prompt(prompt, step) for step, prompt in prompts.items()), None)
    if (ref := manifest.signature_parts.get("protocol")) not in VERSIONS:
        raise InputError(f"The protocol '{ref}' is from a newer framejury. Upgrade to read this run.")
    return VERSIONS[ref]


def outline(manifest: Manifest) -> Protocol:
    """All that a run tells of a user's function, which is enough to make its signature again. It cannot judge."""

    async def no_code(panel: object, item: object) -> None:
        raise InputError(f"The run does not hold the code of '{manifest.protocol}'.")

    parts, declared = manifest.signature_parts, bool(manifest.fields)
    needs = Needs(
        manifest.protocol, dict.fromkeys(manifest.fields, "text"), open=not declared, strict=declared,
        candidate=frozenset(manifest.declared.candidate), levels=any(metric.level for metric in manifest.metrics),
    )  # fmt: skip
    version = parts.get("protocol", "").removeprefix(f"{manifest.protocol}.")
    writer: Writer = "optional" if parts.get("decomposer") in (SENTENCES, CLAUSES) else "needed"
    return Protocol(no_code, needs, (), tuple(manifest.metrics), version, writer=writer, declared=manifest.declared)


def upgrade(manifest: Manifest, prompts: Mapping[str, Prompt]) -> None:
    """Format 1 did not store what a protocol declares, as the engine knew it by name."""
    protocol = protocol_of(manifest, prompts)
    known = {metric.name: metric for metric in protocol.metrics} if protocol else {}
    probed = {metric.name: metric.probes for one in VERSIONS.values() for metric in one.metrics if metric.probes}

    def upgraded(metric: Metric) -> Metric:
        if not manifest.rules:
            update = {"level": metric.name.partition("@")[2], "auxiliary": metric.better == "neither"}
            return metric.model_copy(update=update)
        metric = known.get(metric.name) or undeclared(metric.name)
        return metric.model_copy(update={"probes": probed.get(metric.name, metric.probes)})

    manifest.metrics = list(map(upgraded, manifest.metrics))
    manifest.declared = protocol.declared if protocol else Declared()
