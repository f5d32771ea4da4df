"""Reading a user's text file."""

import re
from pathlib import Path

from charset_normalizer import from_bytes

from framejury.schemas.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_text(path: Path) -> str:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    # The threshold is off: odd captions are still text, and only a failed decode should rule an encoding out.
    matches = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    # Bytes that are valid UTF-8 are UTF-8, however odd their symbols look to the ranking.
    match = next((m for m in matches if "utf_8" in m.could_be_from_charset and b"\0" not in raw), matches.best())
    if match is None or (match.encoding == "cp1252" and _is_another_script(raw)):
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(match)


def _is_another_script(raw: bytes) -> bool:
    """Windows-1252 decodes nearly any bytes. Its accents come among plain letters, and other scripts come in runs."""
    runs = [len(run) for run in re.findall(rb"[\xa1-\xff]+", raw)]
    return sum(length for length in runs if length >= 4) > sum(runs) / 4
