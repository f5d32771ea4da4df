"""Reliability with no human labels: does the judge notice damage that we planted?"""

import json
from pathlib import Path
from typing import Any

from framejury.analysis.probe import findings, notes
from framejury.api.run import carry_out, prepare
from framejury.execution.loop import blocking
from framejury.judges.catalog import ProtocolRef
from framejury.judges.perturbations import perturbed
from framejury.runs.folder import PROBE
from framejury.runs.result import Run
from framejury.runs.stored import StoredRun
from framejury.schemas.errors import InputError
from framejury.schemas.files import OutputFiles
from framejury.schemas.item import Item, Needs
from framejury.schemas.versions import using


def probe(protocol: ProtocolRef, data: Any = None, *, out: str | Path | None = None, **settings: Any) -> Run:
    """Judge the rows and damaged copies of them, and report how often each score moves the right way.

    Takes what `run` takes. The folder is an ordinary run, with a system for each damage, plus probe.json.
    """

    def expand(items: list[Item], needs: Needs, seed: int) -> list[Item]:
        expanded = list(perturbed(items, needs, seed))
        if len(expanded) == len(items):
            raise InputError(
                f"probe damages the text in {' or '.join(sorted(needs.candidate))}, and these rows have none."
            )
        return expanded

    planned, cache, out = prepare(protocol, data, out, settings, expand)
    planned.manifest.kind = "probe"
    run = blocking(carry_out(planned, cache, out))
    return with_findings(run, run.path) if run.path else run


def with_findings(run: Run, folder: Path) -> Run:
    """Write probe.json for a run of damaged copies, and give its findings as the results."""
    stored = StoredRun(folder)
    with using(stored.manifest.methods):
        results = findings(stored.manifest, stored.scores())
    document = run.to_dict() | {"results": results, "notes": list(notes(results))}
    with OutputFiles("probe", [folder / PROBE], overwrite=True).drafts() as [draft]:  # `Folder` has checked it
        public = document | {"warnings": stored.document("summary.json")["warnings"]}
        draft.write_text(json.dumps(public, indent=2) + "\n", "utf-8")
    return Run(document, folder)
