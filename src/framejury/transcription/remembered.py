"""Keeping a slow result in the cache."""

import json
from collections.abc import Callable
from typing import Any

from framejury.media.sampling import Memo
from framejury.schemas.hashing import digest


def remembered(memo: Memo, name: str, depends_on: Any, compute: Callable[[], Any]) -> Any:
    """What `compute` gives, after a trip through JSON, so that it is the same from the cache as when it is new."""
    key = f"transcribe-{name}:{digest(depends_on)}"
    if (known := memo.get(key)) is None:
        memo.add(key, known := json.dumps(compute()))
    return json.loads(known)
