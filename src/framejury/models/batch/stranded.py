"""Open jobs that 0.1.0 left in the cache. They are filed by their run's identity, which has changed since."""

import json
from contextlib import suppress
from pathlib import Path

from framejury.models.batch import BATCHES


def stranded(cache: Path) -> dict[str, Path]:
    """Each such job's state file, by the keys of its requests."""
    found: dict[str, Path] = {}
    for state in (cache / BATCHES).glob("*/*.job.json"):
        with suppress(OSError, ValueError):  # a job that is collected has no requests
            job = json.loads(state.read_bytes())
            if job["file_id"] and "alone" not in job:  # 0.1.0 lacked that field
                with state.with_name(f"{job['name']}.requests.jsonl").open(encoding="utf-8") as file:
                    found |= {json.loads(line)[0]: state for line in file}
    return found


def originals(cache: Path, job: str, own: Path) -> list[Path]:
    """The files that the folder `own` has copied, if it adopted this job."""
    return [path for path in (cache / BATCHES).glob(f"*/{job}.*") if path.parent != own]
